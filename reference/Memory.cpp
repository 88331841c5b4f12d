//===- Memory.cpp - Memrefs and the bufferization dialect -----------------===//
//
// A tensor and a memref never share memory here: crossing from one to the
// other copies, which is one of the behaviours that the dialect allows.
//
//===----------------------------------------------------------------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace raddle::reference {

static Step decodeClone(Decoder &decoder, Operation *op, Value source) {
  return produce(decoder, op,
                 [array = decoder.getArray(source)] { return array->clone(); });
}

static Step decodeCopy(Decoder &decoder, Operation *op) {
  return [op, from = decoder.getArray(op->getOperand(0)),
          to = decoder.getArray(op->getOperand(1))] {
    if (failed(checkSameShape(op, from->getShape(), to->getShape())))
      return failure();
    to->copyFrom(from->clone());
    return success();
  };
}

/// The step that replaces an element by `combine(element, value)`, and gives
/// the old one as the result, if `op` has one.
template <typename UpdateOp>
static Step decodeUpdate(Decoder &decoder, UpdateOp op,
                         arith::AtomicRMWKind kind) {
  return [op, value = decoder.getBits(op.getValue()),
          memory = decoder.getArray(op.getMemref()),
          point = decoder.getIndices(op.getIndices()),
          combine = decodeCombiner(decoder, kind, op.getValue()),
          results = decoder.getSlots(op->getResults())] {
    FailureOr<int64_t> offset = locate(op, *memory, point.read());
    if (failed(offset))
      return failure();
    Bits old = memory->load(*offset);
    memory->store(*offset, combine(old, *value));
    for (const Slot &result : results)
      *result.bits = old;
    return success();
  };
}

static Step decode(Decoder &decoder, memref::StoreOp op) {
  return decodeUpdate(decoder, op, arith::AtomicRMWKind::assign);
}

static Step decode(Decoder &decoder, memref::AtomicRMWOp op) {
  return decodeUpdate(decoder, op, op.getKind());
}

static Step decode(Decoder &decoder, memref::GenericAtomicRMWOp op) {
  Value element = op.getCurrentValue();
  return [op, memory = decoder.getArray(op.getMemref()),
          point = decoder.getIndices(op.getIndices()),
          current = decoder.getBits(element),
          body = decoder.decodeRegion(op.getAtomicBody(), element),
          result = decoder.getBits(op)] {
    FailureOr<int64_t> offset = locate(op, *memory, point.read());
    if (failed(offset))
      return failure();
    *result = *current = memory->load(*offset);
    if (failed(body()))
      return failure();
    memory->store(*offset, *current);
    return success();
  };
}

static Step decode(Decoder &decoder, memref::SubViewOp op) {
  return produce(decoder, op,
                 [window = Window(decoder, op, op.getType()),
                  source = decoder.getArray(op.getSource())] {
                   return window.select(*source);
                 });
}

static Step decode(Decoder &decoder, memref::TransposeOp op) {
  return produce(
      decoder, op,
      [map = op.getPermutation(), source = decoder.getArray(op.getIn())] {
        return source->view(0, applyPermutationMap(map, source->getShape()),
                            applyPermutationMap(map, source->getStrides()));
      });
}

static Step decode(Decoder &decoder, memref::GetGlobalOp op) {
  auto global = decoder.lookUp<memref::GlobalOp>(op, op.getNameAttr());
  auto elements =
      dyn_cast_if_present<ElementsAttr>(global.getInitialValueAttr());
  return produce(decoder, op,
                 [op, elements, type = op.getType(),
                  memory = decoder.getGlobal(global)]() -> FailureOr<Array> {
                   if (memory->getElementType())
                     return *memory;
                   FailureOr<Array> initial =
                       elements ? decodeElements(op, elements)
                                : allocate(op, type.getElementType(),
                                           type.getShape());
                   if (succeeded(initial))
                     *memory = *initial;
                   return initial;
                 });
}

static Step decode(Decoder &decoder, bufferization::AllocTensorOp op) {
  if (op.getCopy())
    return decodeClone(decoder, op, op.getCopy());
  return decodeAllocation(decoder, op, op.getDynamicSizes());
}

static Step decode(Decoder &decoder,
                   bufferization::MaterializeInDestinationOp op) {
  if (!op.getResult())
    return decodeCopy(decoder, op);
  return produce(
      decoder, op,
      [op, source = decoder.getArray(op.getSource()),
       dest = decoder.getArray(op.getDest())]() -> FailureOr<Array> {
        if (failed(checkSameShape(op, source->getShape(), dest->getShape())))
          return failure();
        return *source;
      });
}

Step decodeMemory(Decoder &decoder, Operation *op) {
  if (isa<memref::DeallocOp, memref::PrefetchOp,
          bufferization::DeallocTensorOp>(op))
    return doNothing;
  if (isa<memref::CopyOp>(op))
    return decodeCopy(decoder, op);
  if (isa<bufferization::ToTensorOp, bufferization::ToBufferOp,
          bufferization::CloneOp>(op))
    return decodeClone(decoder, op, op->getOperand(0));
  return TypeSwitch<Operation *, Step>(op)
      .Case<memref::AllocOp, memref::AllocaOp>([&](auto known) {
        return decodeAllocation(decoder, op, known.getDynamicSizes());
      })
      .Case<memref::StoreOp, memref::AtomicRMWOp, memref::GenericAtomicRMWOp,
            memref::SubViewOp, memref::TransposeOp, memref::GetGlobalOp,
            bufferization::AllocTensorOp,
            bufferization::MaterializeInDestinationOp>(
          [&](auto known) { return decode(decoder, known); })
      .Default(Step());
}

} // namespace raddle::reference
