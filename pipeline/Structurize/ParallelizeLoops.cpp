//===- ParallelizeLoops.cpp - Find parallel scalar loops ------------------===//
//
// Needs:      counted loops as scf.for.
// Guarantees: outside of parallel ops, a nest that works one element at a time
//             is an scf.forall or a linalg reduction if its dependences allow.
// Method:     take the deepest perfect nest that converts, outermost first.
//             A loop over slices, whose ops are parallel already, is converted
//             only to save launches.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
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

/// Returns true if an op in `loop`, other than a branch or a loop, gives a
/// tensor.
static bool makesTensors(Operation *loop) {
  return loop
      ->walk([](Operation *op) {
        return !isa<scf::SCFDialect>(op->getDialect()) &&
                       llvm::any_of(op->getResultTypes(),
                                    llvm::IsaPred<TensorType>)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Writes a slice that is made of one scalar as an element.
static bool scalarize(tensor::InsertSliceOp write) {
  auto source = write.getSource().getDefiningOp<tensor::FromElementsOp>();
  if (!source || source.getElements().size() != 1)
    return false;
  IRRewriter rewriter(write);
  rewriter.replaceOpWithNewOp<tensor::InsertOp>(
      write, source.getElements().front(), write.getDest(),
      getValueOrCreateConstantIndexOp(rewriter, write.getLoc(),
                                      write.getMixedOffsets()));
  return true;
}

/// Computes from the counter of `loop` each integer that it carries and moves
/// by the same amount on every trip.
static bool deriveCounters(scf::ForOp loop) {
  if (loop.getUnsignedCmp() || !loop.getConstantStep() ||
      !loop.getInductionVar().getType().isIndex())
    return false;
  bool changed = false;
  for (BlockArgument carried : loop.getRegionIterArgs()) {
    Operation *next =
        loop.getTiedLoopYieldedValue(carried)->get().getDefiningOp();
    if (!isa_and_present<arith::AddIOp, arith::SubIOp>(next) ||
        !carried.getType().isIntOrIndex())
      continue;
    bool isSecond = isa<arith::AddIOp>(next) && next->getOperand(1) == carried;
    Value amount = next->getOperand(!isSecond);
    if (next->getOperand(isSecond) != carried || !hoist(amount, loop))
      continue;

    OpBuilder builder(loop);
    Location loc = next->getLoc();
    auto valueAfter = [&](Value trips) -> Value {
      Value init = loop.getTiedLoopInit(carried)->get();
      Value moved = builder.createOrFold<arith::MulIOp>(
          loc,
          getValueOrCreateCastToIndexLike(builder, loc, init.getType(), trips),
          amount);
      return isa<arith::AddIOp>(next)
                 ? builder.createOrFold<arith::AddIOp>(loc, init, moved)
                 : builder.createOrFold<arith::SubIOp>(loc, init, moved);
    };
    loop.getTiedLoopResult(carried).replaceAllUsesWith(
        valueAfter(createTripCount(builder, loop)));
    builder.setInsertionPointToStart(loop.getBody());
    Value distance = builder.createOrFold<arith::SubIOp>(
        loc, loop.getInductionVar(), loop.getLowerBound());
    carried.replaceAllUsesWith(valueAfter(
        builder.createOrFold<arith::DivUIOp>(loc, distance, loop.getStep())));
    changed = true;
  }
  return changed;
}

/// Rewrites what would hide that the iterations of a loop of the host are
/// independent. Returns true if anything changed.
static bool prepareLoops(Operation *root) {
  bool changed = false;
  root->walk([&](Operation *op) {
    if (!isa<scf::ForOp, tensor::InsertSliceOp>(op) ||
        op->getParentOfType<scf::ForallOp>() ||
        op->getParentOfType<linalg::LinalgOp>())
      return;
    if (auto loop = dyn_cast<scf::ForOp>(op))
      changed |= deriveCounters(loop);
    else if (op->getParentOfType<LoopLikeOpInterface>())
      changed |= scalarize(cast<tensor::InsertSliceOp>(op));
  });
  return changed;
}

/// Returns the loop that continues a perfect nest below `loop`, or null.
static scf::ForOp getNextInNest(scf::ForOp loop, scf::ForOp outermost) {
  auto inner = dyn_cast_if_present<scf::ForOp>(
      loop.getBody()->getTerminator()->getPrevNode());
  if (!inner || !llvm::equal(inner.getInitArgs(), loop.getRegionIterArgs()) ||
      !llvm::equal(inner.getResults(), loop.getYieldedValues()))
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

/// Returns the deepest perfect nest that starts at `op`, which may be empty.
static SmallVector<scf::ForOp> findNest(Operation *op) {
  SmallVector<scf::ForOp> nest;
  for (auto loop = dyn_cast<scf::ForOp>(op);
       loop && !loop.getUnsignedCmp() &&
       loop.getInductionVar().getType().isIndex();
       loop = getNextInNest(loop, nest.front()))
    nest.push_back(loop);
  return nest;
}

/// Gives the scalars that `nest` accumulates beside its tensors to a copy of
/// it, so that each can be converted once its dead half is gone.
static bool splitOffScalars(LoopNest nest) {
  scf::ForOp outermost = nest.front();
  SmallVector<unsigned> tensors, scalars;
  for (auto [position, type] : llvm::enumerate(outermost.getResultTypes())) {
    bool isTensor = isa<TensorType>(type);
    if (isTensor ? !readsOnlyOldElements(nest, position)
                 : !onlyAccumulates(nest, position))
      return false;
    (isTensor ? tensors : scalars).push_back(position);
  }
  if (tensors.empty() || scalars.empty() || writesBuffer(outermost))
    return false;

  IRMapping copies;
  Operation *copy = OpBuilder(outermost).clone(*outermost, copies);
  for (unsigned position : tensors)
    copies.lookup(Value(scf::ForOp(nest.back()).getRegionIterArg(position)))
        .replaceAllUsesWith(outermost.getInitArgs()[position]);
  for (unsigned position : scalars)
    outermost.getResult(position).replaceAllUsesWith(copy->getResult(position));
  return true;
}

/// Returns true if `read` serves only to compute elements that are written
/// beside it, so that the host need not wait for it.
static bool staysOnDevice(Operation *read) {
  SetVector<Operation *> users(llvm::from_range, read->getUsers());
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    if (user->getBlock() != read->getBlock() ||
        user->hasTrait<OpTrait::IsTerminator>())
      return false;
    if (isa<tensor::InsertOp, memref::StoreOp>(user))
      continue;
    if (!isScalarOp(user))
      return false;
    users.insert_range(user->getUsers());
  }
  return true;
}

/// Returns true if the host, were it to run `parent`, would wait for an element
/// on each trip, or have to decide whether one is accessed.
static bool waitsForElements(Operation *parent) {
  return parent
      ->walk<WalkOrder::PreOrder>([&](Operation *op) {
        if (op != parent && isa<scf::ForOp>(op))
          return WalkResult::skip();
        bool isRead = isa<tensor::ExtractOp, memref::LoadOp>(op);
        return isAccess(op) && (op->getParentOp() != parent ||
                                (isRead && !staysOnDevice(op)))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

namespace {
class Parallelizer {
public:
  /// `isInner` says that `op` is inside a sequential loop over elements, which
  /// would run in one kernel and is split only for a good deal of parallel
  /// work.
  void visit(Operation *op, bool isInner);

  bool changed = false;
  bool split = false;

private:
  bool convertElements(LoopNest nest, bool isInner);
  bool convertSlices(LoopNest nest);
};
} // namespace

bool Parallelizer::convertElements(LoopNest nest, bool isInner) {
  for (LoopNest part = nest; !part.empty(); part = part.drop_back()) {
    if (isInner && countIterations(part).value_or(kMinInnerIterations) <
                       kMinInnerIterations)
      break;
    if (succeeded(convertToForall(part)))
      return true;
  }
  if (isInner || nest.empty())
    return false;
  if (succeeded(convertToReduction(nest)) || succeeded(convertToAtomics(nest)))
    return true;
  if (!splitOffScalars(nest))
    return false;
  return split = true;
}

bool Parallelizer::convertSlices(LoopNest nest) {
  if (nest.empty() || !makesTensors(nest.front()))
    return false;
  for (; !nest.empty(); nest = nest.drop_back()) {
    // The loops over the elements of a slice may be parallel too.
    auto inner = llvm::to_vector(scf::ForOp(nest.back()).getOps<scf::ForOp>());
    if (failed(convertSlicesToForall(nest)))
      continue;
    for (scf::ForOp loop : inner)
      if (isElementwiseLoop(loop))
        convertElements(findNest(loop), /*isInner=*/true);
    return true;
  }
  return false;
}

void Parallelizer::visit(Operation *op, bool isInner) {
  if (isa<scf::ForallOp, linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp>(
          op))
    return;
  if (isa<scf::ForOp, scf::WhileOp>(op)) {
    SmallVector<scf::ForOp> nest = findNest(op);
    bool isElementwise = isElementwiseLoop(op);
    if (isElementwise ? convertElements(nest, isInner) : convertSlices(nest)) {
      changed = true;
      return;
    }
    if (isElementwise && waitsForElements(op))
      return;
    isInner |= isElementwise;
  }
  for (Region &region : op->getRegions())
    for (Operation &nested : llvm::make_early_inc_range(region.getOps()))
      visit(&nested, isInner);
}

namespace {
struct ParallelizeLoopsPass
    : raddle::impl::ParallelizeLoopsPassBase<ParallelizeLoopsPass> {
  void runOnOperation() override {
    if (prepareLoops(getOperation()))
      simplify(getOperation());
    // A second round takes the halves of the nests that the first one split.
    for (int round = 0; round < 2; ++round) {
      Parallelizer parallelizer;
      parallelizer.visit(getOperation(), /*isInner=*/false);
      if (parallelizer.changed)
        simplify(getOperation());
      if (!parallelizer.split)
        return;
    }
  }
};
} // namespace
