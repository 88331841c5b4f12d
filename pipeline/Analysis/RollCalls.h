//===- RollCalls.h - Barriers that count their threads ----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ROLLCALLS_H
#define RADDLE_PIPELINE_ANALYSIS_ROLLCALLS_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace raddle {

/// On a barrier of a block or a warp: if one of its threads has exited, the
/// others exit here.
inline constexpr llvm::StringLiteral kRollCallAttrName = "raddle.roll_call";

/// Returns true if `op` has no meaning once a lane of its warp has exited.
inline bool needsAllLanes(mlir::Operation *op) {
  using namespace mlir;
  if (auto text = dyn_cast<LLVM::InlineAsmOp>(op))
    return text.getAsmString().contains(".aligned");
  return isa<gpu::ShuffleOp, NVVM::MmaOp, NVVM::ReduxOp, nvgpu::LdMatrixOp>(op);
}

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_ROLLCALLS_H
