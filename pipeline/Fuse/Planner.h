//===- Planner.h - Divides a block's tensor ops among kernels ---*- C++ -*-===//

#ifndef RADDLE_PIPELINE_FUSE_PLANNER_H
#define RADDLE_PIPELINE_FUSE_PLANNER_H

#include "pipeline/Fuse/Kernel.h"

namespace raddle {

struct PlacedKernel {
  Kernel kernel;
  /// The op in whose place the kernel runs.
  mlir::Operation *place;
  /// For each input that another kernel of the block stores: why the two are
  /// not one.
  llvm::SmallVector<llvm::StringRef> keptApart = {};
};

/// Plans kernels for the fusible ops directly in `block`, and changes nothing.
/// An op may be in several kernels; each result that is needed outside them is
/// a root of exactly one. The kernels of `attentions` are taken as they are.
llvm::SmallVector<PlacedKernel, 0>
planKernels(mlir::Block &block, const Extents &extents,
            const llvm::DenseMap<mlir::Value, Kernel> &attentions);

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_PLANNER_H
