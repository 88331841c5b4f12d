//===- Temporaries.cpp - The buffers that a kernel allocates --------------===//
//
// Finds out who shares each one, how long it lives and how large it can get.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Map/Temporaries.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/IndexSystem.h"
#include "pipeline/Map/Accesses.h"
#include "pipeline/Map/Intervals.h"

using namespace mlir;
using namespace raddle;

/// Sizes above this count as unknown, which keeps sums of them from overflow.
static constexpr int64_t kMaxStaticBytes = int64_t{1} << 40;

Value raddle::getOwnerNumber(IndexBuilder &b, Operation *op, Level level) {
  if (level == Level::Block)
    return b.constant(0);
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x,
                                         b.getIndexAttr(getBlockSize(op)));
  return level == Level::Warp ? b.div(thread, b.constant(GpuTarget::kWarpSize))
                              : thread;
}

//===----------------------------------------------------------------------===//
// Lifetimes
//===----------------------------------------------------------------------===//

/// Returns the values that may be `buffer`, a window of it or a handle on it.
static SetVector<Value> findAliases(Value buffer, const BufferFlow &flow) {
  SetVector<Value> aliases;
  aliases.insert(buffer);
  for (size_t i = 0; i < aliases.size(); ++i) {
    aliases.insert_range(flow.getTargets(aliases[i]));
    for (Operation *user : aliases[i].getUsers())
      for (Value result : user->getResults())
        if (user->getNumRegions() == 0 &&
            !result.getType().isIntOrIndexOrFloat() &&
            !isa<VectorType>(result.getType()))
          aliases.insert(result);
  }
  return aliases;
}

static bool encloses(Block *block, Operation *op) {
  return block->findAncestorOpInBlock(*op) != nullptr;
}

/// Returns the ops of one block during which `temporary` is in use.
static SmallVector<Operation *> getUsingSteps(const Temporary &temporary,
                                              ArrayRef<Value> aliases) {
  // Warps and threads do not keep in step, so theirs live through the forall.
  Operation *alloc = temporary.alloc;
  if (temporary.level != Level::Block) {
    Operation *forall = alloc;
    while (getLevelAround(forall) != Level::Block)
      forall = forall->getParentOfType<scf::ForallOp>();
    return {forall};
  }

  Block *home = alloc->getBlock();
  SmallVector<Operation *> users;
  for (Value alias : aliases) {
    while (!home->getParent()->isAncestor(alias.getParentRegion()))
      home = home->getParentOp()->getBlock();
    for (Operation *user : alias.getUsers()) {
      if (!isa<ViewLikeOpInterface, memref::ExtractStridedMetadataOp>(user))
        users.push_back(user);
      // The uses of an address cannot be followed.
      if (isa<memref::ExtractAlignedPointerAsIndexOp>(user) &&
          getLevelAround(user) == Level::Block)
        users.push_back(user->getBlock()->getTerminator());
    }
  }
  if (users.empty())
    users.push_back(alloc);
  for (Operation *&user : users)
    user = home->findAncestorOpInBlock(*user);
  return users;
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

static std::optional<int64_t> getStaticBytes(const Temporary &temporary) {
  MemRefType type = temporary.getType();
  int64_t bytes = getElementBytes(type);
  for (OpFoldResult extent :
       getMixedValues(type.getShape(), temporary.alloc->getOperands(),
                      type.getContext())) {
    std::optional<int64_t> most = getUpperBound(extent);
    if (!most || llvm::MulOverflow(bytes, std::max<int64_t>(*most, 0), bytes) ||
        bytes > kMaxStaticBytes)
      return std::nullopt;
  }
  return llvm::alignTo(std::max<int64_t>(bytes, 1), temporary.alignment);
}

static int64_t countOwners(Operation *alloc) {
  Level level = getLevelAround(alloc);
  if (level == Level::Block)
    return 1;
  auto forall = alloc->getParentOfType<scf::ForallOp>();
  if (getLevelAround(forall) == Level::Warp)
    return getBlockSize(alloc);
  return std::clamp<int64_t>(getIterationBound(forall).value_or(INT64_MAX), 1,
                             getTeamSize(forall));
}

SmallVector<Temporary, 0> raddle::findTemporaries(scf::ForallOp grid) {
  SmallVector<Operation *> allocs;
  grid.walk([&](Operation *op) {
    if (isa<memref::AllocOp, memref::AllocaOp>(op))
      allocs.push_back(op);
  });
  if (allocs.empty())
    return {};

  DenseMap<Operation *, std::pair<unsigned, unsigned>> times;
  unsigned now = 0;
  grid->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      times[op].first = ++now;
    times[op].second = ++now;
  });

  BufferFlow flow(grid);
  SmallVector<Temporary, 0> temporaries;
  for (Operation *alloc : allocs) {
    Temporary &temporary = temporaries.emplace_back();
    temporary.alloc = alloc;
    temporary.level = getLevelAround(alloc);
    temporary.owners = countOwners(alloc);
    temporary.alignment =
        std::max(GpuTarget::kVectorBytes, getElementBytes(temporary.getType()));
    if (auto asked = alloc->getAttrOfType<IntegerAttr>("alignment"))
      temporary.alignment = std::max(temporary.alignment, asked.getInt());
    temporary.bytes = getStaticBytes(temporary);
    // The host may know a better bound than one that rules out the chip.
    if (alloc->getNumOperands() > 0 &&
        temporary.bytes > GpuTarget::of(grid).sharedBytesPerBlock)
      temporary.bytes.reset();

    SetVector<Value> aliases = findAliases(alloc->getResult(0), flow);
    for (Value alias : aliases)
      if (isa<BlockArgument>(alias) && encloses(alias.getParentBlock(), alloc))
        temporary.rivals.push_back(alias);
    temporary.birth = now;
    for (Operation *step : getUsingSteps(temporary, aliases.getArrayRef())) {
      temporary.birth = std::min(temporary.birth, times[step].first);
      temporary.death = std::max(temporary.death, times[step].second);
    }
  }
  return temporaries;
}

