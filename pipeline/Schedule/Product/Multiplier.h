//===- Multiplier.h - Multiplies tiles in shared memory ---------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PRODUCT_MULTIPLIER_H
#define RADDLE_PIPELINE_SCHEDULE_PRODUCT_MULTIPLIER_H

#include "pipeline/Schedule/Product/Product.h"

namespace raddle {

/// The inner loop of a block's product: which thread has which sums, and how it
/// adds the product of two tiles to them.
class Multiplier {
public:
  virtual ~Multiplier() = default;

  virtual llvm::SmallVector<ProductTile> getTiles() const = 0;

  /// Returns the row and the column in the tile of each of a thread's sums.
  virtual llvm::SmallVector<std::array<LinearForm, 2>, 0>
  getPlaces(const LinearForm &thread) = 0;

  /// Returns `sums` plus the product of the tiles in `stage`.
  virtual llvm::SmallVector<mlir::Value> multiply(const LinearForm &thread,
                                                  const LinearForm &stage,
                                                  mlir::ValueRange sums) = 0;
};

/// For `mma.sync`.
std::unique_ptr<Multiplier> createTensorCoreMultiplier(Product &product);

/// For fused multiply-adds of any type.
std::unique_ptr<Multiplier> createScalarMultiplier(Product &product);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PRODUCT_MULTIPLIER_H
