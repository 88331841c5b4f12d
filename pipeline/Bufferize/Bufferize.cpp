//===- Bufferize.cpp - From tensors to buffers ----------------------------===//
//
// Needs:      structured control flow, with all tensor computation in fusions
// and
//             all checks of shapes and windows as `cf.assert`s.
// Guarantees: no tensor outside fusion bodies. Each result has a buffer to
// itself,
//             each other buffer of the host is freed, and each copy has a
//             reason.
// Refuses:    any other op on tensors.
// Method:     decide places and copies (Placer.h), and only then rewrite.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/ElementFlow.h"
#include "pipeline/Bufferize/Passes.h"
#include "pipeline/Bufferize/Placement.h"

using namespace mlir;
using namespace raddle::bufferize;

namespace raddle {
#define GEN_PASS_DEF_ASSIGNBUFFERSPASS
#include "pipeline/Bufferize/Passes.h.inc"

namespace {
struct AssignBuffersPass : impl::AssignBuffersPassBase<AssignBuffersPass> {

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerElementFlows(registry);
    registerFusionBufferization(registry);
  }

  LogicalResult assignBuffers(func::FuncOp function) {
    prepareTensors(function);
    Placement placement = placeTensors(function);

    forwardPlaces(function, placement);
    rotateLoopBuffers(function, placement);
    freeBuffers(function, placement);
    return rewriteToBuffers(function, placement);
  }

  void runOnOperation() override {
    auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    if (llvm::count_if(functions, [](func::FuncOp function) {
          return failed(checkTensorOps(function));
        }))
      return signalPassFailure();
    for (func::FuncOp function : functions)
      if (failed(assignBuffers(function)))
        return signalPassFailure();
  }
};
} // namespace
} // namespace raddle
