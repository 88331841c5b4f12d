//===- TensorMap.cpp - Bulk copies of tiles on sm_90 ----------------------===//

#include "pipeline/Schedule/Tiles/TensorMap.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Foralls.h"

using namespace mlir;
using namespace raddle;

using NVVM::NVVMMemorySpace;

Value raddle::getInt32(ElementEmitter &emitter, const LinearForm &form) {
  Value value = emitter.index.materialize(form);
  if (!value.getType().isIndex())
    return value;
  return arith::IndexCastOp::create(emitter.builder, emitter.loc,
                                    emitter.builder.getI32Type(), value);
}

/// A block's own shared memory has the same addresses in its cluster's.
static Value getPointer(ElementEmitter &emitter, Value memory,
                        const LinearForm &element, NVVMMemorySpace space) {
  ImplicitLocOpBuilder b(emitter.loc, emitter.builder);
  Value base = arith::IndexCastOp::create(
      b, b.getI32Type(),
      memref::ExtractAlignedPointerAsIndexOp::create(b, memory));
  Value offset = getInt32(emitter, element * getElementBytes(memory.getType()));
  return LLVM::IntToPtrOp::create(
      b, b.getType<LLVM::LLVMPointerType>(static_cast<unsigned>(space)),
      arith::AddIOp::create(b, base, offset).getResult());
}

Value raddle::getSharedPointer(ElementEmitter &emitter, Value memory,
                               const LinearForm &element) {
  return getPointer(emitter, memory, element, NVVMMemorySpace::Shared);
}

//===----------------------------------------------------------------------===//
// What the hardware can address
//===----------------------------------------------------------------------===//

TensorMap::Axis TensorMap::findAxis(ArrayRef<unsigned> group,
                                    const Point &anywhere) {
  IndexAlgebra &index = emitter->index;
  Indices extents = emitter->getLoopExtents(matrix.getOp());
  Point origin{Indices(extents.size())}, outer = anywhere;
  Axis axis;
  LinearForm position = 0;
  for (unsigned loop : llvm::reverse(group)) {
    if (extents[loop] == 1)
      continue;
    if (axis.loops.empty()) {
      Point next = origin;
      next.indices[loop] = 1;
      axis.stride = locate(next)->address - locate(origin)->address;
    }
    outer.indices[loop] = 0;
    position += index.multiply(anywhere.indices[loop], axis.extent);
    axis.isWholeGroup = locate(anywhere)->address - locate(outer)->address ==
                        index.multiply(position, axis.stride);
    if (!axis.isWholeGroup)
      break;
    axis.loops.insert(axis.loops.begin(), loop);
    axis.extent = index.multiply(axis.extent, extents[loop]);
  }
  return axis;
}

/// Returns where the matrix that holds a point begins.
LinearForm TensorMap::getStart(Point point) {
  for (unsigned loop : llvm::concat<unsigned>(across.loops, along.loops))
    point.indices[loop] = 0;
  return locate(point)->address;
}

std::optional<TensorMap> TensorMap::find(ElementEmitter &emitter,
                                         const Matrix &matrix, bool alongK,
                                         Locator locate) {
  IndexAlgebra &index = emitter.index;
  Point anywhere;
  for (const LinearForm &extent : emitter.getLoopExtents(matrix.getOp()))
    anywhere.indices.push_back(extent == 1 ? 0 : emitter.getUnknown());
  std::optional<ElementEmitter::Place> place = locate(anywhere);
  if (!GpuTarget::of(emitter.fusion).hasWarpgroups || !place || place->isStored)
    return std::nullopt;

  TensorMap found(emitter, matrix, std::move(locate));
  found.along = found.findAxis(alongK ? matrix.k : matrix.side, anywhere);
  found.across = found.findAxis(alongK ? matrix.side : matrix.k, anywhere);
  const Axis &along = found.along, &across = found.across;
  if (along.loops.empty() || across.loops.empty() || along.stride != 1 ||
      across.stride.asConstant().value_or(1) <= 0)
    return std::nullopt;

  // Coordinates have 32 bits.
  auto type = cast<MemRefType>(place->flat.getType());
  int64_t chunk = GpuTarget::kVectorBytes / getElementBytes(type);
  auto isShort = [](const LinearForm &form) {
    return llvm::isInt<31>(form.asConstant().value_or(INT64_MAX));
  };
  if (index.getType().isIndex() &&
      !(type.hasStaticShape() && isShort(type.getNumElements() / chunk) &&
        isShort(along.extent) && isShort(across.extent)))
    return std::nullopt;
  if (!index.requireMultiple(across.stride, chunk) ||
      !index.requireMultiple(found.getStart(anywhere), chunk))
    return std::nullopt;

  found.buffer = place->flat;
  found.lines = index.toIndex(across.extent);
  found.length = index.toIndex(along.extent);
  found.stride = index.toIndex(across.stride);
  return found;
}

