raddle_add_passes(Fuse)
raddle_add_library(RaddleFuse
  Builders.cpp
  ExpandTensorOps.cpp
  Extents.cpp
  FormFusions.cpp
  InsertChecks.cpp
  Kernel.cpp
  NormalizeGenerics.cpp
  Planner.cpp
  RelaxSoftmax.cpp
  SinkLoops.cpp
  WidenStencils.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
