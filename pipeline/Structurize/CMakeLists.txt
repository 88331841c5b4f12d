raddle_add_passes(Structurize)
raddle_add_library(RaddleStructurize
  CountLoops.cpp
  EmitScopes.cpp
  ExpandBodies.cpp
  LiftBranches.cpp
  Loops.cpp
  LoopsOverSlices.cpp
  LoopsToAtomics.cpp
  LoopsToForall.cpp
  LoopsToReduction.cpp
  ParallelizeLoops.cpp
  PrintFlowGraph.cpp
  RotateLoops.cpp
  ScopeTree.cpp
  TidyBranches.cpp
  LINK RaddleAnalysis RaddleDialect RaddleLimits RaddleSimplify)
