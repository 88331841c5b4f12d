//===- Rewrites.h - The steps of raddle-simplify ----------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SIMPLIFY_REWRITES_H
#define RADDLE_PIPELINE_SIMPLIFY_REWRITES_H

#include "mlir/IR/PatternMatch.h"

namespace raddle {

/// Replaces a branch or a loop whose course is known by the ops that run, which
/// take its place in the block. Returns true if `op` is gone.
bool resolveControlFlow(mlir::RewriterBase &rewriter, mlir::Operation *op);

/// Makes the users of what an `scf` op only passes through, or gives twice, use
/// the original. The op itself stays. Returns true if a use changed.
bool bypassControlFlow(mlir::RewriterBase &rewriter, mlir::Operation *op);

/// Erases the operands by which an `scf` branch or loop feeds those of its
/// results and arguments that are dropped. The caller erases these themselves.
void cutEdges(mlir::Operation *op,
              llvm::function_ref<bool(mlir::Value)> isDropped);

/// Erases the ops, `scf` results and loop-carried values inside `root` that no
/// effect depends on. Returns true if there were any.
bool eraseDeadCode(mlir::Operation *root);

} // namespace raddle

#endif // RADDLE_PIPELINE_SIMPLIFY_REWRITES_H
