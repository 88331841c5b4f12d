raddle_add_library(RaddleAnalysis
  LinearForm.cpp
  LINK RaddleDialect)
