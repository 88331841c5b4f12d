//===- Passes.h - Grouping tensor work into kernels -------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_FUSE_PASSES_H
#define RADDLE_PIPELINE_FUSE_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Fuse/Passes.h.inc"

/// On a fusion: for each input, why the fusion that makes it is a separate one,
/// or an empty string.
inline constexpr llvm::StringLiteral kKeptApartAttrName = "raddle.kept_apart";

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_PASSES_H
