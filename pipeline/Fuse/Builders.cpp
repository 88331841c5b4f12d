//===- Builders.cpp - IR that several passes of Fuse build ----------------===//

#include "pipeline/Fuse/Builders.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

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
