//===- Access.h - The hook that every memory access passes ----------------===//
//
// An instruction says what its lanes are about to do, and gets host pointers.
// On the way, bounds and alignment are checked, the counters are updated, and
// races are looked for.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_ACCESS_H
#define RADDLE_SIMULATOR_MACHINE_ACCESS_H

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Memory.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cstddef>
#include <cstdint>

namespace raddle::sim {

/// A shared address lies in the block's own memory, unless its top byte holds
/// the rank of a block of the cluster, plus one.
constexpr unsigned kRankShift = 24;
constexpr uint32_t sharedAddressIn(unsigned rank, uint32_t address) {
  return (rank + 1) << kRankShift | address % (1 << kRankShift);
}

/// The block that a shared address lies in. Faults if it is no running one.
Block &blockAt(Warp &warp, unsigned lane, uint32_t address);

/// A request of one warp.
struct Access {
  enum class Kind : uint8_t { Read, Write, Update };

  Access(Warp &warp, Kind kind, Space space, unsigned width, Mask lanes)
      : kind(kind), space(space), width(width), lanes(lanes),
        agent(warp.ordering.agent(Engine::Thread)) {}
  /// An access at the address that `instruction` holds.
  Access(Warp &warp, Kind kind, const Instruction &instruction, unsigned width,
         Mask lanes);

  /// An access of one lane, which is not counted.
  static Access ofLane(Warp &warp, Kind kind, Space space, unsigned width,
                       unsigned lane, uint64_t address) {
    Access access(warp, kind, space, width, Mask{1} << lane);
    access.addresses[lane] = address;
    access.counted = false;
    return access;
  }

  /// Sets the addresses to those in row `base`, plus `offset`.
  void setAddresses(Warp &warp, Slot base, bool wide, int64_t offset);

  Kind kind;
  Space space;
  unsigned width; ///< In bytes; also the alignment.
  Mask lanes;
  Semantics semantics;
  /// Who accesses shared memory. Global memory is accessed by the thread.
  unsigned agent;
  /// Whether it passes through the async proxy.
  bool async = false;
  /// Whether it goes into the counters of requests.
  bool counted = true;
  /// If set, how many bytes each lane needs of its `width`; at least one.
  const Lanes<uint32_t> *sizes = nullptr;
  /// If set, the `width` bytes that each lane writes, lane after lane.
  const std::byte *payload = nullptr;
  Lanes<uint64_t> addresses;
};

/// Checks and counts `access`, and sets `hosts` in its lanes.
void resolve(Warp &warp, const Access &access, Lanes<std::byte *> &hosts);

/// The same for one run of bytes that a bulk copy moves, at the address of the
/// only lane of `access`, which is aligned to `access.width`.
std::byte *resolveRun(Warp &warp, const Access &access, uint64_t bytes);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_ACCESS_H
