//===- Buffer.cpp - Memory as emitters see it -----------------------------===//

#include "pipeline/Schedule/Emit/Buffer.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Foralls.h"

using namespace mlir;
using namespace raddle;

/// Describes a memref that is no view of another.
static Buffer describeWhole(OpBuilder &builder, IndexAlgebra &index,
                            Value memref, ArrayRef<LinearForm> extents) {
  Location loc = memref.getLoc();
  auto type = cast<MemRefType>(memref.getType());
  Buffer buffer;
  if (type.getLayout().isIdentity()) {
    for (size_t axis : llvm::seq(extents.size()))
      buffer.strides.push_back(index.product(extents.drop_front(axis + 1)));
    buffer.size = index.product(extents);
  } else {
    auto layout =
        memref::ExtractStridedMetadataOp::create(builder, loc, memref);
    buffer.offset = index.lift(layout.getConstifiedMixedOffset());
    buffer.strides = index.liftAll(layout.getConstifiedMixedStrides());
    buffer.size = buffer.offset + 1;
    for (auto [extent, stride] : llvm::zip_equal(extents, buffer.strides))
      buffer.size += index.multiply(extent - 1, stride);
  }

  std::optional<int64_t> size = buffer.size.asConstant();
  OpFoldResult length = size ? OpFoldResult(builder.getIndexAttr(*size))
                             : index.toIndex(buffer.size);
  auto flatType = MemRefType::get({size.value_or(ShapedType::kDynamic)},
                                  type.getElementType(), AffineMap(),
                                  type.getMemorySpace());
  OpFoldResult one = builder.getIndexAttr(1);
  buffer.flat = memref::ReinterpretCastOp::create(
      builder, loc, flatType, memref, OpFoldResult(builder.getIndexAttr(0)),
      ArrayRef(length), ArrayRef(one));
  return buffer;
}

Buffer Buffer::describe(OpBuilder &builder, IndexAlgebra &index, Value memref,
                        ArrayRef<LinearForm> extents) {
  if (auto cast = memref.getDefiningOp<memref::CastOp>())
    return describe(builder, index, cast.getSource(), extents);
  auto view = memref.getDefiningOp<memref::SubViewOp>();
  if (!view)
    return describeWhole(builder, index, memref, extents);

  Buffer buffer = describe(builder, index, view.getSource(),
                           index.liftAll(memref::getMixedSizes(
                               builder, view.getLoc(), view.getSource())));
  buffer.offset =
      buffer.getAddress(index, index.liftAll(view.getMixedOffsets()));
  Indices strides;
  llvm::SmallBitVector dropped = view.getDroppedDims();
  for (auto [axis, step] : llvm::enumerate(view.getMixedStrides()))
    if (!dropped.test(axis))
      strides.push_back(index.multiply(buffer.strides[axis], index.lift(step)));
  buffer.strides = std::move(strides);
  return buffer;
}

Buffer Buffer::lift(IndexAlgebra &index) const {
  Buffer lifted{flat, index.lift(size), index.lift(offset), {}};
  for (const LinearForm &stride : strides)
    lifted.strides.push_back(index.lift(stride));
  return lifted;
}

LinearForm Buffer::getAddress(IndexAlgebra &index,
                              ArrayRef<LinearForm> indices) const {
  LinearForm address = offset;
  for (auto [i, stride] : llvm::zip_equal(indices, strides))
    address += index.multiply(i, stride);
  return address;
}

Value raddle::createScratch(OpBuilder &builder, Location loc,
                            IndexAlgebra &index, Type element,
                            const LinearForm &count) {
  if (std::optional<int64_t> size = count.asConstant())
    return memref::AllocOp::create(builder, loc,
                                   MemRefType::get({*size}, element));
  return memref::AllocOp::create(
      builder, loc, MemRefType::get({ShapedType::kDynamic}, element),
      index.toIndex(count));
}

/// Divides `addresses` into aligned runs, each a list of positions in them.
static SmallVector<SmallVector<size_t>>
findVectors(IndexAlgebra &index, Type type, ArrayRef<LinearForm> addresses) {
  SmallVector<SmallVector<size_t>> runs;
  llvm::SmallBitVector taken(addresses.size());
  auto findFree = [&](const LinearForm &address) -> std::optional<size_t> {
    for (auto [i, candidate] : llvm::enumerate(addresses))
      if (!taken.test(i) && candidate == address)
        return i;
    return std::nullopt;
  };

  size_t limit = GpuTarget::kVectorBytes / getElementBytes(type);
  while (!taken.all()) {
    size_t first = taken.find_first_unset();
    while (std::optional<size_t> before = findFree(addresses[first] - 1))
      first = *before;
    SmallVector<size_t> &run = runs.emplace_back(1, first);
    while (run.size() < limit) {
      std::optional<size_t> next = findFree(addresses[run.back()] + 1);
      if (!next)
        break;
      run.push_back(*next);
    }
    run.truncate(
        index.requireWidth(addresses[first], llvm::bit_floor(run.size())));
    for (size_t i : run)
      taken.set(i);
  }
  return runs;
}

SmallVector<Value> raddle::createLoads(OpBuilder &builder, Location loc,
                                       IndexAlgebra &index, Value flat,
                                       ArrayRef<LinearForm> addresses) {
  Type type = getElementTypeOrSelf(flat);
  SmallVector<Value> values(addresses.size());
  for (ArrayRef<size_t> run : findVectors(index, type, addresses)) {
    Value address = index.toIndex(addresses[run.front()]);
    if (run.size() == 1) {
      values[run.front()] = memref::LoadOp::create(builder, loc, flat, address);
      continue;
    }
    auto load = vector::LoadOp::create(
        builder, loc, VectorType::get(run.size(), type), flat, address);
    load.setAlignment(run.size() * getElementBytes(type));
    for (auto [lane, i] : llvm::enumerate(run))
      values[i] = vector::ExtractOp::create(builder, loc, load, lane);
  }
  return values;
}

int64_t raddle::createStores(OpBuilder &builder, Location loc,
                             IndexAlgebra &index, Value flat,
                             ArrayRef<LinearForm> addresses,
                             ArrayRef<Value> values) {
  Type type = getElementTypeOrSelf(flat);
  int64_t singles = 0;
  for (ArrayRef<size_t> run : findVectors(index, type, addresses)) {
    Value address = index.toIndex(addresses[run.front()]);
    if (run.size() == 1) {
      ++singles;
      memref::StoreOp::create(builder, loc, values[run.front()], flat, address);
      continue;
    }
    Value vector = vector::FromElementsOp::create(
        builder, loc, VectorType::get(run.size(), type),
        llvm::map_to_vector(run, [&](size_t i) { return values[i]; }));
    vector::StoreOp::create(builder, loc, vector, flat, address)
        .setAlignment(run.size() * getElementBytes(type));
  }
  return singles;
}
