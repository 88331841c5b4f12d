raddle_add_passes(Structurize)
raddle_add_library(RaddleStructurize
  EmitScopes.cpp
  LiftBranches.cpp
  Passes.cpp
  ScopeTree.cpp
  TidyBranches.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
