//===- Tensor.cpp - The tensor dialect ------------------------------------===//
//
// Also the few memref ops that do the same as their namesakes here.
//
//===----------------------------------------------------------------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>

using namespace mlir;

namespace raddle::reference {

//===----------------------------------------------------------------------===//
// Elements and shapes
//===----------------------------------------------------------------------===//

static Step decodeLoad(Decoder &decoder, Operation *op) {
  return
      [op, array = decoder.getArray(op->getOperand(0)),
       point = decoder.getIndices(op->getOperands().drop_front()),
       result = decoder.getBits(op->getResult(0)), lanes = decoder.getLanes()] {
        for (size_t lane = 0; lane < *lanes; ++lane) {
          FailureOr<int64_t> offset = locate(op, *array, point.read(lane));
          if (failed(offset))
            return failure();
          result[lane] = array->load(*offset);
        }
        return success();
      };
}

static Step decode(Decoder &decoder, tensor::InsertOp op) {
  return [op, element = decoder.getBits(op.getScalar()),
          dest = decoder.getUse(op.getDestMutable()),
          point = decoder.getIndices(op.getIndices()),
          result = decoder.getArray(op)] {
    *result = dest.readForUpdate();
    FailureOr<int64_t> offset = locate(op, *result, point.read());
    if (failed(offset))
      return failure();
    result->store(*offset, *element);
    return success();
  };
}

static Step decodeDim(Decoder &decoder, Operation *op) {
  return [op, array = decoder.getArray(op->getOperand(0)),
          axis = decoder.getBits(op->getOperand(1)),
          result = decoder.getBits(op->getResult(0))]() -> LogicalResult {
    if (*axis >= array->getRank())
      return fail(op) << "the axis " << static_cast<int64_t>(*axis)
                      << " is out of bounds for the rank " << array->getRank();
    *result = array->getShape()[*axis];
    return success();
  };
}

static Step decodeRank(Decoder &decoder, Operation *op) {
  return [array = decoder.getArray(op->getOperand(0)),
          result = decoder.getBits(op->getResult(0))] {
    *result = array->getRank();
    return success();
  };
}

/// Any op that keeps the bits and changes the type.
static Step decodeCast(Decoder &decoder, Operation *op) {
  Type from = op->getOperand(0).getType();
  Type to = op->getResult(0).getType();
  if (isa<TensorType>(from) != isa<TensorType>(to) ||
      isa<ShapedType>(from) != isa<ShapedType>(to) ||
      getWidth(getElementTypeOrSelf(from)) !=
          getWidth(getElementTypeOrSelf(to)))
    return nullptr;
  Slot source = decoder.getUse(op->getOpOperand(0));
  if (source.bits)
    return [source, result = decoder.getSlot(op->getResult(0))] {
      transfer(source, result);
      return success();
    };
  return produce(decoder, op, [source, type = getElementTypeOrSelf(to)] {
    return source.read().bitcast(type);
  });
}

/// Whether `extents` is a shape with `count` elements.
static bool hasElements(ArrayRef<int64_t> extents, int64_t count) {
  uint64_t product = 1;
  for (int64_t extent : extents) {
    if (extent < 0)
      return false;
    product = llvm::SaturatingMultiply<uint64_t>(product, extent);
  }
  return std::cmp_equal(product, count);
}

static InFlightDiagnostic failToReshape(Operation *op, const Array &source,
                                        ArrayRef<int64_t> shape) {
  return fail(op) << "the shape " << formatExtents(source.getShape())
                  << " does not agree with the new shape "
                  << formatExtents(shape);
}

template <typename ExpandOp>
static Step decodeExpand(Decoder &decoder, ExpandOp op) {
  return produce(
      decoder, op,
      [op, source = decoder.getUse(op.getSrcMutable()),
       groups = op.getReassociationIndices(),
       extents = decoder.getIndices(
           getMixedValues(op.getStaticOutputShape(), op.getOutputShape(),
                          op.getContext()))]() -> FailureOr<Array> {
        Array array = source.read();
        Extents shape = extents.read();
        Extents strides(shape.size(), 1);
        for (auto [axis, group] : llvm::enumerate(groups)) {
          if (!hasElements(ArrayRef(shape).slice(group.front(), group.size()),
                           array.getShape()[axis]))
            return failToReshape(op, array, shape);
          int64_t stride = array.getStrides()[axis];
          for (int64_t part : llvm::reverse(group))
            strides[part] = std::exchange(stride, stride * shape[part]);
        }
        return array.view(0, shape, strides);
      });
}

template <typename CollapseOp>
static Step decodeCollapse(Decoder &decoder, CollapseOp op) {
  return produce(decoder, op,
                 [source = decoder.getUse(op.getSrcMutable()),
                  groups = op.getReassociationIndices()] {
                   Array array = source.read();
                   Extents shape(groups.size(), 1);
                   Extents strides(groups.size(), 1);
                   for (auto [axis, group] : llvm::enumerate(groups)) {
                     for (int64_t part : group) {
                       shape[axis] *= array.getShape()[part];
                       if (array.getShape()[part] != 1)
                         strides[axis] = array.getStrides()[part];
                     }
                   }
                   return array.view(0, shape, strides);
                 });
}

/// The signed values of `count` adjacent elements.
static Extents loadIndices(const Array &array, int64_t offset, int64_t count) {
  IntFormat format(array.getElementType());
  Extents values;
  for (int64_t i = 0; i < count; ++i)
    values.push_back(format.toSigned(array.load(offset + i)));
  return values;
}

static Step decode(Decoder &decoder, tensor::ReshapeOp op) {
  return produce(
      decoder, op,
      [op, source = decoder.getArray(op.getSource()),
       extents = decoder.getArray(op.getShape())]() -> FailureOr<Array> {
        Extents shape = loadIndices(*extents, 0, extents->getNumElements());
        if (!hasElements(shape, source->getNumElements()))
          return failToReshape(op, *source, shape);
        return source->reshape(shape);
      });
}

//===----------------------------------------------------------------------===//
// New tensors
//===----------------------------------------------------------------------===//

/// The step that allocates the result of `op` and has `initialize` fill it.
static Step
decodeFilled(Decoder &decoder, Operation *op, ValueRange extents,
             std::function<LogicalResult(const Array &)> initialize) {
  return [create = decodeAllocation(decoder, op, extents),
          initialize = std::move(initialize),
          result = decoder.getArray(op->getResult(0))] {
    return success(succeeded(create()) && succeeded(initialize(*result)));
  };
}

static Step decode(Decoder &decoder, tensor::EmptyOp op) {
  return decodeAllocation(decoder, op, op.getDynamicSizes());
}

static Step decode(Decoder &decoder, tensor::SplatOp op) {
  return decodeFilled(
      decoder, op, op.getDynamicSizes(),
      [value = decoder.getBits(op.getInput())](const Array &array) {
        array.fill(*value);
        return success();
      });
}

static Step decode(Decoder &decoder, tensor::FromElementsOp op) {
  return decodeFilled(
      decoder, op, {},
      [elements = decoder.getSlots(op.getElements())](const Array &array) {
        int64_t offset = 0;
        for (const Slot &element : elements)
          array.store(offset++, *element.bits);
        return success();
      });
}

namespace {

/// The region of tensor.generate or tensor.pad: an element for each point.
class Generator {
public:
  Generator(Decoder &decoder, Region &region)
      : indices(decoder.getSlots(region.getArguments())),
        element(decoder.getBits(region.front().back().getOperand(0))),
        body(decoder.decodeRegion(region,
                                  [](Operation *) { return doNothing; })) {}

