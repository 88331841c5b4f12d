//===- AssignMapping.cpp - Gives every forall a place on the GPU ----------===//
//
// Needs:      foralls on buffers, with mappings that Check accepts.
// Guarantees: an outermost forall is mapped to blocks and has a block size. An
//             inner one is mapped to something narrower than its parent, or
//             has become a loop.
// Method:     a forall is first merged with an only child of its own kind. If
//             it has no mapping, its width decides, which is how many threads
//             one iteration can keep busy:
//
//               below 32   a thread for each iteration
//               up to 256  a warp
//               more       a block
//
//             Threads and warps at the top are then cut into blocks. A few
//             very wide iterations become a loop of the host instead.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/IndexSystem.h"
#include "pipeline/Schedule/ForallNests.h"
#include "pipeline/Schedule/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_ASSIGNMAPPINGPASS
#include "pipeline/Schedule/Passes.h.inc"
} // namespace raddle

static constexpr int64_t kMaxWarpWidth = 256;
/// What stands for a width that is only known at run time.
static constexpr int64_t kUnknownWidth = 1024;
static constexpr int64_t kUsualBlockSize = 256;
/// One multiprocessor streams about this many elements in the time of a launch.
static constexpr int64_t kElementsPerLaunch = 16384;

//===----------------------------------------------------------------------===//
// Measuring a body
//===----------------------------------------------------------------------===//

static int64_t multiplyWidths(int64_t lhs, int64_t rhs) {
  return std::min<uint64_t>(llvm::SaturatingMultiply<uint64_t>(lhs, rhs),
                            INT32_MAX);
}

static int64_t getNumElements(ArrayRef<OpFoldResult> extents) {
  int64_t product = 1;
  for (OpFoldResult extent : extents)
    product = multiplyWidths(
        product,
        std::max<int64_t>(getUpperBound(extent).value_or(kUnknownWidth), 0));
  return product;
}

/// Returns the elements of the largest operand of a fusion or a copy.
static int64_t getStepWidth(Operation *op) {
  if (auto fusion = dyn_cast<FusionOp>(op)) {
    int64_t widest = 0;
    for (OpOperand &operand : op->getOpOperands())
      if (isa<ShapedType>(operand.get().getType()))
        widest =
            std::max(widest, getNumElements(fusion.getMixedExtents(operand)));
    return widest;
  }
  auto copy = dyn_cast<memref::CopyOp>(op);
  if (!copy)
    return 0;
  int64_t narrowest = INT64_MAX;
  for (Value side : copy.getOperands()) {
    auto type = cast<MemRefType>(side.getType());
    int64_t elements = kUnknownWidth;
    if (type.hasStaticShape())
      elements = type.getNumElements();
    else if (auto view = side.getDefiningOp<memref::SubViewOp>())
      elements = getNumElements(view.getMixedSizes());
    narrowest = std::min(narrowest, elements);
  }
  return narrowest;
}

namespace {
/// What one iteration of a forall asks of those who run it.
struct Demand {
  /// How many threads it could keep busy.
  int64_t width = 1;
  /// The widest level that the foralls or buffers inside it call for.
  Level level = Level::Thread;
};
} // namespace

static Demand getDemand(scf::ForallOp forall) {
  Demand demand;
  forall.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<memref::AllocOp, memref::AllocaOp>(op) &&
        isWorkgroupBuffer(op->getResult(0).getType()))
      demand.level = Level::Block;
    demand.width = std::max(demand.width, getStepWidth(op));
    auto child = dyn_cast<scf::ForallOp>(op);
    if (!child)
      return isa<FusionOp>(op) ? WalkResult::skip() : WalkResult::advance();

    Demand inner = getDemand(child);
    int64_t iterations = getIterationBound(child).value_or(kUnknownWidth);
    demand.width =
        std::max(demand.width, multiplyWidths(iterations, inner.width));
    if (!getMappedLevel(child))
      demand.level = std::min(demand.level, inner.level);
    else if (isa<gpu::GPULaneMappingAttr>(child.getMappingAttr()[0]))
      demand.level = std::min(demand.level, Level::Warp);
    else
      demand.level = Level::Block;
    return WalkResult::skip();
  });
  return demand;
}

