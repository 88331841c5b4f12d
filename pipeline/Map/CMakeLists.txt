raddle_add_passes(Map)
raddle_add_library(RaddleMap
  Accesses.cpp
  DistributeForalls.cpp
  ElectLeaders.cpp
  InvertDivisors.cpp
  OutlineKernels.cpp
  PlaceBarriers.cpp
  PlaceTemporaries.cpp
  PlanMemory.cpp
  StopFailedLoops.cpp
  Temporaries.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
