raddle_add_passes(Schedule)
raddle_add_library(RaddleSchedule
  AssignMapping.cpp
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
