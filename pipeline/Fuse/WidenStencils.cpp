//===- WidenStencils.cpp - Compute whole tensors in place of windows ------===//
//
// Needs:  checks that are explicit.
// Method: `u[1:-1] = f(u[:-2], u[2:])` cannot be computed in place. It becomes
//
//           0 < i < n - 1 ? pad(f(u[:-2], u[2:]))[i] : u[i]
//
//         which is one kernel, and touches the border once more.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Fuse/Builders.h"
#include "pipeline/Fuse/Extents.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Fuse/TensorOps.h"

namespace raddle {
#define GEN_PASS_DEF_WIDENSTENCILSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// What an extent that is not known is taken to be, at least.
static constexpr int64_t kLikelyExtent = 128;

/// Returns true if `value` is computed, element by element, from some window of
/// the destination other than the one that is written.
static bool readsOtherWindow(tensor::InsertSliceOp insertion, Value value,
                             int &budget) {
  if (auto window = value.getDefiningOp<tensor::ExtractSliceOp>())
    return window.getSource() == insertion.getDest() &&
           window.getMixedOffsets() != insertion.getMixedOffsets();
  auto generic = value.getDefiningOp<linalg::GenericOp>();
  return generic && generic->getBlock() == insertion->getBlock() &&
         generic.getNumReductionLoops() == 0 && budget-- > 0 &&
         llvm::any_of(generic->getOpOperands(), [&](OpOperand &operand) {
           return !isUnread(operand) &&
                  readsOtherWindow(insertion, operand.get(), budget);
         });
}

static void widen(tensor::InsertSliceOp insertion, const Extents &extents) {
  int budget = 32;
  if (!insertion.hasUnitStride() || insertion.getDroppedDims().any() ||
      insertion->getParentOfType<scf::ForallOp>() ||
      !readsOtherWindow(insertion, insertion.getSource(), budget))
    return;

  OpBuilder builder(insertion);
  Location loc = insertion.getLoc();
  Shape whole = extents.get(insertion.getDest());
  SmallVector<OpFoldResult> low = insertion.getMixedOffsets(), high, sizes;
  double covered = 1;
  for (auto [extent, offset, size] :
       llvm::zip_equal(whole, low, insertion.getMixedSizes())) {
    std::optional<int64_t> border = (extent - extents.read(size)).asConstant();
    std::optional<int64_t> before = getConstantIntValue(offset);
    if (!border || !before || *before < 0 || *before > *border)
      return;
    double length = extent.asConstant().value_or(kLikelyExtent);
    covered *= std::max(0.0, 1 - *border / std::max(length, 1.0));
    high.push_back(builder.getIndexAttr(*border - *before));
    sizes.push_back(extent.materialize(builder, loc, builder.getIndexType()));
  }
  if (covered <= 0.5)
    return;

  RankedTensorType type = insertion.getType();
  Value zero = arith::ConstantOp::create(
      builder, loc, builder.getZeroAttr(type.getElementType()));
  Value padded = tensor::PadOp::create(builder, loc, /*resultType=*/nullptr,
                                       insertion.getSource(), low, high, zero);
  Value widened = createGenerate(builder, loc, type, sizes, [&](ValueRange at) {
    Value isInside = arith::ConstantIntOp::create(builder, loc, 1, 1);
    for (auto [i, offset, size] :
         llvm::zip_equal(at, low, insertion.getMixedSizes())) {
      Value inWindow = arith::SubIOp::create(
          builder, loc, i,
          getValueOrCreateConstantIndexOp(builder, loc, offset));
      isInside = arith::AndIOp::create(
          builder, loc, isInside,
          arith::CmpIOp::create(
              builder, loc, arith::CmpIPredicate::ult, inWindow,
              getValueOrCreateConstantIndexOp(builder, loc, size)));
    }
    Value inside = tensor::ExtractOp::create(builder, loc, padded, at);
    return arith::SelectOp::create(
        builder, loc, isInside, inside,
        tensor::ExtractOp::create(builder, loc, insertion.getDest(), at));
  });
  insertion.replaceAllUsesWith(widened);
  insertion.erase();
}

namespace {
struct WidenStencils : raddle::impl::WidenStencilsPassBase<WidenStencils> {
  void runOnOperation() override {
    SmallVector<tensor::InsertSliceOp> insertions;
    getOperation().walk(
        [&](tensor::InsertSliceOp op) { insertions.push_back(op); });
    if (insertions.empty())
      return;
    // Backwards, so that no insertion meets a tensor that this pass has made.
    Extents extents(getOperation());
    for (tensor::InsertSliceOp insertion : llvm::reverse(insertions))
      widen(insertion, extents);
  }
};
} // namespace
