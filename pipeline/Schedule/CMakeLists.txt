raddle_add_passes(Schedule)
raddle_add_library(RaddleSchedule
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
