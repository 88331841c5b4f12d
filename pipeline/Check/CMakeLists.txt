raddle_add_passes(Check)
raddle_add_library(RaddleCheck
  Bounds.cpp
  Calls.cpp
  Check.cpp
  Externals.cpp
  Language.cpp
  MemorySpaces.cpp
  CheckForalls.cpp
  Structure.cpp
  LINK RaddleAnalysis RaddleDialect RaddleLimits)