/// Returns the axes of `forall`, led by the one that does most to make
/// neighbouring iterations touch neighbouring elements.
static SmallVector<unsigned> getCoalescingOrder(scf::ForallOp forall) {
  SmallVector<unsigned> axes = getAxesFastestFirst(forall);
  if (getMappedLevel(forall) || axes.size() < 2)
    return axes;

  // A scattered write costs more than a scattered read, which a cache softens.
  auto getVotes = [](Operation *op, Value index) {
    if (auto load = dyn_cast<memref::LoadOp>(op))
      return load.getIndices().back() == index ? 2 : 0;
    if (auto store = dyn_cast<memref::StoreOp>(op))
      return !store.getIndices().empty() && store.getIndices().back() == index
                 ? 3
                 : 0;
    auto view = dyn_cast<memref::SubViewOp>(op);
    return view && view.getMixedOffsets().back() == OpFoldResult(index) ? 2 : 0;
  };
  SmallVector<int64_t> votes(axes.size());
  for (unsigned axis : axes) {
    SetVector<Value> dependents;
    dependents.insert(forall.getInductionVar(axis));
    for (size_t i = 0; i < dependents.size(); ++i) {
      Value value = dependents[i];
      for (Operation *user : value.getUsers()) {
        votes[axis] += getVotes(user, value);
        if (isa<arith::ArithDialect>(user->getDialect()))
          dependents.insert_range(user->getResults());
      }
    }
  }
  auto *best = llvm::max_element(
      axes, [&](unsigned a, unsigned b) { return votes[a] < votes[b]; });
  std::rotate(axes.begin(), best, std::next(best));
  return axes;
}

//===----------------------------------------------------------------------===//
// Assigning
//===----------------------------------------------------------------------===//

/// Maps `forall` to `level`, keeping the order of the axes if it has one.
static scf::ForallOp setLevel(scf::ForallOp forall, Level level) {
  bool inWarp = getLevelAround(forall) == Level::Warp;
  SmallVector<unsigned> order = getCoalescingOrder(forall);
  IndexBuilder b(forall);
  if (order.empty() || order.size() > kMaxMappedAxes) {
    IterationSpace space(b, forall, order);
    scf::ForallOp flat = enterForall(b, space.getCount(), level, inWarp);
    space.inlineIteration(b, flat.getInductionVar(0),
                          getIterationBound(forall));
    return flat;
  }
  SmallVector<Attribute> mapping(order.size());
  for (auto [rank, axis] : llvm::enumerate(order))
    mapping[axis] = getMappingEntry(b.getContext(), level, inWarp, rank);
  forall.setMappingAttr(b.getArrayAttr(mapping));
  return forall;
}

/// Places the foralls inside `parent`, whose body `team` runs.
static void assignChildren(scf::ForallOp parent, Level team) {
  if (team == Level::Thread) {
    parent.getBody()->walk(turnIntoLoops);
    return;
  }
  for (scf::ForallOp child : getChildForalls(parent)) {
    child = mergeWithChildren(child);
    std::optional<Level> level = getMappedLevel(child);
    if (level <= team) {
      Demand demand = getDemand(child);
      bool wantsWarps =
          demand.width >= GpuTarget::kWarpSize || demand.level < Level::Thread;
      // Too few iterations would leave most of the team with nothing to do.
      bool isShort = getIterationBound(child).value_or(kUnknownWidth) <
                     (team == Level::Block ? 4 : GpuTarget::kWarpSize);
      if (demand.level <= team || (wantsWarps && isShort)) {
        assignChildren(child, team);
        turnIntoLoops(child);
        continue;
      }
      level = team == Level::Block && wantsWarps ? Level::Warp : Level::Thread;
    }
    assignChildren(setLevel(child, *level), *level);
  }
}

