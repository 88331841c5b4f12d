//===- GuardKernels.cpp - A failed check ends later kernels ---------------===//

#include "pipeline/Map/GuardKernels.h"

#include "dialects/Raddle.h"
#include "pipeline/Map/Accesses.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

/// Returns true if `op` reads memory that a kernel may have written.
static bool readsResults(Operation *op, Kernel kernel) {
  auto mayBeWritten = [&](Value origin) {
    auto parameter = dyn_cast<BlockArgument>(origin);
    return !parameter ||
           !llvm::all_of(findOrigins(kernel.launch.getKernelOperand(
                             parameter.getArgNumber())),
                         isNeverWritten);
  };
  return !isMemoryEffectFree(op) &&
         llvm::any_of(getAccesses(op), [&](const Access &access) {
           return llvm::any_of(findOrigins(access.buffer), mayBeWritten);
         });
}

/// Goes back from the bounds of loops, and from all that forms an address.
static bool isSteered(Kernel kernel) {
  Values inputs;
  WalkResult walked = kernel.function.walk([&](Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      inputs.insert_range(op->getOperands().take_front(3));
    else if (!isLoop(op) && !op->hasTrait<OpTrait::IsTerminator>() &&
             llvm::any_of(op->getOperands(), isBuffer))
      for (Value operand : op->getOperands())
        if (operand.getType().isIndex())
          inputs.insert(operand);
    return WalkResult(failure(isa<scf::WhileOp>(op)));
  });
  if (walked.wasInterrupted())
    return true;

  for (size_t next = 0; next < inputs.size(); ++next) {
    Value value = inputs[next];
    Operation *op = value.getDefiningOp();
    if (isBuffer(value))
      continue;
    inputs.insert_range(getSources(value));
    if (!op || isLoop(op))
      continue;
    if (readsResults(op, kernel))
      return true;
    inputs.insert_range(op->getOperands());
  }
  return false;
}

void control::guardSteeredKernels(func::FuncOp entry, DeviceState &state,
                                  DeviceValues &values) {
  // The kernels with checks that may have run, and that raise no alarm yet.
  SmallVector<Kernel> silent;
  bool mayHaveFailed = false;
  auto visitLaunches = [&](Operation *root, auto visit) {
    root->walk([&](gpu::LaunchFuncOp op) { visit(state.getKernel(op)); });
  };
  auto noteChecks = [&](Kernel kernel) {
    if (!hasChecks(kernel.function))
      return;
    silent.push_back(kernel);
    mayHaveFailed = true;
  };
  auto raiseAlarms = [&] {
    for (Kernel kernel : std::exchange(silent, {}))
      values.watch(kernel);
  };

  entry.walk<WalkOrder::PreOrder>([&](Operation *op) {
    // In a loop, any launch may follow any other.
    bool repeats = isLoop(op) || isa<ConditionalOp>(op);
    if (!repeats && !isa<gpu::LaunchFuncOp>(op))
      return WalkResult::advance();
    if (repeats)
      visitLaunches(op, noteChecks);
    op->walk([&](ConditionalOp) { raiseAlarms(); });
    visitLaunches(op, [&](Kernel kernel) {
      if (mayHaveFailed && isSteered(kernel)) {
        values.guard(kernel);
        raiseAlarms();
      }
    });
    if (!repeats)
      visitLaunches(op, noteChecks);
    return WalkResult::skip();
  });
}
