//===- Contraction.cpp - Recognizes matrix products -----------------------===//

#include "pipeline/Analysis/Contraction.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;

/// A side shorter than this would fill too little of any tile.
static constexpr int64_t kMinSide = 8;

/// Returns the operand whose element `factor` is, perhaps after casts.
static OpOperand *getSource(linalg::GenericOp op, Value factor) {
  while (isa_and_present<CastOpInterface>(factor.getDefiningOp()))
    factor = factor.getDefiningOp()->getOperand(0);
  auto element = dyn_cast<BlockArgument>(factor);
  if (!element || element.getOwner() != op.getBody())
    return nullptr;
  OpOperand *operand = op.getMatchingOpOperand(element);
  return op.isDpsInput(operand) && !op.isScalar(operand) ? operand : nullptr;
}

/// Returns the product that the payload adds to its accumulator.
static Operation *getProduct(linalg::GenericOp op) {
  Operation *sum = op.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  Value accumulator = op.getRegionOutputArgs().front();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(sum) ||
      !llvm::is_contained(sum->getOperands(), accumulator))
    return nullptr;
  Operation *product =
      sum->getOperand(sum->getOperand(0) == accumulator).getDefiningOp();
  return isa_and_present<arith::MulFOp, arith::MulIOp>(product) ? product
                                                                : nullptr;
}

std::optional<Contraction> Contraction::matchAnySize(linalg::GenericOp op) {
  if (op.getNumDpsInits() != 1 || op.getNumReductionLoops() == 0 ||
      !isMemoryEffectFree(op))
    return std::nullopt;
  Operation *product = getProduct(op);
  if (!product)
    return std::nullopt;

  Contraction result;
  result.op = op;
  result.lhsFactor = product->getOperand(0);
  result.rhsFactor = product->getOperand(1);
  result.lhs = getSource(op, result.lhsFactor);
  result.rhs = getSource(op, result.rhsFactor);
  auto fillsBytes = [](Value value) {
    Type type = getElementTypeOrSelf(value);
    return type.isIntOrFloat() && type.getIntOrFloatBitWidth() % 8 == 0;
  };
  if (!result.lhs || !result.rhs ||
      !llvm::all_of(
          ArrayRef{result.lhs->get(), result.rhs->get(), result.lhsFactor},
          fillsBytes))
    return std::nullopt;

  op.getReductionDims(result.k);
  SmallVector<unsigned> *lastGroup = nullptr;
  for (AffineExpr axis : op.getIndexingMapsArray().back().getResults()) {
    auto dim = dyn_cast<AffineDimExpr>(axis);
    if (!dim)
      continue;
    unsigned loop = dim.getPosition();
    bool inLhs = op.getMatchingIndexingMap(result.lhs).isFunctionOfDim(loop);
    bool inRhs = op.getMatchingIndexingMap(result.rhs).isFunctionOfDim(loop);
    lastGroup = !inRhs ? &result.m : !inLhs ? &result.n : &result.batch;
    lastGroup->push_back(loop);
  }
  if (lastGroup == &result.m) {
    std::swap(result.m, result.n);
    std::swap(result.lhs, result.rhs);
    std::swap(result.lhsFactor, result.rhsFactor);
  }
  return result;
}

std::optional<Contraction> Contraction::match(linalg::GenericOp op) {
  std::optional<Contraction> result = matchAnySize(op);
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  auto isLong = [&](ArrayRef<unsigned> loops) {
    int64_t size = 1;
    for (unsigned loop : loops)
      size *= ShapedType::isDynamic(ranges[loop]) ? kMinSide : ranges[loop];
    return size >= kMinSide;
  };
  if (!result || !isLong(result->m) || !isLong(result->n) || !isLong(result->k))
    return std::nullopt;
  return result;
}

//===----------------------------------------------------------------------===//
// The types of factors
//===----------------------------------------------------------------------===//

static Value stripExtensions(Value value) {
  while (isa_and_present<arith::ExtFOp, arith::ExtSIOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Both f16 and bf16 hold every value of a byte.
static bool isByteAsFloat(Value value) {
  Operation *cast = value.getDefiningOp();
  return isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(cast) &&
         (isa<arith::SIToFPOp>(cast) ? stripExtensions(cast->getOperand(0))
                                     : cast->getOperand(0))
             .getType()
             .isInteger(8);
}

Type Contraction::getTensorCoreType() const {
  Type product = lhsFactor.getType();
  if (product.getIntOrFloatBitWidth() > 32)
    return nullptr;
  Value left = stripExtensions(lhsFactor), right = stripExtensions(rhsFactor);
  Type type = (isByteAsFloat(left) ? right : left).getType();
  if ((type.isF16() || type.isBF16() || type.isInteger(8)) &&
      (right.getType() == type || isByteAsFloat(right)))
    return type;
  return product.isF32() && allowsTf32(op) ? product : nullptr;
}

bool Contraction::allowsTf32(linalg::GenericOp op) {
  for (Operation *scope = getProduct(op); scope; scope = scope->getParentOp())
    if (scope->hasAttr(kTf32AttrName))
      return true;
  return false;
}

bool Contraction::isElement(Value factor, Type type) {
  Value narrow = stripExtensions(factor);
  return isa<BlockArgument>(narrow) && narrow.getType() == type;
}

Value Contraction::castElement(OpBuilder &builder, Value element, Value factor,
                               Type type) {
  SmallVector<Operation *> casts;
  for (Value value = stripExtensions(factor);
       Operation *cast = value.getDefiningOp(); value = cast->getOperand(0))
    casts.push_back(cast);
  for (Operation *cast : llvm::reverse(casts)) {
    Operation *clone = builder.clone(*cast);
    clone->setOperand(0, element);
    element = clone->getResult(0);
  }
  return convertScalarToDtype(builder, factor.getLoc(), element, type,
                              /*isUnsignedCast=*/false);
}
