//===- Raddle.cpp - The raddle dialect and its ops ------------------------===//

#include "dialects/Raddle.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;

#include "dialects/RaddleDialect.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/RaddleOps.cpp.inc"

void RaddleDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/RaddleOps.cpp.inc"
      >();
}

LogicalResult RaddleDialect::verifyOperationAttribute(Operation *op,
                                                      NamedAttribute attr) {
  if (attr.getName() != kTargetAttrName)
    return success();
  auto name = dyn_cast<StringAttr>(attr.getValue());
  if (name && GpuTarget::lookup(name))
    return success();
  return emitError(op->getLoc(), "unknown target ")
         << attr.getValue() << "; Raddle compiles for "
         << llvm::map_range(GpuTarget::all(), [](const GpuTarget &target) {
              return StringRef(target.name);
            });
}

//===----------------------------------------------------------------------===//
// GraphOp
//===----------------------------------------------------------------------===//

LogicalResult GraphOp::verifyRegions() {
  if (getBody()->getNumArguments() != 0)
    return emitOpError("expects a region with no arguments");
  if (getBody()->getTerminator()->getOperandTypes() != getResultTypes())
    return emitOpError("expects the yielded types to be its result types");
  return success();
}

//===----------------------------------------------------------------------===//
// ConditionalOp
//===----------------------------------------------------------------------===//

LogicalResult ConditionalOp::verify() {
  size_t most = getKind() == "while" ? 1 : getKind() == "if" ? 2 : SIZE_MAX;
  if (getBodies().empty() || getBodies().size() > most)
    return emitOpError("cannot have ") << getBodies().size() << " bodies";
  return success();
}

//===----------------------------------------------------------------------===//
// FusionOp
//===----------------------------------------------------------------------===//

static size_t countDynamicExtents(TypeRange types) {
  size_t count = 0;
  for (Type type : types)
    count += cast<ShapedType>(type).getNumDynamicDims();
  return count;
}

/// Returns true if `inside` are tensors with the shapes and the element types
/// of `outside`.
static bool areTensorsOf(TypeRange inside, TypeRange outside) {
  return llvm::equal(inside, outside, [](Type inner, Type outer) {
    auto tensor = dyn_cast<RankedTensorType>(inner);
    return tensor && tensor.getShape() == cast<ShapedType>(outer).getShape() &&
           tensor.getElementType() == getElementTypeOrSelf(outer);
  });
}

OperandRange FusionOp::getYielded() {
  return getBody()->getTerminator()->getOperands();
}

SmallVector<OpFoldResult> FusionOp::getMixedExtents(OpOperand &operand) {
  auto type = cast<ShapedType>(operand.get().getType());
  size_t first = countDynamicExtents(
      ValueRange(getOperands().take_front(operand.getOperandNumber())));
  return getMixedValues(type.getShape(),
                        getExtents().slice(first, type.getNumDynamicDims()),
                        getContext());
}

bool FusionOp::mayOverwrite(OpOperand &input, OpOperand &output) {
  ArrayAttr pairs = getMayOverwriteAttr();
  int64_t outputIndex = output.getOperandNumber() - getInputs().size();
  return pairs && llvm::is_contained(
                      pairs, Builder(getContext())
                                 .getI64ArrayAttr(
                                     {input.getOperandNumber(), outputIndex}));
}

void FusionOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &input : getInputsMutable())
    if (isa<MemRefType>(input.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &input);
  for (OpOperand &output : getOutputsMutable())
    if (isa<MemRefType>(output.get().getType()))
      effects.emplace_back(MemoryEffects::Write::get(), &output);
}

LogicalResult FusionOp::verifyRegions() {
  if (!areTensorsOf(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("expects a tensor argument like each input");
  if (!areTensorsOf(getYielded().getTypes(), getOutputs().getTypes()))
    return emitOpError("expects to yield a tensor like each output");
  if (getExtents().size() != countDynamicExtents(getInputs().getTypes()) +
                                 countDynamicExtents(getOutputs().getTypes()))
    return emitOpError("expects an extent for each dynamic dimension");

  if (ArrayAttr pairs = getMayOverwriteAttr()) {
    for (Attribute attr : pairs) {
      auto pair = extractFromIntegerArrayAttr<uint64_t>(attr);
      if (pair.size() != 2 || pair[0] >= getInputs().size() ||
          pair[1] >= getOutputs().size())
        return emitOpError("expects ") << attr << " to be [input, output]";
    }
  }
  return success();
}

//===----------------------------------------------------------------------===//
// TensorMapOp
//===----------------------------------------------------------------------===//

void TensorMapOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getWrites())
    effects.emplace_back(MemoryEffects::Write::get(), &getBufferMutable());
  else
    effects.emplace_back(MemoryEffects::Read::get(), &getBufferMutable());
}
