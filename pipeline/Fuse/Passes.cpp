//===- Passes.cpp - Grouping tensor work into kernels ---------------------===//

#include "pipeline/Fuse/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

void raddle::registerFusePasses() { registerRaddleFusePasses(); }

void raddle::buildFusePipeline(OpPassManager &pm) {}
