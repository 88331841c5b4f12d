//===- Passes.h - Grouping tensor work into kernels -------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_FUSE_PASSES_H
#define RADDLE_PIPELINE_FUSE_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Fuse/Passes.h.inc"

void buildFusePipeline(mlir::OpPassManager &pm);
void registerFusePasses();

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_PASSES_H