namespace {
/// Builds host code that bounds what a kernel will compute.
class HostIntervals {
public:
  HostIntervals(IndexBuilder &host, scf::ForallOp grid) : b(host), grid(grid) {}

  Interval get(OpFoldResult valueOrConstant) {
    if (std::optional<int64_t> constant = getConstantIntValue(valueOrConstant))
      return point(b.constant(*constant));
    auto value = cast<Value>(valueOrConstant);
    if (auto found = known.find(value); found != known.end())
      return found->second;

    Interval interval = derive(value);
    if (!interval.least || !interval.most) {
      IndexSystem system;
      IndexExpr expr = system.get(value);
      if (auto least = system.getLowerBound(expr); least && !interval.least)
        interval.least = b.constant(*least);
      if (auto most = system.getUpperBound(expr); most && !interval.most)
        interval.most = b.constant(*most);
    }
    return known[value] = interval;
  }

private:
  static Interval point(Value value) { return {value, value}; }

  bool isOnHost(Value value) {
    return !grid.getRegion().isAncestor(value.getParentRegion());
  }

  Interval derive(Value value) {
    if (isOnHost(value))
      return point(
          value.getType().isIndex()
              ? value
              : b.createOrFold<arith::IndexCastOp>(b.getIndexType(), value));
    if (Operation *op = value.getDefiningOp())
      return derive(op);

    auto loop =
        dyn_cast<LoopLikeOpInterface>(value.getParentBlock()->getParentOp());
    unsigned axis = cast<BlockArgument>(value).getArgNumber();
    if (!loop || !loop.getLoopInductionVars() ||
        axis >= loop.getLoopInductionVars()->size())
      return {};
    Interval lower = get((*loop.getLoopLowerBounds())[axis]);
    return buildInductionRange(b, lower,
                               get((*loop.getLoopUpperBounds())[axis]));
  }

  Interval derive(Operation *op) {
    using namespace arith;
    if (auto dim = dyn_cast<memref::DimOp>(op)) {
      std::optional<int64_t> axis = dim.getConstantIndex();
      if (!axis || !isOnHost(dim.getSource()))
        return {};
      return point(b.createOrFold<memref::DimOp>(dim.getSource(), *axis));
    }
    if (isa<IndexCastOp>(op) && op->getResult(0).getType().isIndex())
      return get(op->getOperand(0));
    if (auto select = dyn_cast<SelectOp>(op)) {
      Interval x = get(select.getTrueValue()), y = get(select.getFalseValue());
      return buildHull(b, x, y);
    }
    // Narrower integers might wrap.
    if (!isa<ArithDialect>(op->getDialect()) || op->getNumOperands() != 2 ||
        !op->getResult(0).getType().isIndex())
      return {};

    Interval x = get(op->getOperand(0)), y = get(op->getOperand(1));
    std::optional<int64_t> divisor = getConstantIntValue(op->getOperand(1));
    if (isa<DivSIOp, FloorDivSIOp, CeilDivSIOp>(op) && divisor > 0 && x.least &&
        x.most)
      return {b.createOrFold<FloorDivSIOp>(x.least, y.least),
              b.createOrFold<CeilDivSIOp>(x.most, y.least)};
    return buildInterval(b, op, x, y);
  }

  IndexBuilder &b;
  scf::ForallOp grid;
  DenseMap<Value, Interval> known;
};
} // namespace

Value raddle::buildUpperBound(IndexBuilder &host, scf::ForallOp grid,
                              Value value) {
  return HostIntervals(host, grid).get(value).most;
}
