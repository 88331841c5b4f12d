raddle_add_passes(Simplify)
raddle_add_library(RaddleSimplify
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect)
