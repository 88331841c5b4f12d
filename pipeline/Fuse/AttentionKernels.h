//===- AttentionKernels.h - The ops of an attention's kernel ----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_FUSE_ATTENTIONKERNELS_H
#define RADDLE_PIPELINE_FUSE_ATTENTIONKERNELS_H

#include "pipeline/Fuse/Kernel.h"

namespace raddle {

/// Plans a kernel for each attention directly in `block` whose scores nothing
/// else needs. Each is listed under all its roots, and runs in the place of its
/// last op.
llvm::DenseMap<mlir::Value, Kernel> planAttention(mlir::Block &block);

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_ATTENTIONKERNELS_H