/// Chooses the size of the blocks of `grid`, whose children are placed.
static int64_t chooseBlockSize(scf::ForallOp grid) {
  int64_t forked = 0, widestStep = 0;
  grid.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    widestStep = std::max(widestStep, getStepWidth(op));
    auto child = dyn_cast<scf::ForallOp>(op);
    if (!child)
      return isa<FusionOp>(op) ? WalkResult::skip() : WalkResult::advance();
    int64_t threads = kUsualBlockSize;
    if (std::optional<int64_t> bound = getIterationBound(child))
      threads = multiplyWidths(*bound, getMappedLevel(child) == Level::Warp
                                           ? GpuTarget::kWarpSize
                                           : 1);
    // Threads that must loop anyway do better with more registers each.
    if (threads > GpuTarget::kMaxThreadsPerBlock)
      threads = GpuTarget::kMaxThreadsPerBlock / 2;
    forked = std::max(forked, threads);
    return WalkResult::skip();
  });

  // The foralls of the user have the say, unless they starve the other steps.
  int64_t elementsEach = forked ? 32 : 4;
  int64_t spread = std::min(widestStep / elementsEach, kUsualBlockSize);
  return llvm::alignTo(std::max({forked, spread, int64_t{1}}),
                       GpuTarget::kWarpSize);
}

/// Returns how many iterations can have their workgroup buffers in one block.
static int64_t countFitting(scf::ForallOp forall) {
  int64_t bytes = 0;
  forall.walk([&](memref::AllocOp alloc) {
    if (isWorkgroupBuffer(alloc.getType()))
      bytes += llvm::alignTo(getNumElements(alloc.getMixedSizes()) *
                                 getElementBytes(alloc.getType()),
                             GpuTarget::kVectorBytes);
  });
  return bytes ? GpuTarget::of(forall).sharedBytesPerBlock / bytes : INT64_MAX;
}

/// Replaces `forall` by blocks that hold a forall of warps or threads, and
/// returns the latter.
static scf::ForallOp cutIntoBlocks(scf::ForallOp forall, Level level) {
  std::optional<int64_t> bound = getIterationBound(forall);
  int64_t threadsEach = level == Level::Warp ? GpuTarget::kWarpSize : 1;
  // Smaller blocks spread a small launch over more multiprocessors.
  int64_t threads = kUsualBlockSize / 2;
  if (level == Level::Thread &&
      (!bound ||
       *bound >= 2 * kUsualBlockSize * GpuTarget::of(forall).multiprocessors))
    threads = kUsualBlockSize;
  int64_t members = std::clamp<int64_t>(
      std::min(bound.value_or(INT64_MAX), countFitting(forall)), 1,
      threads / threadsEach);
  threads = llvm::alignTo(members * threadsEach, GpuTarget::kWarpSize);

  IndexBuilder b(forall);
  IterationSpace space(b, forall, getCoalescingOrder(forall));
  Value count = b.max(space.getCount(), b.constant(0));
  Value perBlock = b.constant(members);
  scf::ForallOp grid = enterForall(b, b.ceilDiv(count, perBlock), Level::Block);
  grid->setAttr(kThreadsAttrName, b.getI64IntegerAttr(threads));
  Value first = b.mul(grid.getInductionVar(0), perBlock);
  bool isEven = isZeroInteger(b.rem(count, perBlock));
  scf::ForallOp team = enterForall(
      b, isEven ? perBlock : b.min(b.sub(count, first), perBlock), level);
  space.inlineIteration(b, b.add(first, team.getInductionVar(0)), bound);
  return team;
}

/// Returns true if the host can run the body of `forall` without waiting for
/// the device, and if each buffer in it dies with the block that allocates it.
static bool canRunOnHost(scf::ForallOp forall) {
  auto visit = [](Operation *op) {
    if (auto child = dyn_cast<scf::ForallOp>(op))
      return getMappedLevel(child) > Level::Block ? WalkResult::interrupt()
                                                  : WalkResult::skip();
    if (isa<FusionOp>(op))
      return WalkResult::skip();
    for (Type type : op->getResultTypes())
      if (auto buffer = dyn_cast<MemRefType>(type))
        if (buffer.getMemorySpace() || op->getNumRegions() > 0)
          return WalkResult::interrupt();
    return isMemoryEffectFree(op) || op->getNumRegions() > 0 ||
                   isa<memref::AllocOp, memref::CopyOp, cf::AssertOp>(op)
               ? WalkResult::advance()
               : WalkResult::interrupt();
  };
  return !forall.getBody()->walk<WalkOrder::PreOrder>(visit).wasInterrupted();
}

