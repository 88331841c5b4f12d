//===- PersistentKernel.h - Many launches as one kernel ---------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_PERSISTENTKERNEL_H
#define RADDLE_PIPELINE_MAP_PERSISTENTKERNEL_H

#include "pipeline/Map/DeviceState.h"
#include "pipeline/Map/Outlook.h"

namespace raddle::control {

/// What a kernel asks of a persistent one that it is to be a step of.
struct Step {
  explicit Step(Kernel kernel);

  int64_t threads = 0, sharedBytes = 0, numOps = 0;
  bool hasBarriers = false, hasChecks = false;
  /// It may end with asynchronous copies under way.
  bool copiesAhead = false;
  /// The lanes of its warps work together.
  bool joinsLanes = false;
  /// It is better off, or only possible, as a launch of its own.
  bool isHeavy = false;
};

/// Returns true if the launches in `scope` can be the steps of one kernel.
bool canPersist(mlir::Operation *scope, DeviceState &state);

/// Builds a bound of the threads of the largest launch in the outlook's scope,
/// or returns null.
mlir::Value getMostThreads(Outlook &outlook);

/// Moves the outlook's scope, which neither allocates nor copies, into a kernel
/// that is launched in its place and is not yet closed. Users of its results
/// must follow it there.
Kernel makePersistent(Outlook &outlook, DeviceState &state);

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_PERSISTENTKERNEL_H
