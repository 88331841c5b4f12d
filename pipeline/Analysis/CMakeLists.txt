raddle_add_library(RaddleAnalysis
  Contraction.cpp
  LinearForm.cpp
  SymbolicBounds.cpp
  LINK RaddleDialect)
