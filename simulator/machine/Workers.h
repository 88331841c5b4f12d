//===- Workers.h - A host thread for each core ----------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_WORKERS_H
#define RADDLE_SIMULATOR_MACHINE_WORKERS_H

#include <functional>

namespace raddle::sim {

/// Calls `work` on this thread, and on each other core whose worker wakes up
/// before that call ends. Returns when all those calls have. `work` must not
/// throw, and only one thread at a time may be here.
void runOnAllCores(const std::function<void()> &work);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_WORKERS_H