  /// Generates the elements of `array` at the points that `isWanted`.
  LogicalResult fill(const Array &array,
                     function_ref<bool(ArrayRef<int64_t>)> isWanted) const {
    Extents point(array.getRank(), 0);
    for (int64_t offset = 0, count = array.getNumElements(); offset < count;
         ++offset, advance(point, array.getShape())) {
      if (!isWanted(point))
        continue;
      for (auto [index, value] : llvm::zip_equal(indices, point))
        *index.bits = value;
      if (failed(body()))
        return failure();
      array.store(offset, *element);
    }
    return success();
  }

private:
  Slots indices;
  const Bits *element;
  Step body;
};

} // namespace

static Step decode(Decoder &decoder, tensor::GenerateOp op) {
  return decodeFilled(
      decoder, op, op.getDynamicExtents(),
      [generator = Generator(decoder, op.getBody())](const Array &array) {
        return generator.fill(array, [](ArrayRef<int64_t>) { return true; });
      });
}

/// Negative padding crops the source.
static FailureOr<Array> pad(Operation *op, const Array &source,
                            ArrayRef<int64_t> low, ArrayRef<int64_t> high,
                            const Generator &generator) {
  Extents shape;
  Extents from;
  Extents to;
  Extents sizes;
  for (auto [extent, before, after] :
       llvm::zip_equal(source.getShape(), low, high)) {
    shape.push_back(before + extent + after);
    from.push_back(std::max<int64_t>(-before, 0));
    to.push_back(std::max<int64_t>(before, 0));
    sizes.push_back(std::max<int64_t>(
        std::min(extent - from.back(), shape.back() - to.back()), 0));
  }
  FailureOr<Array> result = allocate(op, source.getElementType(), shape);
  auto isPadding = [&](ArrayRef<int64_t> point) {
    return llvm::any_of(llvm::seq(point.size()), [&](size_t axis) {
      return point[axis] < to[axis] || point[axis] >= to[axis] + sizes[axis];
    });
  };
  if (failed(result) || failed(generator.fill(*result, isPadding)))
    return failure();
  result->slice(to, sizes).copyFrom(source.slice(from, sizes));
  return result;
}

static Step decode(Decoder &decoder, tensor::PadOp op) {
  return produce(decoder, op,
                 [op, source = decoder.getArray(op.getSource()),
                  low = decoder.getIndices(op.getMixedLowPad()),
                  high = decoder.getIndices(op.getMixedHighPad()),
                  generator = Generator(decoder, op.getRegion())] {
                   return pad(op, *source, low.read(), high.read(), generator);
                 });
}

static Step decode(Decoder &decoder, tensor::ConcatOp op) {
  auto concatenate = [op, parts = decoder.getSlots(op.getInputs()),
                      axis = op.getDim()]() -> FailureOr<Array> {
    const Array &first = *parts.front().array;
    Extents shape(first.getShape());
    shape[axis] = 0;
    for (const Slot &part : parts)
      shape[axis] += part.array->getShape()[axis];
    FailureOr<Array> result = allocate(op, first.getElementType(), shape);
    if (failed(result))
      return failure();
    Extents offsets(shape.size(), 0);
    for (const Slot &part : parts) {
      shape[axis] = part.array->getShape()[axis];
      if (failed(checkSameShape(op, part.array->getShape(), shape)))
        return failure();
      result->slice(offsets, shape).copyFrom(*part.array);
      offsets[axis] += shape[axis];
    }
    return result;
  };
  return produce(decoder, op, concatenate);
}

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

static Step decode(Decoder &decoder, tensor::ExtractSliceOp op) {
  return produce(
      decoder, op,
      [window = Window(decoder, op, op.getType()),
       source = decoder.getArray(op.getSource())]() -> FailureOr<Array> {
        // A view would keep the source from being updated in place.
        FailureOr<Array> view = window.select(*source);
        if (failed(view))
          return failure();
        return view->clone();
      });
}

static Step decode(Decoder &decoder, tensor::InsertSliceOp op) {
  return [window = Window(decoder, op, op.getSourceType()),
          source = decoder.getUse(op.getSourceMutable()),
          dest = decoder.getUse(op.getDestMutable()),
          result = decoder.getArray(op)] {
    Array part = source.read();
    *result = dest.readForUpdate();
    return window.assign(*result, part);
  };
}

/// The shape that gather makes of `whole`, and scatter takes apart: the leading
/// axes of `indices`, then those of one slice.
static Extents getGatheredShape(const Array &whole, const Array &indices,
                                ArrayRef<int64_t> axes, bool dropsUnitAxes) {
  Extents shape(indices.getShape().drop_back());
  for (auto [axis, extent] : llvm::enumerate(whole.getShape())) {
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      shape.push_back(extent);
    else if (!dropsUnitAxes)
      shape.push_back(1);
  }
  return shape;
}

/// Calls `visit` with each slice of `whole` that `indices` names, and with the
/// part of the dense `gathered` that stands for it.
static LogicalResult
forEachSlice(Operation *op, const Array &whole, const Array &indices,
             ArrayRef<int64_t> axes, const Array &gathered,
             function_ref<void(const Array &, const Array &)> visit) {
  Extents sizes(whole.getShape());
  Extents offsets(sizes.size(), 0);
  for (int64_t axis : axes)
    sizes[axis] = 1;
  Array part = gathered.reshape(sizes);
  auto width = static_cast<int64_t>(axes.size());
  for (int64_t i = 0; i < indices.getNumElements() / width; ++i) {
    for (auto [axis, index] :
         llvm::zip_equal(axes, loadIndices(indices, i * width, width))) {
      if (index < 0 || index >= whole.getShape()[axis])
        return fail(op) << "the index " << index << " on axis " << axis
                        << " is out of bounds for the shape "
                        << formatExtents(whole.getShape());
      offsets[axis] = index;
    }
    visit(whole.slice(offsets, sizes),
          part.view(i * part.getNumElements(), sizes, part.getStrides()));
  }
  return success();
}

static Step decode(Decoder &decoder, tensor::GatherOp op) {
  auto gather = [op, source = decoder.getArray(op.getSource()),
                 indices = decoder.getArray(op.getIndices()),
                 axes = op.getGatherDims(),
                 rank = op.getType().getShape().size()]() -> FailureOr<Array> {
    bool drops = rank != indices->getRank() - 1 + source->getRank();
    FailureOr<Array> result =
        allocate(op, source->getElementType(),
                 getGatheredShape(*source, *indices, axes, drops));
    auto copy = [](const Array &from, const Array &to) { to.copyFrom(from); };
    if (failed(result) ||
        failed(forEachSlice(op, *source, *indices, axes, *result, copy)))
      return failure();
    return result;
  };
  return produce(decoder, op, gather);
}

static Step decode(Decoder &decoder, tensor::ScatterOp op) {
  return [op, axes = op.getScatterDims(),
          source = decoder.getUse(op.getSourceMutable()),
          dest = decoder.getUse(op.getDestMutable()),
          points = decoder.getUse(op.getIndicesMutable()),
          result = decoder.getArray(op)] {
    Array parts = source.read();
    *result = dest.readForUpdate();
    Array indices = points.read();
    bool drops = parts.getRank() != indices.getRank() - 1 + result->getRank();
    if (failed(checkSameShape(op, parts.getShape(),
                              getGatheredShape(*result, indices, axes, drops))))
      return failure();
    auto copy = [](const Array &to, const Array &from) { to.copyFrom(from); };
    return forEachSlice(op, *result, indices, axes, parts, copy);
  };
}

Step decodeTensor(Decoder &decoder, Operation *op) {
  if (isa<tensor::ExtractOp, memref::LoadOp>(op))
    return decodeLoad(decoder, op);
  if (isa<tensor::DimOp, memref::DimOp>(op))
    return decodeDim(decoder, op);
  if (isa<tensor::RankOp, memref::RankOp>(op))
    return decodeRank(decoder, op);
  if (isa<tensor::CastOp, tensor::BitcastOp, memref::CastOp,
          memref::MemorySpaceCastOp, memref::AssumeAlignmentOp,
          UnrealizedConversionCastOp>(op) &&
      op->getNumOperands() == 1 && op->getNumResults() == 1)
    return decodeCast(decoder, op);
  return TypeSwitch<Operation *, Step>(op)
      .Case<tensor::ExpandShapeOp, memref::ExpandShapeOp>(
          [&](auto known) { return decodeExpand(decoder, known); })
      .Case<tensor::CollapseShapeOp, memref::CollapseShapeOp>(
          [&](auto known) { return decodeCollapse(decoder, known); })
      .Case<tensor::InsertOp, tensor::ReshapeOp, tensor::EmptyOp,
            tensor::SplatOp, tensor::FromElementsOp, tensor::GenerateOp,
            tensor::PadOp, tensor::ConcatOp, tensor::ExtractSliceOp,
            tensor::InsertSliceOp, tensor::GatherOp, tensor::ScatterOp>(
          [&](auto known) { return decode(decoder, known); })
      .Default(Step());
}

} // namespace raddle::reference
