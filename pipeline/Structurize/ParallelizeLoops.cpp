//===- ParallelizeLoops.cpp - Find parallel scalar loops ------------------===//
//
// Needs:      counted loops as scf.for.
// Guarantees: outside of parallel ops, a nest that works one element at a time
//             is an scf.forall or a linalg reduction if its dependences allow.
// Method:     take the deepest perfect nest that converts, outermost first.
//             Loops over whole tensors are left alone: their ops are parallel
//             already.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Simplify/Passes.h"
#include "pipeline/Structurize/Loops.h"
#include "pipeline/Structurize/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_PARALLELIZELOOPSPASS
#include "pipeline/Structurize/Passes.h.inc"
} // namespace raddle

/// Inside a sequential loop, fewer iterations are not worth a launch a trip.
static constexpr int64_t kMinInnerIterations = 256;

static bool isAccess(Operation *op) {
  return isa<tensor::ExtractOp, tensor::InsertOp, memref::LoadOp,
             memref::StoreOp>(op);
}

/// Returns true if `loop` touches memory, and only one element at a time.
static bool isElementwiseLoop(Operation *loop) {
  bool accesses = false;
  WalkResult result = loop->walk<WalkOrder::PreOrder>([&](Operation *op) {
    accesses |= isAccess(op);
    bool isSimple = isAccess(op) || isScalarOp(op) ||
                    isa<scf::ForOp, scf::WhileOp, scf::IfOp, scf::IndexSwitchOp,
                        cf::AssertOp>(op);
    return isSimple ? WalkResult::advance() : WalkResult::interrupt();
  });
  return accesses && !result.wasInterrupted();
}

/// Returns the loop that continues a perfect nest below `loop`, or null.
static scf::ForOp getNextInNest(scf::ForOp loop, scf::ForOp outermost) {
  auto inner = dyn_cast_if_present<scf::ForOp>(
      loop.getBody()->getTerminator()->getPrevNode());
  if (!inner || !llvm::equal(inner.getInitArgs(), loop.getRegionIterArgs()) ||
      !llvm::equal(inner.getResults(), loop.getYieldedValues()) ||
      inner.getUnsignedCmp() || !inner.getInductionVar().getType().isIndex())
    return nullptr;
  for (Value bound : inner->getOperands().take_front(3))
    if (!hoist(bound, outermost))
      return nullptr;
  for (Operation &op : loop.getBody()->without_terminator())
    if (&op != inner && !isScalarOp(&op))
      return nullptr;
  if (!llvm::all_of(loop.getRegionIterArgs(),
                    [](Value carried) { return carried.hasOneUse(); }))
    return nullptr;
  return inner;
}

static bool hasFewIterations(LoopNest nest) {
  uint64_t iterations = 1;
  for (scf::ForOp loop : nest) {
    std::optional<APInt> trips = loop.getStaticTripCount();
    if (!trips)
      return false;
    iterations = llvm::SaturatingMultiply(iterations, trips->getZExtValue());
  }
  return iterations < kMinInnerIterations;
}

/// `isInner` says that `loop` is inside a sequential elementwise one, which
/// would run in one kernel and is split only for a good deal of parallel work.
static bool parallelize(scf::ForOp loop, bool isInner) {
  if (loop.getUnsignedCmp() || !loop.getInductionVar().getType().isIndex())
    return false;
  SmallVector<scf::ForOp> nest = {loop};
  while (scf::ForOp inner = getNextInNest(nest.back(), loop))
    nest.push_back(inner);
  for (LoopNest part = nest;
       !part.empty() && !(isInner && hasFewIterations(part));
       part = part.drop_back())
    if (succeeded(convertToForall(part)))
      return true;
  return !isInner && (succeeded(convertToReduction(nest)) ||
                      succeeded(convertToAtomics(nest)));
}

/// Returns true if `parent` has an access that is in no loop of its own.
static bool accessesDirectly(Operation *parent) {
  return parent
      ->walk<WalkOrder::PreOrder>([&](Operation *op) {
        if (op != parent && isa<scf::ForOp>(op))
          return WalkResult::skip();
        return isAccess(op) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

static bool visit(Operation *op, bool isInner) {
  if (isa<scf::ForallOp, linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp>(
          op))
    return false;
  if (isa<scf::ForOp, scf::WhileOp>(op) && isElementwiseLoop(op)) {
    if (auto loop = dyn_cast<scf::ForOp>(op);
        loop && parallelize(loop, isInner))
      return true;
    // Splitting this loop would leave those accesses to the host, one by one.
    if (accessesDirectly(op))
      return false;
    isInner = true;
  }
  bool changed = false;
  for (Region &region : op->getRegions())
    for (Operation &nested : llvm::make_early_inc_range(region.getOps()))
      changed |= visit(&nested, isInner);
  return changed;
}

namespace {
struct ParallelizeLoopsPass
    : raddle::impl::ParallelizeLoopsPassBase<ParallelizeLoopsPass> {
  void runOnOperation() override {
    if (visit(getOperation(), /*isInner=*/false))
      simplify(getOperation());
  }
};
} // namespace
