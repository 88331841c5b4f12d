//===- ForallNests.h - Reshaping nests of foralls on buffers ----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_FORALLNESTS_H
#define RADDLE_PIPELINE_SCHEDULE_FORALLNESTS_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace raddle {

/// The axes that a linear mapping can name.
inline constexpr size_t kMaxMappedAxes = 10;

/// Turns a forall whose axes name several levels into a nest, one to a level.
void separateLevels(mlir::scf::ForallOp forall);

/// Merges `forall` with the foralls that end its body, for as long as they are
/// of its kind and span a rectangle with it. Returns what stands in its place.
mlir::scf::ForallOp mergeWithChildren(mlir::scf::ForallOp forall);

/// Replaces `forall` by an scf.for for each axis.
void turnIntoLoops(mlir::scf::ForallOp forall);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_FORALLNESTS_H
