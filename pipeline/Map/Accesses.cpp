//===- Accesses.cpp - Which threads of a block may meet in memory ---------===//
//
// Two accesses are compared in two steps. Their buffers are traced to the
// allocations that they may be, and most pairs end there. For the rest, the
// element that each one touches, and the warp and lane that touch it, are
// written as linear expressions in the loop counters. The question is then
// whether the elements can be equal while the warps, or the lanes, are not.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Map/Accesses.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "pipeline/Analysis/FlowGraph.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/IndexSystem.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

/// How many values are visited in search of a buffer's allocations.
static constexpr unsigned kMaxOriginSearch = 128;

Scope raddle::getBarrierScope(Operation *op) {
  if (isa<gpu::BarrierOp>(op))
    return Scope::Block;
  auto sync = dyn_cast<NVVM::SyncWarpOp>(op);
  return sync && isConstantIntValue(sync.getMask(), -1) ? Scope::Warp
                                                        : Scope::None;
}

//===----------------------------------------------------------------------===//
// What an op touches
//===----------------------------------------------------------------------===//

namespace {
/// Adjacent elements along the last axis of a buffer.
struct Elements {
  ValueRange indices;
  int64_t count;
};
} // namespace

static std::optional<Elements> getElements(Operation *op) {
  using Result = std::optional<Elements>;
  return TypeSwitch<Operation *, Result>(op)
      .Case<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp>(
          [](auto access) { return Elements{access.getIndices(), 1}; })
      .Case<vector::LoadOp, vector::StoreOp>([](auto access) -> Result {
        VectorType type = access.getVectorType();
        if (type.getRank() != 1 || access.getIndices().empty())
          return std::nullopt;
        return Elements{access.getIndices(), type.getNumElements()};
      })
      .Default(std::nullopt);
}

bool Access::isPlain() const { return getElements(op).has_value(); }

