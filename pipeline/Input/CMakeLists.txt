raddle_add_passes(Input)
raddle_add_library(RaddleInput
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
