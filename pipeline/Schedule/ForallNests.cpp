//===- ForallNests.cpp - Reshaping nests of foralls on buffers ------------===//

#include "pipeline/Schedule/ForallNests.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Utils/MemRefUtils.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Analysis/Foralls.h"

using namespace mlir;
using namespace raddle;

namespace {
/// One axis of a forall.
struct Axis {
  OpFoldResult lower, upper, step;
  Value var;
  Attribute mapping;
};
} // namespace

static SmallVector<Axis> getAxes(scf::ForallOp forall) {
  SmallVector<Axis> axes;
  for (unsigned i : llvm::seq<unsigned>(forall.getRank()))
    axes.push_back(
        {forall.getMixedLowerBound()[i], forall.getMixedUpperBound()[i],
         forall.getMixedStep()[i], forall.getInductionVar(i),
         getMappedLevel(forall) ? forall.getMappingAttr()[i] : Attribute()});
  return axes;
}

/// Builds an empty forall that takes over the variables of `axes`, and moves
/// the insertion point into it.
static scf::ForallOp enterAxes(IndexBuilder &b, ArrayRef<Axis> axes) {
  auto column = [&](auto member) {
    return llvm::map_to_vector(axes,
                               [&](const Axis &axis) { return axis.*member; });
  };
  std::optional<ArrayAttr> mapping;
  if (!llvm::is_contained(column(&Axis::mapping), Attribute()))
    mapping = b.getArrayAttr(column(&Axis::mapping));
  auto forall =
      scf::ForallOp::create(b, column(&Axis::lower), column(&Axis::upper),
                            column(&Axis::step), ValueRange(), mapping);
  for (auto [old, var] :
       llvm::zip_equal(column(&Axis::var), forall.getInductionVars()))
    old.replaceAllUsesWith(var);
  b.setInsertionPointToStart(forall.getBody());
  return forall;
}

/// Moves the body of `forall` to just before `position`, and erases the rest.
static void dissolve(scf::ForallOp forall, Operation *position) {
  for (Operation &op :
       llvm::make_early_inc_range(forall.getBody()->without_terminator()))
    op.moveBefore(position);
  forall.erase();
}

void raddle::separateLevels(scf::ForallOp forall) {
  SmallVector<Axis> axes = getAxes(forall);
  if (!getMappedLevel(forall) || llvm::all_of(axes, [&](const Axis &axis) {
        return getMappedLevel(axis.mapping) == getMappedLevel(forall);
      }))
    return;
  IndexBuilder b(forall);
  for (Level level : {Level::Block, Level::Warp, Level::Thread}) {
    auto group = llvm::filter_to_vector(axes, [&](const Axis &axis) {
      return getMappedLevel(axis.mapping) == level;
    });
    if (!group.empty())
      enterAxes(b, group);
  }
  dissolve(forall, &*b.getInsertionPoint());
}

/// Returns true if `op`, in the body of `forall`, gives the same result however
/// often it runs, and no matter what the rest of the body has done.
static bool isRepeatable(Operation *op, scf::ForallOp forall) {
  auto load = dyn_cast<memref::LoadOp>(op);
  if (!load)
    return isMemoryEffectFree(op);
  // An argument, unlike what a loop carries, has no other name.
  auto getRoot = [](Value buffer) -> Value {
    return memref::skipViewLikeOps(cast<MemrefValue>(buffer));
  };
  Value root = getRoot(load.getMemRef());
  auto isWhole = [](Value buffer) {
    if (isa<BlockArgument>(buffer))
      return isa<FunctionOpInterface>(buffer.getParentBlock()->getParentOp());
    return isa<memref::AllocOp, memref::GetGlobalOp>(buffer.getDefiningOp());
  };
  auto mayWrite = [&](MemoryEffectOpInterface other) {
    SmallVector<MemoryEffects::EffectInstance> effects;
    other.getEffects(effects);
    for (const MemoryEffects::EffectInstance &effect : effects) {
      Value target = effect.getValue();
      if (isa<MemoryEffects::Write>(effect.getEffect()) && target &&
          (getRoot(target) == root || !isWhole(getRoot(target))))
        return WalkResult::interrupt();
    }
    return WalkResult::advance();
  };
  return isWhole(root) && !forall.walk(mayWrite).wasInterrupted();
}

/// Merges `outer` with the forall that ends its body, if the two are of one
/// kind and span a rectangle. Returns null if they do not.
static scf::ForallOp mergeWithChild(scf::ForallOp outer) {
  auto inner =
      dyn_cast_if_present<scf::ForallOp>(outer.getTerminator()->getPrevNode());
  if (!inner)
    return nullptr;
  std::optional<Level> level = getMappedLevel(outer);
  bool blocksInside = !level && getMappedLevel(inner) == Level::Block;
  if ((level != getMappedLevel(inner) && !blocksInside) ||
      !areValuesDefinedAbove(inner.getOperands(), outer.getRegion()))
    return nullptr;
  // A check that is repeated must still be made at least once.
  bool innerRuns = inner.getNumOperands() == 0 && getIterationBound(inner) > 0;
  for (Operation &op : outer.getBody()->without_terminator())
    if (&op != inner && !isRepeatable(&op, outer) &&
        !(innerRuns && isa<cf::AssertOp>(op)))
      return nullptr;

  SmallVector<Axis> axes = getAxes(outer);
  llvm::append_range(axes, getAxes(inner));
  if (blocksInside) {
    if (axes.size() > kMaxMappedAxes)
      return nullptr;
    SmallVector<unsigned> order = getAxesFastestFirst(inner);
    for (unsigned &axis : order)
      axis += outer.getRank();
    llvm::append_range(order, getAxesFastestFirst(outer));
    for (auto [rank, axis] : llvm::enumerate(order))
      axes[axis].mapping =
          getMappingEntry(outer.getContext(), Level::Block, false, rank);
  }
  IndexBuilder b(outer);
  scf::ForallOp merged = enterAxes(b, axes);
  dissolve(inner, inner);
  dissolve(outer, merged.getTerminator());
  return merged;
}

scf::ForallOp raddle::mergeWithChildren(scf::ForallOp forall) {
  while (scf::ForallOp merged = mergeWithChild(forall))
    forall = merged;
  return forall;
}

void raddle::turnIntoLoops(scf::ForallOp forall) {
  IndexBuilder b(forall);
  for (Axis &axis : getAxes(forall)) {
    Value lower = b.materialize(axis.lower), upper = b.materialize(axis.upper);
    Value step = b.materialize(axis.step);
    b.check(b.less(b.constant(0), step),
            "the step of a forall must be positive");
    auto loop = scf::ForOp::create(b, lower, upper, step);
    axis.var.replaceAllUsesWith(loop.getInductionVar());
    b.setInsertionPointToStart(loop.getBody());
  }
  dissolve(forall, &*b.getInsertionPoint());
}
