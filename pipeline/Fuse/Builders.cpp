//===- Builders.cpp - IR that several passes of Fuse build ----------------===//

#include "pipeline/Fuse/Builders.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

Value raddle::createAffineExpr(OpBuilder &builder, Location loc,
                               AffineExpr expr, ValueRange dims) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return arith::ConstantIndexOp::create(builder, loc, constant.getValue());

  auto binary = cast<AffineBinaryOpExpr>(expr);
  Value lhs = createAffineExpr(builder, loc, binary.getLHS(), dims);
  Value rhs = createAffineExpr(builder, loc, binary.getRHS(), dims);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return arith::AddIOp::create(builder, loc, lhs, rhs);
  case AffineExprKind::Mul:
    return arith::MulIOp::create(builder, loc, lhs, rhs);
  case AffineExprKind::CeilDiv:
    return arith::CeilDivSIOp::create(builder, loc, lhs, rhs);
  default:
    Value quotient = arith::FloorDivSIOp::create(builder, loc, lhs, rhs);
    if (expr.getKind() == AffineExprKind::FloorDiv)
      return quotient;
    return arith::SubIOp::create(
        builder, loc, lhs, arith::MulIOp::create(builder, loc, quotient, rhs));
  }
}

Value raddle::createEmpty(OpBuilder &builder, Location loc,
                          RankedTensorType type,
                          ArrayRef<OpFoldResult> extents) {
  SmallVector<Value> dynamic;
  for (auto [size, extent] : llvm::zip_equal(type.getShape(), extents))
    if (ShapedType::isDynamic(size))
      dynamic.push_back(getValueOrCreateConstantIndexOp(builder, loc, extent));
  return tensor::EmptyOp::create(builder, loc, type, dynamic);
}

Value raddle::createGenerate(OpBuilder &builder, Location loc,
                             RankedTensorType type,
                             ArrayRef<OpFoldResult> extents,
                             function_ref<Value(ValueRange)> element) {
  auto op = linalg::GenericOp::create(
      builder, loc, type, ValueRange(),
      createEmpty(builder, loc, type, extents),
      builder.getMultiDimIdentityMap(type.getRank()),
      SmallVector(type.getRank(), utils::IteratorType::parallel));
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&op.getRegion(), {}, type.getElementType(), loc);
  SmallVector<Value> indices;
  for (int64_t axis : llvm::seq(type.getRank()))
    indices.push_back(linalg::IndexOp::create(builder, loc, axis));
  linalg::YieldOp::create(builder, loc, element(indices));
  return op.getResult(0);
}
