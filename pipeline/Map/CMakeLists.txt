raddle_add_passes(Map)
raddle_add_library(RaddleMap
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
