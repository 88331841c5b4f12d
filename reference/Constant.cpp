//===- Constant.cpp - Constants and poison --------------------------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>

using namespace mlir;

namespace raddle::reference {

static Bits getBits(const APInt &value) { return value.getZExtValue(); }

static Bits getBits(const APFloat &value) {
  return getBits(value.bitcastToAPInt());
}

Bits getBits(Attribute scalar) {
  if (auto integer = dyn_cast<IntegerAttr>(scalar))
    return getBits(integer.getValue());
  return getBits(cast<FloatAttr>(scalar).getValue());
}

static LogicalResult decodeResource(Operation *op,
                                    DenseResourceElementsAttr resource,
                                    const Array &array) {
  StringRef name = resource.getRawHandle().getKey();
  const AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  if (!blob)
    return fail(op) << "the file holds no data for the resource '" << name
                    << "'";
  if (blob->getData().size() != array.getBytes().size())
    return fail(op) << "the resource '" << name << "' has "
                    << blob->getData().size() << " bytes, but its type needs "
                    << array.getBytes().size();
  llvm::copy(blob->getData(), array.getBytes().begin());
  if (Type type = array.getElementType();
      getWidth(type) != 8 * getElementBytes(type)) {
    for (int64_t i = 0, count = array.getNumElements(); i < count; ++i)
      array.store(i, IntFormat(type).wrap(array.load(i)));
  }
  return success();
}

FailureOr<Array> decodeElements(Operation *op, ElementsAttr elements) {
  FailureOr<Array> array = allocate(op, elements.getElementType(),
                                    elements.getShapedType().getShape());
  if (failed(array))
    return failure();
  auto storeAll = [&](auto values) {
    int64_t offset = 0;
    for (const auto &value : values)
      array->store(offset++, getBits(value));
  };
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(elements)) {
    if (failed(decodeResource(op, resource, *array)))
      return failure();
  } else if (auto splat = dyn_cast<SplatElementsAttr>(elements)) {
    array->fill(getBits(splat.getSplatValue<Attribute>()));
  } else if (isa<FloatType>(elements.getElementType())) {
    storeAll(elements.getValues<APFloat>());
  } else {
    storeAll(elements.getValues<APInt>());
  }
  return array;
}

/// Poison may be anything: a scalar is 0, and a dynamic extent is 0.
static Step decodePoison(Decoder &decoder, ub::PoisonOp op) {
  auto type = dyn_cast<ShapedType>(op.getType());
  if (!type)
    return doNothing;
  Extents shape;
  if (type.hasRank()) {
    for (int64_t extent : type.getShape())
      shape.push_back(ShapedType::isDynamic(extent) ? 0 : extent);
  }
  return produce(decoder, op,
                 [=] { return allocate(op, type.getElementType(), shape); });
}

Step decodeConstant(Decoder &decoder, Operation *op) {
  if (auto poison = dyn_cast<ub::PoisonOp>(op))
    return decodePoison(decoder, poison);
  if (!isa<arith::ConstantOp, index::ConstantOp, index::BoolConstantOp,
           index::SizeOfOp>(op))
    return nullptr;

  Attribute value = op->getAttr("value");
  if (auto elements = dyn_cast_if_present<ElementsAttr>(value))
    return produce(decoder, op,
                   [op, elements, array = FailureOr<Array>()]() mutable {
                     if (failed(array))
                       array = decodeElements(op, elements);
                     return array;
                   });
  std::fill_n(decoder.getBits(op->getResult(0)), decoder.getMaxLanes(),
              isa<index::SizeOfOp>(op) ? 64 : getBits(value));
  return doNothing;
}

} // namespace raddle::reference
