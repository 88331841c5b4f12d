raddle_add_passes(Fuse)
raddle_add_library(RaddleFuse
  AttentionKernels.cpp
  Builders.cpp
  ExpandTensorOps.cpp
  Extents.cpp
  FindScans.cpp
  FormFusions.cpp
  InsertChecks.cpp
  Kernel.cpp
  NormalizeGenerics.cpp
  PackOperands.cpp
  Planner.cpp
  RelaxSoftmax.cpp
  SinkLoops.cpp
  VersionFewRows.cpp
  WidenStencils.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
