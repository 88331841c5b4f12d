//===- BatchReads.cpp - Lets the host's reads share a wait ----------------===//
//
// Guarantees: in each block of host code, an op without effects that depends on
//             a `memref.load` stands just before the first op that cannot go on
//             without some loaded value. Ops with effects keep their order.
//
//     %a = memref.load           %a = memref.load
//     %b = arith.addf %a, %a     gpu.launch_func
//     gpu.launch_func       =>   %c = memref.load
//     %c = memref.load           %b = arith.addf %a, %a   // the one wait
//     return %b, %c              return %b, %c
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/BuiltinOps.h"
#include "pipeline/Target/Passes.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_DEF_BATCHREADSPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
struct BatchReads : raddle::impl::BatchReadsPassBase<BatchReads> {
  void runOnOperation() override;
};
} // namespace

static void batchReads(Block &block) {
  // The loads since the last wait, and the ops that depend on them.
  SetVector<Operation *> late;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    bool branches = op.getNumRegions() || &op == &block.back();
    bool depends = llvm::any_of(op.getOperands(), [&](Value operand) {
      return late.contains(operand.getDefiningOp());
    });
    if (depends && !branches && isMemoryEffectFree(&op)) {
      late.insert(&op);
      continue;
    }
    if (depends || branches)
      for (Operation *sunk : late.takeVector())
        if (!isa<memref::LoadOp>(sunk))
          sunk->moveBefore(&op);
    if (isa<memref::LoadOp>(op))
      late.insert(&op);
  }
}

void BatchReads::runOnOperation() {
  for (auto host : getOperation().getOps<func::FuncOp>())
    host.walk([](Block *block) { batchReads(*block); });
}
