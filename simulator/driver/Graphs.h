//===- Graphs.h - Graphs of work ------------------------------------------===//

#ifndef RADDLE_SIMULATOR_DRIVER_GRAPHS_H
#define RADDLE_SIMULATOR_DRIVER_GRAPHS_H

#include "simulator/driver/Streams.h"

#include <cuda.h>

#include <cstdint>
#include <span>

namespace raddle::sim {

CUgraph addGraph();
CUgraphNode addNode(CUgraph graph, std::span<const CUgraphNode> after,
                    Work work);

/// What a kernel's `cudaGraphSetConditional` does. Returns false if `handle` is
/// not one of the graph that is running.
bool setConditional(uint64_t handle, uint32_t value);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_DRIVER_GRAPHS_H
