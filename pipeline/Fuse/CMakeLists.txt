raddle_add_passes(Fuse)
raddle_add_library(RaddleFuse
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
