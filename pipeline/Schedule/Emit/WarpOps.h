//===- WarpOps.h - What the lanes of a warp do together ---------*- C++ -*-===//
//
// All 32 lanes must reach these ops. A register is any value of 32 bits.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_EMIT_WARPOPS_H
#define RADDLE_PIPELINE_SCHEDULE_EMIT_WARPOPS_H

#include "mlir/IR/Builders.h"

namespace raddle {

/// Returns `value` as the lane whose number differs by the bits of `mask` has
/// it.
mlir::Value createExchange(mlir::OpBuilder &builder, mlir::Location loc,
                           mlir::Value value, int32_t mask);

/// One `mma.sync`: adds to 16 x 8 `sums`, four in a lane, their products over
/// 32 bytes of k. The factors have `type`, where f32 means TF32, and fill four
/// registers of `lhs` and two of `rhs`.
void createMma(mlir::OpBuilder &builder, mlir::Location loc, mlir::Type type,
               mlir::ValueRange lhs, mlir::ValueRange rhs,
               llvm::MutableArrayRef<mlir::Value> sums);

/// Transposes an 8 x 8 matrix of 16-bit elements. Lane l has a register of row
/// l / 4, with column 2 * (l % 4) and the next.
mlir::Value createMatrixTranspose(mlir::OpBuilder &builder, mlir::Location loc,
                                  mlir::Value matrix);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_EMIT_WARPOPS_H