static void assignOutermost(scf::ForallOp forall);

/// Turns `forall` into a loop of the host, whose steps get the whole GPU.
static void runOnHost(scf::ForallOp forall) {
  forall.getBody()->walk([&](memref::AllocOp alloc) {
    if (alloc->getParentOfType<scf::ForallOp>() != forall)
      return;
    OpBuilder b(alloc->getBlock()->getTerminator());
    memref::DeallocOp::create(b, alloc.getLoc(), alloc);
  });
  SmallVector<scf::ForallOp> children = getChildForalls(forall);
  turnIntoLoops(forall);
  llvm::for_each(children, assignOutermost);
}

/// Builds the condition that launching the steps of each iteration takes less
/// time than leaving most multiprocessors idle.
static Value buildIsFewAndWide(IndexBuilder &b, scf::ForallOp forall) {
  Value widest = b.constant(0);
  auto measure = [&](ArrayRef<OpFoldResult> extents) {
    Value elements = b.constant(1);
    for (OpFoldResult extent : extents) {
      auto value = dyn_cast<Value>(extent);
      elements =
          b.mul(elements, value && forall.isDefinedOutsideOfLoop(value)
                              ? value
                              : b.constant(getUpperBound(extent).value_or(1)));
    }
    widest = b.max(widest, elements);
  };
  forall.walk([&](FusionOp fusion) {
    for (OpOperand &operand : fusion->getOpOperands())
      if (isa<ShapedType>(operand.get().getType()))
        measure(fusion.getMixedExtents(operand));
  });
  for (scf::ForallOp child : getChildForalls(forall))
    measure(child.getMixedUpperBound());
  Value few = b.min(b.div(widest, b.constant(kElementsPerLaunch)),
                    b.constant(GpuTarget::of(forall).multiprocessors / 2));
  return b.less(IterationSpace(b, forall).getCount(), few);
}

/// Hands the unmapped `forall` to the host, always or if its extents call for
/// it at run time. Returns true if there is nothing left to map.
static bool offerToHost(scf::ForallOp forall, const Demand &demand) {
  bool holdsGrid =
      llvm::any_of(getChildForalls(forall), [](scf::ForallOp child) {
        return getMappedLevel(child) == Level::Block;
      });
  if ((!holdsGrid && demand.width < 2 * kElementsPerLaunch) ||
      !canRunOnHost(forall))
    return false;
  IndexBuilder b(forall);
  Value condition = holdsGrid ? nullptr : buildIsFewAndWide(b, forall);
  if (!condition || matchPattern(condition, m_One())) {
    runOnHost(forall);
    return true;
  }
  if (matchPattern(condition, m_Zero()))
    return false;
  auto choice = scf::IfOp::create(b, condition, /*withElseRegion=*/true);
  forall->moveBefore(choice.elseYield());
  runOnHost(cast<scf::ForallOp>(choice.getThenBodyBuilder().clone(*forall)));
  return false;
}

static void assignOutermost(scf::ForallOp forall) {
  if (forall->hasAttr(kThreadsAttrName))
    return;
  forall = mergeWithChildren(forall);
  std::optional<Level> level = getMappedLevel(forall);
  if (!level) {
    Demand demand = getDemand(forall);
    if (offerToHost(forall, demand))
      return;
    level = std::min(demand.level,
                     demand.width < GpuTarget::kWarpSize ? Level::Thread
                     : demand.width <= kMaxWarpWidth     ? Level::Warp
                                                         : Level::Block);
  }
  if (level != Level::Block)
    return assignChildren(cutIntoBlocks(forall, *level), *level);

  forall = setLevel(forall, Level::Block);
  assignChildren(forall, Level::Block);
  forall->setAttr(
      kThreadsAttrName,
      Builder(forall.getContext()).getI64IntegerAttr(chooseBlockSize(forall)));
}

namespace {
struct AssignMappingPass
    : raddle::impl::AssignMappingPassBase<AssignMappingPass> {
  void runOnOperation() override {
    getOperation()->walk(separateLevels);
    for (scf::ForallOp forall : getChildForalls(getOperation()))
      assignOutermost(forall);
  }
};
} // namespace
