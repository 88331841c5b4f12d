//===- FewRowsPlan.h - What is decided for a few-row product ----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSPLAN_H
#define RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSPLAN_H

#include "pipeline/Analysis/FewRowProduct.h"
#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Product/FewRowsLayout.h"

namespace raddle {

/// What the main loop and the kernels around it agree on.
class FewRowsPlan {
public:
  /// A fragment has 8 groups of 4 lanes, which differ along k.
  static constexpr int64_t kGroups = 8, kGroupLanes = 4;

  /// Some of the contraction's loops, taken as one axis.
  struct Axis {
    Axis(ElementEmitter &emitter, mlir::linalg::GenericOp op,
         llvm::ArrayRef<unsigned> loops);

    llvm::ArrayRef<unsigned> loops;
    Indices extents;
    LinearForm size;
    /// The loop in which neighbours differ, and its extent.
    unsigned fastest = 0;
    LinearForm run = 1;
  };

  /// Fails if another schedule is to be taken.
  static std::optional<FewRowsPlan> choose(ElementEmitter &emitter,
                                           const FewRowProduct &product);

  Point getPoint(const LinearForm &batch, const LinearForm &row,
                 const LinearForm &column, const LinearForm &k) const;

  /// Returns where a row of sums is in shared memory.
  LinearForm getRowStart(const LinearForm &row) const;

  /// Adds two sums.
  mlir::Value add(mlir::Value lhs, mlir::Value rhs) const;

  ElementEmitter &emitter;
  const FewRowProduct &product;
  Axis batches, rows, columns, depth;
  /// What the tensor cores multiply, or null.
  mlir::Type mmaType;
  mlir::Type sumType;
  FewRowsProblem problem;
  FewRowsLayout layout = {};
  /// How many neighbours a lane loads at once, and how many it finishes.
  int64_t columnWidth = 1, depthWidth = 1, outputWidth = 1;

private:
  FewRowsPlan(ElementEmitter &emitter, const FewRowProduct &product);

  FewRowsProblem getProblem() const;
  bool beatsReduction() const;
  void chooseWidths();
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSPLAN_H
