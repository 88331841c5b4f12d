//===- Mbarrier.h - What bulk copies need of mbarriers --------------------===//

#ifndef RADDLE_SIMULATOR_INSTRUCTIONS_MBARRIER_H
#define RADDLE_SIMULATOR_INSTRUCTIONS_MBARRIER_H

#include "simulator/machine/Access.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cstdint>

namespace raddle::sim {

/// The mbarrier at `address`, which `lane` is about to read or update.
Mbarrier &useMbarrier(Warp &warp, unsigned lane, Access::Kind kind, Space space,
                      uint64_t address);

/// Tells `mbarrier` that its agent is writing `bytes` more.
void startCopy(Warp &warp, Mbarrier &mbarrier, int64_t bytes);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_INSTRUCTIONS_MBARRIER_H
