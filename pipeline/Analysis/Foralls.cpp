//===- Foralls.cpp - Where the iterations of a forall run -----------------===//

#include "pipeline/Analysis/Foralls.h"

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/IndexSystem.h"

using namespace mlir;
using namespace raddle;

std::optional<Level> raddle::getMappedLevel(Attribute entry) {
  if (isa<gpu::GPUBlockMappingAttr>(entry))
    return Level::Block;
  if (isa<gpu::GPUWarpMappingAttr>(entry))
    return Level::Warp;
  if (isa<gpu::GPUThreadMappingAttr, gpu::GPULaneMappingAttr>(entry))
    return Level::Thread;
  return std::nullopt;
}

std::optional<Level> raddle::getMappedLevel(scf::ForallOp forall) {
  ArrayAttr mapping = forall.getMappingAttr();
  if (!mapping || mapping.empty())
    return std::nullopt;
  return getMappedLevel(mapping[0]);
}

Level raddle::getLevelAround(Operation *op) {
  for (auto forall = op->getParentOfType<scf::ForallOp>(); forall;
       forall = forall->getParentOfType<scf::ForallOp>())
    if (std::optional<Level> level = getMappedLevel(forall))
      return *level;
  return Level::Host;
}

Attribute raddle::getMappingEntry(MLIRContext *context, Level level,
                                  bool inWarp, unsigned rank) {
  auto id = static_cast<gpu::MappingId>(
      llvm::to_underlying(gpu::MappingId::LinearDim0) + rank);
  if (level == Level::Block)
    return gpu::GPUBlockMappingAttr::get(context, id);
  if (level == Level::Warp)
    return gpu::GPUWarpMappingAttr::get(context, id);
  if (inWarp)
    return gpu::GPULaneMappingAttr::get(context, id);
  return gpu::GPUThreadMappingAttr::get(context, id);
}

SmallVector<unsigned> raddle::getAxesFastestFirst(scf::ForallOp forall) {
  auto axes = llvm::to_vector(
      llvm::reverse(llvm::seq(static_cast<unsigned>(forall.getRank()))));
  if (!getMappedLevel(forall))
    return axes;
  auto getRank = [&](unsigned axis) {
    return cast<DeviceMappingAttrInterface>(forall.getMappingAttr()[axis])
        .getRelativeIndex();
  };
  llvm::sort(axes, [&](unsigned a, unsigned b) {
    return std::pair(getRank(a), b) < std::pair(getRank(b), a);
  });
  return axes;
}

SmallVector<scf::ForallOp> raddle::getChildForalls(Operation *op) {
  SmallVector<scf::ForallOp> children;
  op->walk<WalkOrder::PreOrder>([&](scf::ForallOp forall) {
    if (forall == op)
      return WalkResult::advance();
    children.push_back(forall);
    return WalkResult::skip();
  });
  return children;
}

int64_t raddle::getBlockSize(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto threads = op->getAttrOfType<IntegerAttr>(kThreadsAttrName))
      return threads.getInt();
  return GpuTarget::kWarpSize;
}

int64_t raddle::getTeamSize(scf::ForallOp forall) {
  if (getLevelAround(forall) == Level::Warp)
    return GpuTarget::kWarpSize;
  int64_t threads = getBlockSize(forall);
  return getMappedLevel(forall) == Level::Warp ? threads / GpuTarget::kWarpSize
                                               : threads;
}

std::optional<int64_t> raddle::getIterationBound(scf::ForallOp forall) {
  int64_t product = 1;
  for (auto [lower, upper, step] :
       llvm::zip_equal(forall.getMixedLowerBound(), forall.getMixedUpperBound(),
                       forall.getMixedStep())) {
    IndexSystem system;
    std::optional<int64_t> length =
        system.getUpperBound(system.get(upper) - system.get(lower));
    if (!length)
      return std::nullopt;
    int64_t stride =
        std::max<int64_t>(getConstantIntValue(step).value_or(1), 1);
    int64_t trips = *length > 0 ? llvm::divideCeilSigned(*length, stride) : 0;
    if (llvm::MulOverflow(product, trips, product))
      return std::nullopt;
  }
  return product;
}

bool raddle::isWorkgroupBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && gpu::GPUDialect::hasWorkgroupMemoryAddressSpace(buffer);
}

int64_t raddle::getElementBytes(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (auto vector = dyn_cast<VectorType>(element))
    return llvm::PowerOf2Ceil(vector.getNumElements() *
                              getElementBytes(vector));
  if (!element.isIntOrFloat())
    return sizeof(int64_t);
  return llvm::PowerOf2Ceil(
      llvm::divideCeil(element.getIntOrFloatBitWidth(), 8));
}

scf::ForallOp raddle::enterForall(IndexBuilder &b, Value extent, Level level,
                                  bool inWarp) {
  auto forall = scf::ForallOp::create(
      b, getAsOpFoldResult(extent), ValueRange(),
      b.getArrayAttr(getMappingEntry(b.getContext(), level, inWarp, 0)));
  b.setInsertionPointToStart(forall.getBody());
  return forall;
}

//===----------------------------------------------------------------------===//
// IterationSpace
//===----------------------------------------------------------------------===//

IterationSpace::IterationSpace(IndexBuilder &b, scf::ForallOp forall,
                               ArrayRef<unsigned> axes)
    : forall(forall),
      order(axes.empty() ? getAxesFastestFirst(forall) : llvm::to_vector(axes)),
      count(b.constant(1)) {
  for (auto [lower, upper, step] :
       llvm::zip_equal(forall.getMixedLowerBound(), forall.getMixedUpperBound(),
                       forall.getMixedStep())) {
    Value trips = b.sub(b.materialize(upper), b.materialize(lower));
    if (forall.getRank() > 1 || !isOneInteger(step)) {
      Value zero = b.constant(0), stride = b.materialize(step);
      b.check(b.less(zero, stride), "the step of a forall must be positive");
      trips = b.ceilDiv(b.max(trips, zero), stride);
    }
    tripCounts.push_back(trips);
    count = b.mul(count, trips);
  }
}

void IterationSpace::inlineIteration(IndexBuilder &b, Value number,
                                     std::optional<int64_t> numberBound) {
  // A GPU divides 32-bit integers several times faster than 64-bit ones.
  bool narrow = order.size() > 1 && numberBound && *numberBound <= INT32_MAX;
  auto convert = [&](Value value, Type type) -> Value {
    return narrow ? b.createOrFold<arith::IndexCastUIOp>(type, value) : value;
  };

  Block *body = forall.getBody();
  Value rest = convert(number, b.getI32Type());
  for (unsigned axis : order) {
    Value trip = rest;
    if (axis != order.back()) {
      Value trips = convert(tripCounts[axis], b.getI32Type());
      trip = b.rem(rest, trips);
      rest = b.div(rest, trips);
    }
    Value offset = b.mul(convert(trip, b.getIndexType()),
                         b.materialize(forall.getMixedStep()[axis]));
    body->getArgument(axis).replaceAllUsesWith(
        b.add(offset, b.materialize(forall.getMixedLowerBound()[axis])));
  }
  b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                       body->getOperations(), body->begin(),
                                       std::prev(body->end()));
  if (b.getInsertionPoint() == forall->getIterator())
    b.setInsertionPointAfter(forall);
  forall.erase();
}
