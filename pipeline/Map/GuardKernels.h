//===- GuardKernels.h - A failed check ends later kernels -------*- C++ -*-===//
//
// A kernel that fails a check leaves garbage in its results, and the launches
// after it are already queued. Most only compute more garbage. But a kernel may
// be *steered* by what it loads: a loop may never end, and an index that was
// proved in range may not be.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_MAP_GUARDKERNELS_H
#define RADDLE_PIPELINE_MAP_GUARDKERNELS_H

#include "pipeline/Map/DeviceValues.h"

namespace raddle::control {

/// Has each steered kernel and each conditional look for the alarm, if a kernel
/// with a check may run before it, and has those raise it.
void guardSteeredKernels(mlir::func::FuncOp entry, DeviceState &state,
                         DeviceValues &values);

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_GUARDKERNELS_H