std::optional<TensorMap> TensorMap::find(ElementEmitter &emitter,
                                         const OperandTile &tile) {
  if (!tile.isVerbatim())
    return std::nullopt;
  OpOperand *operand = tile.getMatrix().operand;
  return find(emitter, tile.getMatrix(), tile.isAlongK(),
              [&emitter, operand](const Point &point) {
                return emitter.locate(*operand, point);
              });
}

bool TensorMap::fits(const TileLayout &tile) const {
  auto holds = [](const Axis &axis, int64_t size) {
    return axis.isWholeGroup ||
           axis.extent.asConstant().value_or(1) % size == 0;
  };
  return holds(across, tile.lines) && holds(along, tile.length);
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

void TensorMap::declare(const TileLayout &tile, bool writes) {
  ImplicitLocOpBuilder b(emitter->loc, emitter->builder);
  layout = tile;
  map = TensorMapOp::create(b, b.getType<LLVM::LLVMPointerType>(), buffer,
                            lines, length, stride, layout.lines / cluster,
                            layout.getPanelLength(), writes);
  NVVM::PrefetchOp::create(b, /*cacheLevel=*/nullptr, /*evictPriority=*/nullptr,
                           map,
                           /*predicate=*/nullptr, /*tensormap=*/true);
}

void TensorMap::declareLoads(const TileLayout &tile, int64_t blocks) {
  cluster = blocks;
  declare(tile, /*writes=*/false);
}

void TensorMap::declareStores(const TileLayout &tile) {
  declare(tile, /*writes=*/true);
}

/// Returns the coordinates of an element of the tile at `origin`.
SmallVector<Value> TensorMap::getCoordinates(const Matrix::Position &origin,
                                             const LinearForm &line,
                                             int64_t place) {
  IndexAlgebra &index = emitter->index;
  Point point = matrix.getPoint(*emitter, origin);
  auto getPosition = [&](const Axis &axis) {
    Indices indices;
    for (unsigned loop : axis.loops)
      indices.push_back(point.indices[loop]);
    return index.linearize(indices, matrix.getExtents(*emitter, axis.loops));
  };
  return {getInt32(*emitter, getPosition(along) + place),
          getInt32(*emitter, getPosition(across) + line),
          getInt32(*emitter, index.divide(getStart(point), layout.getChunk()))};
}

void TensorMap::load(const Matrix::Position &origin, Value memory,
                     const LinearForm &stage, Value barrier,
                     const LinearForm &rank) {
  OpBuilder &builder = emitter->builder;
  Value everyBlock;
  if (cluster > 1)
    everyBlock = arith::ConstantIntOp::create(builder, emitter->loc,
                                              (1 << cluster) - 1, 16);
  LinearForm line = cluster > 1 ? rank * (layout.lines / cluster) : 0;
  for (int64_t place = 0; place < layout.length;
       place += layout.getPanelLength()) {
    Value target =
        getPointer(*emitter, memory,
                   layout.getPlainAddress(emitter->index, stage, line, place),
                   NVVMMemorySpace::SharedCluster);
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        builder, emitter->loc, target, map, getCoordinates(origin, line, place),
        barrier,
        /*im2colOffsets=*/ValueRange(), everyBlock, /*l2CacheHint=*/nullptr,
        NVVM::TMALoadMode::TILE, /*isCTAOnly=*/false, /*group=*/nullptr,
        /*predicate=*/nullptr);
  }
}

void TensorMap::store(const Matrix::Position &origin, Value memory,
                      const LinearForm &stage) {
  for (int64_t place = 0; place < layout.length;
       place += layout.getPanelLength()) {
    Value source = getSharedPointer(
        *emitter, memory,
        layout.getPlainAddress(emitter->index, stage, 0, place));
    NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
        emitter->builder, emitter->loc, map, source,
        getCoordinates(origin, 0, place),
        /*l2CacheHint=*/nullptr, NVVM::TMAStoreMode::TILE,
        /*predicate=*/nullptr);
  }
}
