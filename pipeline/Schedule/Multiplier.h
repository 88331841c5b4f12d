//===- Multiplier.h - Multiplies tiles in shared memory ---------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_MULTIPLIER_H
#define RADDLE_PIPELINE_SCHEDULE_MULTIPLIER_H

#include "pipeline/Schedule/OperandTile.h"

#include <memory>

namespace raddle {

/// The parameters of a contraction's schedule.
struct ProductTile {
  int64_t m, n, k;
  int64_t threads;
  /// How many tiles of each operand are in shared memory or on their way.
  int64_t stages;
};

/// The inner loop of a contraction: which thread has which sums, and how it
/// adds the product of two tiles to them.
class Multiplier {
public:
  virtual ~Multiplier() = default;

  virtual mlir::Type getSumType() const = 0;
  /// Whether both tiles must have their lines along k.
  virtual bool needsAlongK() const { return false; }
  /// The tiles that it can do, the most efficient first.
  virtual llvm::SmallVector<ProductTile> getTiles() const = 0;

  /// What one thread of a block works with.
  struct Seat {
    const ProductTile &tile;
    const OperandTile &lhs, &rhs;
    LinearForm thread;
  };

  /// Returns the row and the column in the tile of each of the thread's sums.
  virtual llvm::SmallVector<std::array<LinearForm, 2>, 0>
  getPlaces(const Seat &seat) = 0;

  /// Returns `sums` plus the product of the tiles in `stage`.
  virtual llvm::SmallVector<mlir::Value> multiply(const Seat &seat,
                                                  const LinearForm &stage,
                                                  mlir::ValueRange sums) = 0;
};

/// For `mma.sync`. Returns null unless the operands are f16, bf16 or i8.
std::unique_ptr<Multiplier>
createTensorCoreMultiplier(ElementEmitter &emitter,
                           const Contraction &contraction);

/// For fused multiply-adds of any type.
std::unique_ptr<Multiplier>
createScalarMultiplier(ElementEmitter &emitter, const Contraction &contraction);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_MULTIPLIER_H
