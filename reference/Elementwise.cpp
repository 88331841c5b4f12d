//===- Elementwise.cpp - Scalar ops, on scalars and on tensors ------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <memory>

using namespace mlir;

namespace raddle::reference {

static Step decodeScalarOp(const Wiring &wiring) {
  Step step = decodeIntegerOp(wiring);
  return step ? step : decodeFloatOp(wiring);
}

/// Wires `op` to slots of its own.
static Wiring wireApart(Decoder &decoder, Operation *op, size_t maxLanes,
                        const size_t *lanes) {
  Wiring wiring{op, {}, {}, lanes};
  for (unsigned i = 0; i < op->getNumOperands(); ++i)
    wiring.in.push_back(decoder.allocateBits(maxLanes));
  for (unsigned i = 0; i < op->getNumResults(); ++i)
    wiring.out.push_back(decoder.allocateBits(maxLanes));
  return wiring;
}

static Step decodeOnTensors(Decoder &decoder, Operation *op) {
  auto lanes = std::make_shared<size_t>();
  Wiring wiring = wireApart(decoder, op, kMaxLanes, lanes.get());
  Step compute = decodeScalarOp(wiring);
  if (!compute)
    return nullptr;
  return [=, operands = decoder.getSlots(op->getOperands()),
          results = decoder.getSlots(op->getResults())]() -> LogicalResult {
    const Array &first = *operands.front().array;
    for (const Slot &operand : operands) {
      if (failed(
              checkSameShape(op, first.getShape(), operand.array->getShape())))
        return failure();
    }
    for (auto [result, type] : llvm::zip_equal(results, op->getResultTypes())) {
      FailureOr<Array> array =
          allocate(op, getElementTypeOrSelf(type), first.getShape());
      if (failed(array))
        return failure();
      *result.array = *array;
    }
    int64_t count = first.getNumElements();
    for (int64_t start = 0; start < count; start += kMaxLanes) {
      *lanes = std::min<size_t>(kMaxLanes, count - start);
      for (auto [operand, bits] : llvm::zip_equal(operands, wiring.in))
        operand.array->load(start, 1, *lanes, bits);
      if (failed(compute()))
        return failure();
      for (auto [result, bits] : llvm::zip_equal(results, wiring.out))
        result.array->store(start, 1, *lanes, bits);
    }
    return success();
  };
}

Step decodeElementwise(Decoder &decoder, Operation *op) {
  if (!isa_and_present<arith::ArithDialect, math::MathDialect,
                       index::IndexDialect>(op->getDialect()) ||
      op->getNumOperands() == 0)
    return nullptr;
  Type first = op->getOperand(0).getType();
  if (isa<TensorType>(first))
    return decodeOnTensors(decoder, op);
  if (isa<ShapedType>(first))
    return nullptr;
  if (isa<arith::SelectOp>(op) && !isElementType(op->getResult(0).getType()))
    return [operands = decoder.getUses(op->getOperands()),
            result = decoder.getSlot(op->getResult(0))] {
      transfer(operands[*operands[0].bits ? 1 : 2], result);
      return success();
    };

  Wiring wiring{op, {}, {}, decoder.getLanes()};
  for (Value operand : op->getOperands())
    wiring.in.push_back(decoder.getBits(operand));
  for (Value result : op->getResults())
    wiring.out.push_back(decoder.getBits(result));
  return decodeScalarOp(wiring);
}

std::function<Bits(Bits, Bits)>
decodeCombiner(Decoder &decoder, arith::AtomicRMWKind kind, Value operand) {
  if (kind == arith::AtomicRMWKind::assign)
    return [](Bits, Bits b) { return b; };
  // The op is only there to be decoded, and none of its kind can fail.
  OpBuilder builder(operand.getContext());
  OwningOpRef<Operation *> op =
      arith::getReductionOp(kind, builder, operand.getLoc(), operand, operand)
          .getDefiningOp();
  Wiring wiring = wireApart(decoder, *op, 1, decoder.getLanes());
  return [wiring, step = decodeScalarOp(wiring)](Bits a, Bits b) {
    *wiring.in[0] = a;
    *wiring.in[1] = b;
    (void)step();
    return *wiring.out[0];
  };
}

} // namespace raddle::reference
