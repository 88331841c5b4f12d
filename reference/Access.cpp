//===- Access.cpp - Checked allocation, indexing and slicing --------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace raddle::reference {

FailureOr<Array> allocate(Operation *op, Type elementType,
                          ArrayRef<int64_t> shape) {
  llvm::Expected<Array> array = Array::allocate(elementType, shape);
  if (!array)
    return fail(op) << llvm::toString(array.takeError());
  return std::move(*array);
}

LogicalResult checkSameShape(Operation *op, ArrayRef<int64_t> a,
                             ArrayRef<int64_t> b) {
  if (a == b)
    return success();
  return fail(op) << "the shapes " << formatExtents(a) << " and "
                  << formatExtents(b) << " do not agree";
}

FailureOr<int64_t> locate(Operation *op, const Array &array,
                          ArrayRef<int64_t> point) {
  int64_t offset = 0;
  for (auto [index, extent, stride] :
       llvm::zip_equal(point, array.getShape(), array.getStrides())) {
    if (index < 0 || index >= extent)
      return fail(op) << "the index " << formatExtents(point)
                      << " is out of bounds for the shape "
                      << formatExtents(array.getShape());
    offset += index * stride;
  }
  return offset;
}

Step produce(Decoder &decoder, Operation *op,
             std::function<FailureOr<Array>()> compute) {
  return [op, compute = std::move(compute),
          type = cast<ShapedType>(op->getResult(0).getType()),
          result = decoder.getArray(op->getResult(0))]() -> LogicalResult {
    FailureOr<Array> value = compute();
    if (failed(value))
      return failure();
    if (type.hasRank() &&
        failed(verifyCompatibleShape(type.getShape(), value->getShape())))
      return fail(op) << "the shape " << formatExtents(value->getShape())
                      << " does not agree with the type " << type;
    *result = std::move(*value);
    return success();
  };
}

Step decodeAllocation(Decoder &decoder, Operation *op,
                      ValueRange dynamicExtents) {
  auto type = cast<ShapedType>(op->getResult(0).getType());
  Indices shape = decoder.getIndices(
      getMixedValues(type.getShape(), dynamicExtents, op->getContext()));
  return produce(decoder, op, [=] {
    return allocate(op, type.getElementType(), shape.read());
  });
}

Window::Window(Decoder &decoder, OffsetSizeAndStrideOpInterface op,
               ShapedType sliceType)
    : op(op), offsets(decoder.getIndices(op.getMixedOffsets())),
      sizes(decoder.getIndices(op.getMixedSizes())),
      steps(decoder.getIndices(op.getMixedStrides())) {
  // Which of several unit axes goes makes no difference to the elements.
  ArrayRef<int64_t> kept = sliceType.getShape();
  size_t toDrop = op.getStaticSizes().size() - kept.size();
  for (auto [axis, size] : llvm::enumerate(op.getStaticSizes())) {
    if (toDrop && size == 1 && (kept.empty() || kept.front() != 1)) {
      --toDrop;
    } else {
      keptAxes.push_back(axis);
      kept = kept.drop_front();
    }
  }
}

/// Whether all `size` indices from `offset` on lie in [0, extent).
static bool isInBounds(int64_t offset, int64_t size, int64_t step,
                       int64_t extent) {
  if (size <= 0)
    return size == 0;
  int64_t end = 0;
  return !llvm::MulOverflow(size - 1, step, end) &&
         !llvm::AddOverflow(offset, end, end) && std::min(offset, end) >= 0 &&
         std::max(offset, end) < extent;
}

FailureOr<Array> Window::select(const Array &whole) const {
  Extents from = offsets.read();
  Extents counts = sizes.read();
  Extents strides = steps.read();
  for (auto [axis, extent] : llvm::enumerate(whole.getShape())) {
    if (!isInBounds(from[axis], counts[axis], strides[axis], extent))
      return fail(op) << "the slice " << formatExtents(from) << " "
                      << formatExtents(counts) << " " << formatExtents(strides)
                      << " is out of bounds for the shape "
                      << formatExtents(whole.getShape());
  }
  Array slice = whole.slice(from, counts, strides);
  counts.clear();
  strides.clear();
  for (size_t axis : keptAxes) {
    counts.push_back(slice.getShape()[axis]);
    strides.push_back(slice.getStrides()[axis]);
  }
  return slice.view(0, counts, strides);
}

LogicalResult Window::assign(const Array &whole, const Array &part) const {
  FailureOr<Array> view = select(whole);
  if (failed(view) ||
      failed(checkSameShape(op, part.getShape(), view->getShape())))
    return failure();
  view->copyFrom(part);
  return success();
}

} // namespace raddle::reference
