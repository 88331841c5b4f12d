//===- CopyKernel.h - A copy that the device can make -----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_COPYKERNEL_H
#define RADDLE_PIPELINE_MAP_COPYKERNEL_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Map/DeviceState.h"

namespace raddle::control {

/// The size of its blocks.
inline constexpr int64_t kCopyThreads = 128;

/// Replaces a copy by the launch of a light kernel.
void launchInstead(mlir::memref::CopyOp copy, DeviceState &state);

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_COPYKERNEL_H