SmallVector<Access, 2> raddle::getAccesses(Operation *op) {
  SmallVector<Access, 2> accesses;
  if (isa<RegionBranchOpInterface>(op) || op->hasTrait<OpTrait::IsTerminator>())
    return accesses;
  SmallVector<MemoryEffects::EffectInstance> effects;
  auto known = dyn_cast<MemoryEffectOpInterface>(op);
  // Nothing says what is done with an address, once it has been taken.
  if (known && !isa<memref::ExtractAlignedPointerAsIndexOp>(op))
    known.getEffects(effects);
  else if (!known || getLevelAround(op) == Level::Thread)
    effects.emplace_back(MemoryEffects::Write::get());

  for (Value buffer : op->getOperands()) {
    if (!isa<MemRefType>(buffer.getType()))
      continue;
    bool reads = false, writes = false;
    for (const MemoryEffects::EffectInstance &effect : effects) {
      if (effect.getValue() && effect.getValue() != buffer)
        continue;
      reads |= isa<MemoryEffects::Read>(effect.getEffect());
      writes |= isa<MemoryEffects::Write>(effect.getEffect());
    }
    if (reads || writes)
      accesses.push_back({op, buffer, writes});
  }
  return accesses;
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

BufferFlow::BufferFlow(Operation *root) {
  auto connect = [&](Value source, Value target) {
    if (!isa<MemRefType>(target.getType()))
      return;
    sources[target].push_back(source);
    targets[source].push_back(target);
  };
  FlowGraph graph(root);
  for (const FlowGraph::Edge &edge : graph.getEdges())
    for (auto [source, target] : edge.forwards)
      connect(source, target);
  root->walk([&](arith::SelectOp select) {
    connect(select.getTrueValue(), select);
    connect(select.getFalseValue(), select);
  });
}

ArrayRef<Value> BufferFlow::find(const Neighbours &neighbours, Value buffer) {
  auto found = neighbours.find(buffer);
  return found == neighbours.end() ? ArrayRef<Value>() : found->second;
}

/// Returns the buffer that `view` is a window of, or null. A temporary, though
/// it is a view of raw memory, counts as an allocation.
static Value getViewed(Value view) {
  Operation *op = view.getDefiningOp();
  if (auto metadata = dyn_cast_if_present<memref::ExtractStridedMetadataOp>(op))
    return metadata.getSource();
  auto viewLike = dyn_cast_if_present<ViewLikeOpInterface>(op);
  if (!viewLike || op->hasAttr(kSpanAttrName))
    return nullptr;
  return viewLike.getViewSource();
}

static Value getRoot(Value buffer) {
  while (Value viewed = getViewed(buffer))
    buffer = viewed;
  return buffer;
}

static Scope getReachOfAllocation(Value buffer) {
  Operation *op = buffer.getDefiningOp();
  if (!op)
    return Scope::Block;
  Level level = getLevelAround(op);
  // Placing leaves allocas, wherever they stand, only to single threads.
  if (level == Level::Thread ||
      (level != Level::Host && isa<memref::AllocaOp>(op)))
    return Scope::None;
  return level == Level::Warp ? Scope::Warp : Scope::Block;
}

const ConflictAnalysis::Origins &ConflictAnalysis::getOrigins(Value root) {
  std::unique_ptr<Origins> &found = origins[root];
  if (found)
    return *found;
  found = std::make_unique<Origins>();

  SetVector<Value> seen;
  seen.insert(root);
  for (size_t i = 0; i < seen.size() && found->isComplete; ++i) {
    Value value = seen[i];
    Operation *op = value.getDefiningOp();
    if (op ? isa<memref::AllocOp, memref::AllocaOp, memref::GetGlobalOp,
                 memref::ViewOp>(op)
           : isa<FunctionOpInterface>(value.getParentBlock()->getParentOp())) {
      found->buffers.push_back(value);
      found->reach = std::max(found->reach, getReachOfAllocation(value));
      continue;
    }
    ArrayRef<Value> sources = flow.getSources(value);
    found->isComplete = !sources.empty() && i < kMaxOriginSearch;
    for (Value source : sources)
      seen.insert(getRoot(source));
  }
  if (!found->isComplete)
    found->reach = Scope::Block;
  return *found;
}

bool ConflictAnalysis::mayTouchWarpTemporary(const Access &access) {
  const Origins &found = getOrigins(getRoot(access.buffer));
  return !found.isComplete || llvm::any_of(found.buffers, [](Value buffer) {
    return getReachOfAllocation(buffer) == Scope::Warp;
  });
}

/// Returns true if two different allocations use some of the same bytes.
static bool shareBytes(Value lhs, Value rhs) {
  auto getSpan = [](Value buffer) {
    Operation *op = buffer.getDefiningOp();
    return op ? op->getAttrOfType<DenseI64ArrayAttr>(kSpanAttrName) : nullptr;
  };
  DenseI64ArrayAttr a = getSpan(lhs), b = getSpan(rhs);
  return a && b && std::max(a[0], b[0]) < std::min(a[1], b[1]);
}

ConflictAnalysis::Overlap ConflictAnalysis::getOverlap(Value lhs, Value rhs,
                                                       Operation *loop) {
  if (lhs == rhs &&
      !(loop && loop->isAncestor(lhs.getParentBlock()->getParentOp())))
    return Overlap::ByIndex;
  const Origins &left = getOrigins(lhs), &right = getOrigins(rhs);
  if (!left.isComplete || !right.isComplete)
    return Overlap::Unknown;

  // A window with the shape of its whole buffer, and no layout, is that buffer.
  auto isAllOf = [](Value window, Value buffer) {
    auto type = cast<MemRefType>(window.getType());
    auto whole = cast<MemRefType>(buffer.getType());
    return type.hasStaticShape() && type.getShape() == whole.getShape() &&
           type.getLayout().isIdentity() && whole.getLayout().isIdentity();
  };
  Overlap overlap = Overlap::Never;
  for (Value a : left.buffers) {
    for (Value b : right.buffers) {
      if (a == b ? !isAllOf(lhs, a) || !isAllOf(rhs, a) : shareBytes(a, b))
        return Overlap::Unknown;
      if (a == b)
        overlap = Overlap::ByIndex;
    }
  }
  return overlap;
}

//===----------------------------------------------------------------------===//
// Elements and threads as expressions
//===----------------------------------------------------------------------===//

using Side = IndexSystem::Side;

namespace {
/// An element of a root buffer.
struct Position {
  SmallVector<IndexExpr> indices;
  /// If set, the one index counts elements from the buffer's base address.
  bool isFlat = false;
};

struct Thread {
  IndexExpr warp, lane;
};
} // namespace

static SmallVector<IndexExpr> getSourceIndices(IndexSystem &system, Side side,
                                               memref::SubViewOp view,
                                               ArrayRef<IndexExpr> indices) {
  SmallVector<IndexExpr> result;
  llvm::SmallBitVector dropped = view.getDroppedDims();
  for (auto [axis, offset, stride] :
       llvm::enumerate(view.getMixedOffsets(), view.getMixedStrides())) {
    IndexExpr index = system.get(offset, side);
    if (!dropped[axis])
      index = index + system.multiply(indices.consume_front(),
                                      system.get(stride, side));
    result.push_back(index);
  }
  return result;
}

static std::optional<Position> getPosition(IndexSystem &system, Side side,
                                           const Access &access) {
  std::optional<Elements> elements = getElements(access.op);
  if (!elements)
    return std::nullopt;
  SmallVector<IndexExpr> indices;
  for (Value index : elements->indices)
    indices.push_back(system.get(index, side));
  if (elements->count > 1)
    indices.back() = indices.back() + system.addBelow(elements->count);

  for (Value view = access.buffer; getViewed(view); view = getViewed(view)) {
    // Accesses are in range, which bounds an index that was loaded.
    for (auto [index, extent] : llvm::zip_equal(
             indices, cast<MemRefType>(view.getType()).getShape())) {
      system.assumeAtMost(0, index);
      if (ShapedType::isStatic(extent))
        system.assumeAtMost(index, extent - 1);
    }
    Operation *op = view.getDefiningOp();
    if (auto window = dyn_cast<memref::SubViewOp>(op)) {
      indices = getSourceIndices(system, side, window, indices);
    } else if (auto cast = dyn_cast<memref::ReinterpretCastOp>(op)) {
      IndexExpr flat = system.get(cast.getMixedOffsets().front(), side);
      for (auto [index, stride] :
           llvm::zip_equal(indices, cast.getMixedStrides()))
        flat = flat + system.multiply(index, system.get(stride, side));
      return Position{{flat}, /*isFlat=*/true};
    } else if (!isa<memref::CastOp, memref::MemorySpaceCastOp,
                    memref::AssumeAlignmentOp>(op)) {
      return std::nullopt;
    }
  }
  return Position{indices};
}

static LogicalResult flatten(Position &position, Value root) {
  if (position.isFlat)
    return success();
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  auto type = cast<MemRefType>(root.getType());
  if (failed(type.getStridesAndOffset(strides, offset)) ||
      ShapedType::isDynamic(offset) || ShapedType::isDynamicShape(strides))
    return failure();
  IndexExpr flat = offset;
  for (auto [index, stride] : llvm::zip_equal(position.indices, strides))
    flat = flat + index * stride;
  position = {{flat}, /*isFlat=*/true};
  return success();
}

/// Returns the member of its team that runs the current iteration of `forall`.
static IndexExpr getMember(IndexSystem &system, Side side,
                           scf::ForallOp forall) {
  IndexExpr number;
  SmallVector<unsigned> axes = getAxesFastestFirst(forall);
  for (unsigned axis : llvm::reverse(axes)) {
    IndexExpr trip = system.getTrip(forall.getInductionVar(axis), side);
    if (axis == axes.back()) {
      number = trip;
      continue;
    }
    std::optional<int64_t> step =
        getConstantIntValue(forall.getMixedStep()[axis]);
    if (step.value_or(0) <= 0)
      return system.addBelow(getTeamSize(forall));
    IndexExpr length = system.get(forall.getMixedUpperBound()[axis], side) -
                       system.get(forall.getMixedLowerBound()[axis], side);
    number =
        system.multiply(number, system.floorDiv(length + (*step - 1), *step)) +
        trip;
  }
  return system.mod(number, getTeamSize(forall));
}

static Thread getThread(IndexSystem &system, Side side, Operation *op) {
  auto forall = op->getParentOfType<scf::ForallOp>();
  Level level = getLevelAround(op);
  if (level == Level::Block)
    return {system.addBelow(getBlockSize(op) / GpuTarget::kWarpSize),
            system.addBelow(GpuTarget::kWarpSize)};
  IndexExpr member = getMember(system, side, forall);
  if (level == Level::Warp)
    return {member, system.addBelow(GpuTarget::kWarpSize)};
  if (getLevelAround(forall) == Level::Warp)
    return {getMember(system, side, forall->getParentOfType<scf::ForallOp>()),
            member};
  return {system.floorDiv(member, GpuTarget::kWarpSize),
          system.mod(member, GpuTarget::kWarpSize)};
}

/// Assumes that the two accesses touch one element, as far as that can be said.
static void assumeSameElement(IndexSystem &system, const Access &earlier,
                              const Access &later) {
  std::optional<Position> a = getPosition(system, IndexSystem::First, earlier);
  std::optional<Position> b = getPosition(system, IndexSystem::Second, later);
  if (!a || !b)
    return;
  if (a->isFlat != b->isFlat && (failed(flatten(*a, getRoot(earlier.buffer))) ||
                                 failed(flatten(*b, getRoot(later.buffer)))))
    return;
  for (auto [lhs, rhs] : llvm::zip_equal(a->indices, b->indices))
    system.assumeEqual(lhs, rhs);
}

/// Returns true for two atomic updates whose order nothing can tell.
static bool commute(Operation *lhs, Operation *rhs) {
  auto a = dyn_cast<memref::AtomicRMWOp>(lhs);
  auto b = dyn_cast<memref::AtomicRMWOp>(rhs);
  return a && b && a.use_empty() && b.use_empty() &&
         a.getMemref() == b.getMemref() && a.getKind() == b.getKind() &&
         a.getKind() != arith::AtomicRMWKind::assign && a.getType().isInteger();
}

Scope ConflictAnalysis::getConflict(const Access &earlier, const Access &later,
                                    Operation *loop, Scope given) {
  if ((!earlier.writes && !later.writes) || commute(earlier.op, later.op))
    return Scope::None;
  Value lhs = getRoot(earlier.buffer), rhs = getRoot(later.buffer);
  Overlap overlap = getOverlap(lhs, rhs, loop);
  if (overlap == Overlap::Never)
    return Scope::None;
  // Each warp has its own copy of a warp's temporary, but the bytes of all the
  // copies may serve another buffer later.
  Scope reach = lhs == rhs ? getOrigins(lhs).reach : Scope::Block;
  if (reach <= given)
    return Scope::None;
  if (budget == 0)
    return reach;
  --budget;

  IndexSystem system(loop);
  Thread first = getThread(system, IndexSystem::First, earlier.op);
  Thread second = getThread(system, IndexSystem::Second, later.op);
  system.assumeReached(earlier.op, IndexSystem::First);
  system.assumeReached(later.op, IndexSystem::Second);
  if (auto counted = dyn_cast_if_present<scf::ForOp>(loop))
    system.assumeAtMost(
        system.getTrip(counted.getInductionVar(), IndexSystem::First) + 1,
        system.getTrip(counted.getInductionVar(), IndexSystem::Second));
  if (overlap == Overlap::ByIndex)
    assumeSameElement(system, earlier, later);

  if (reach == Scope::Block &&
      system.canDiffer(first.warp, second.warp).value_or(true))
    return Scope::Block;
  if (given == Scope::None &&
      system.canDiffer(first.lane, second.lane).value_or(true))
    return Scope::Warp;
  return Scope::None;
}
