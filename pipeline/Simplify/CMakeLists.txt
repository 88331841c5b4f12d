raddle_add_passes(Simplify)
raddle_add_library(RaddleSimplify
  ControlFlow.cpp
  DeadCode.cpp
  FoldFacts.cpp
  Simplify.cpp
  LINK RaddleAnalysis RaddleDialect)
