//===- Races.h - Finds accesses that nothing orders -----------------------===//
//
// Two accesses race if they overlap, one writes, they are not both strong
// (atomic or volatile), and neither happens before the other. Threads of one
// cluster may write the same value, though, as Triton's code does.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_RACES_H
#define RADDLE_SIMULATOR_MACHINE_RACES_H

#include "simulator/Support.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cstddef>
#include <cstdint>

namespace raddle::sim {

struct Access;
class Shadow;

struct WatchedMemory {
  Space space;
  Shadow &shadow;
  const std::byte *data;
};

/// Checks and records the part of `access` that `lanes` make, at `offsets`.
void checkRaces(Warp &warp, const Access &access, const WatchedMemory &memory,
                Mask lanes, const Lanes<uint64_t> &offsets);

/// Checks and records a run of bytes, for the only lane of `access`.
void checkRaces(Warp &warp, const Access &access, const WatchedMemory &memory,
                uint64_t offset, uint64_t bytes);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_RACES_H
