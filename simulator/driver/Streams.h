//===- Streams.h - Work that has yet to run -------------------------------===//

#ifndef RADDLE_SIMULATOR_DRIVER_STREAMS_H
#define RADDLE_SIMULATOR_DRIVER_STREAMS_H

#include "simulator/driver/Device.h"

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace raddle::sim {

/// A launch, a copy or the like, whose arguments have been checked.
struct Work {
  std::function<void(Device &)> run;
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  /// For a kernel: it has no `griddepcontrol.wait`.
  bool neverWaits = false;
  /// For a kernel: it may start before the kernel ahead of it has ended.
  bool isProgrammatic = false;
};

Work makeLaunch(Device &device, const CUlaunchConfig &config,
                CUfunction function, void **parameters, void **extra);
Work makeCopy(Device &device, CUdeviceptr to, CUdeviceptr from, size_t bytes);
Work makeMemset(Device &device, CUdeviceptr to, uint32_t value,
                unsigned elementBytes, size_t count);

/// Runs `work` unless a fault has come before, and keeps its fault.
void perform(Device &device, const Work &work);

/// Queues `work`, or adds it to the graph that `stream` is captured into.
void enqueue(Device &device, CUstream stream, Work work);

/// Runs what is queued on `stream`, and what that waits for.
void finish(Device &device, CUstream stream);
void finishAll(Device &device);

bool isBeingCaptured(CUgraph graph);

/// Refuses `what` on a stream that is being captured, and ends that capture.
void refuseCapture(CUstream stream, const char *what);
/// Likewise for a call that some capture's mode forbids to this thread.
void refuseUnsafeCall(const char *what);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_DRIVER_STREAMS_H
