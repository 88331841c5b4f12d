//===- Product.h - A contraction, cut into tasks ----------------*- C++ -*-===//
//
// What the kernels of a contraction share. A task is one tile of the result, or
// a range of k for one. A kernel computes each task's sums, and hands them back
// to be finished: put through the rest of the fusion, and stored.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PRODUCT_PRODUCT_H
#define RADDLE_PIPELINE_SCHEDULE_PRODUCT_PRODUCT_H

#include "pipeline/Analysis/Contraction.h"
#include "pipeline/Schedule/Emit/Team.h"
#include "pipeline/Schedule/Tiles/OperandTile.h"

namespace raddle {

/// The parameters of a contraction's schedule.
struct ProductTile {
  int64_t m, n, k;
  /// The threads that share a tile.
  int64_t threads;
  /// How many tiles of each operand are in shared memory or on their way.
  int64_t stages;
  /// With `wgmma`: how many sets of `threads` take turns in a block. Else 0.
  int64_t turns = 0;
  /// How many blocks, one below another, share a tile of the right operand.
  int64_t cluster = 1;
  /// How many tasks share the range of k.
  int64_t splits = 1;
};

class Product {
public:
  Product(ElementEmitter &emitter, Team &team, const Contraction &contraction);

  /// Fixes the tile, and then runs `emitKernel`.
  void emit(const ProductTile &tile, llvm::function_ref<void()> emitKernel);

  struct Task {
    /// The tile's first element.
    LinearForm batch, row, column;
    LinearForm split, firstStep, steps;
  };
  /// A cluster takes one task.
  LinearForm countTasks();
  /// Returns the part of a task that the block of `rank` in its cluster has.
  /// That may lie below the result, unless `isClamped`.
  Task getTask(const LinearForm &number, const LinearForm &rank = 0,
               bool isClamped = false);
  /// Returns where the operands' tiles start at a task's `step`.
  std::array<OperandTile::Origin, 2> getOrigins(const Task &task,
                                                const LinearForm &step) const;

  /// Conditions for a row and a column of a task's tile to be in the result.
  mlir::Value hasRow(const Task &task, const LinearForm &row);
  mlir::Value hasColumn(const Task &task, const LinearForm &column);

  /// Takes the sums of adjacent elements of a task's tile, and stores what they
  /// lead to.
  void finish(const Task &task, const LinearForm &row, const LinearForm &column,
              mlir::ValueRange sums);
  /// The first half of that for whole sums: lets the emitter evaluate what
  /// follows the contraction, at the returned elements of its result.
  llvm::SmallVector<Point, 0> provide(Matrix::Position first,
                                      mlir::ValueRange sums);

  ElementEmitter &emitter;
  Team &team;
  const Contraction &contraction;
  /// What tensor cores multiply, or null if they cannot.
  mlir::Type coreType;
  mlir::Type sumType;
  OperandTile lhs, rhs;
  /// Its `side` is m, and its `k` is n.
  Matrix result;
  LinearForm batches, m, n, k;
  ProductTile tile = {};

private:
  OperandTile makeTile(bool isLhs);
  LinearForm countRows();
  void finishWhole(const Matrix::Position &first, mlir::ValueRange sums);
  Indices getPartials(const LinearForm &split, const Matrix::Position &first,
                      int64_t count);
  void mergeSplits();

  /// The sums of each split, if there are several.
  mlir::Value partials;
};

/// A way to compute a Product's sums.
class ProductKernel {
public:
  virtual ~ProductKernel() = default;

  /// Returns the tiles that it can do, with k not split.
  virtual llvm::SmallVector<ProductTile> getTiles() const = 0;
  /// Emits the kernel, for the product's tile.
  virtual void emit() = 0;
};

/// For any product: all threads of a block copy, and all multiply.
std::unique_ptr<ProductKernel> createBlockKernel(Product &product);

/// With `wgmma`. Returns null if the GPU or the operands do not allow that.
std::unique_ptr<ProductKernel> createWarpgroupKernel(Product &product);

/// Picks one of `tiles`, and how to split k, by a cost model or as tuned.
ProductTile chooseTile(const Product &product,
                       llvm::ArrayRef<ProductTile> tiles);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PRODUCT_PRODUCT_H
