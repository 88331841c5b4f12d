//===- FewRowProduct.cpp - Products that memory limits --------------------===//

#include "pipeline/Analysis/FewRowProduct.h"

#include "pipeline/Analysis/Estimates.h"

using namespace mlir;
using namespace raddle;

/// Less would leave most lanes of a warp idle.
static constexpr int64_t kMinColumns = 8, kMinDepth = 32;
/// Fewer weights are not worth a kernel that a call may never launch.
static constexpr double kMinWeightsOnChance = 1 << 16;

namespace {
/// How many iterations some loops have between them.
struct Count {
  Count(ArrayRef<int64_t> ranges, ArrayRef<unsigned> loops) {
    for (unsigned loop : loops) {
      bool isKnown = ShapedType::isStatic(ranges[loop]);
      isStatic &= isKnown;
      least *= isKnown ? ranges[loop] : 1;
      likely *= isKnown ? ranges[loop] : kDynamicExtent;
    }
  }

  bool isStatic = true;
  double least = 1, likely = 1;
};
} // namespace

std::optional<FewRowProduct> FewRowProduct::match(linalg::GenericOp op) {
  std::optional<Contraction> found = Contraction::matchAnySize(op);
  // A convolution reads each element of its image many times.
  if (!found || !llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) {
        return map.isProjectedPermutation(/*allowZeroInResults=*/true);
      }))
    return std::nullopt;

  FewRowProduct product{*found,
                        {found->lhs, found->lhsFactor, found->m},
                        {found->rhs, found->rhsFactor, found->n},
                        std::nullopt};
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  Count rows(ranges, found->m), columns(ranges, found->n), k(ranges, found->k);
  if (columns.likely <= kMaxRows ? columns.likely < rows.likely
                                 : rows.least > kMaxRows) {
    std::swap(product.activations, product.weights);
    std::swap(rows, columns);
  }
  if (rows.least < 1 || rows.least > kMaxRows || columns.likely < kMinColumns ||
      k.likely < kMinDepth)
    return std::nullopt;
  auto areFew = op->getParentOp()->getAttrOfType<BoolAttr>(kFewRowsAttrName);
  if (areFew && !areFew.getValue())
    return std::nullopt;
  if (rows.isStatic || areFew)
    product.rows = rows.isStatic ? rows.least : kMaxRows;
  else if (Count(ranges, found->batch).least * columns.likely * k.likely <
           kMinWeightsOnChance)
    return std::nullopt;
  return product;
}
