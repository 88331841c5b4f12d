raddle_add_passes(Check)
raddle_add_library(RaddleCheck
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
