set(LLVM_TARGET_DEFINITIONS ElementFlow.td)
mlir_tablegen(ElementFlowInterface.h.inc -gen-op-interface-decls)
mlir_tablegen(ElementFlowInterface.cpp.inc -gen-op-interface-defs)
raddle_add_tablegen_target(RaddleElementFlowIncGen)

raddle_add_library(RaddleAnalysis
  Attention.cpp
  AttentionSteps.cpp
  Combiner.cpp
  Contraction.cpp
  Dominance.cpp
  ElementAnalysis.cpp
  ElementFlow.cpp
  Facts.cpp
  FewRowProduct.cpp
  FlowGraph.cpp
  Foralls.cpp
  GraphOrder.cpp
  IndexBuilder.cpp
  IndexSystem.cpp
  LinearForm.cpp
  Liveness.cpp
  LoopTracker.cpp
  Omega.cpp
  Scan.cpp
  Shapes.cpp
  Softmax.cpp
  SymbolicBounds.cpp
  LINK RaddleDialect)
