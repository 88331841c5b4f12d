raddle_add_passes(Target)
raddle_add_library(RaddleTarget
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
