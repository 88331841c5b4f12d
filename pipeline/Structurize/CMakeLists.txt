raddle_add_passes(Structurize)
raddle_add_library(RaddleStructurize
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
