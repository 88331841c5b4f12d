//===- Warp.h - 32 threads and their registers ----------------------------===//
//
// Lanes that branch apart form paths. The path with the lowest pc runs, and
// stops where it meets another. Since the code is laid out so that every block
// comes after those that lead to it, paths merge at the first chance.
//
// A warp keeps no state on the host's stack, so it can be suspended between any
// two instructions.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_WARP_H
#define RADDLE_SIMULATOR_MACHINE_WARP_H

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Ordering.h"

#include <cuda.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace raddle::sim {

struct Block;
class Cluster;

/// One value for each lane.
template <typename T>
using Lanes = std::array<T, kWarpSize>;

/// The lanes whose value is that of the lane before.
template <typename T>
Mask lanesLikePrevious(const Lanes<T> &values) {
  Vector<T, kWarpSize> own;
  std::memcpy(&own, &values, sizeof own);
  const auto compare = [&]<size_t... Lane>(std::index_sequence<Lane...>) {
    return std::bit_cast<Mask>(__builtin_convertvector(
        own == __builtin_shufflevector(own, own, 0, Lane...),
        Vector<bool, kWarpSize>));
  };
  return compare(std::make_index_sequence<kWarpSize - 1>()) & ~Mask{1};
}

class Warp {
public:
  enum class State : uint8_t { Ready, Waiting, Finished };

  Warp(Cluster &cluster, Block &block, unsigned index);
  /// Starts the kernel afresh, for the block's current place in the grid.
  void restart();
  /// Runs until the warp waits, finishes or has had its share of time.
  void run();

  // Registers. T is uint32_t or uint64_t.

  template <typename T = uint32_t>
  Lanes<T> &row(Slot slot) {
    return *reinterpret_cast<Lanes<T> *>(&registers[slot]);
  }

  template <typename T>
  void write(Slot slot, const Lanes<T> &values, Mask mask) {
    if (mask == kAllLanes) [[likely]]
      row<T>(slot) = values;
    else
      blend(row<T>(slot), values, mask);
  }

  template <typename T>
  void broadcast(Slot slot, T value, Mask mask) {
    Lanes<T> values;
    values.fill(value);
    write(slot, values, mask);
  }

  /// The lanes in which a predicate holds.
  Mask predicate(Slot slot) {
    Vector<int32_t, kWarpSize> words;
    std::memcpy(&words, &registers[slot], sizeof words);
    return std::bit_cast<Mask>(
        __builtin_convertvector(words < 0, Vector<bool, kWarpSize>));
  }

  void writePredicate(Slot slot, Mask holds, Mask mask);

  // Control flow. Each takes lanes that are executing the current instruction.

  void jump(Mask lanes, uint32_t target);
  void finish(Mask lanes);
  /// Holds `lanes` at the current instruction until more lanes come to it.
  void park(Mask lanes);
  /// Suspends the warp after the current instruction, until wake().
  void sleep();
  void wake() { state = State::Ready; }
  /// Tells that `lane` looks at a flag. If the warp then goes round a loop with
  /// no noteEffect(), it is taken to be waiting.
  void notePoll(unsigned lane) {
    polling = true;
    pollPc = currentPc();
    pollLane = lane;
  }
  /// Tells that the warp does something for others to see.
  void noteEffect();

  /// The index of the instruction that is executing.
  uint32_t currentPc() const { return pc - 1; }
  /// Mixes all the state of the warp into one number.
  uint64_t fingerprint() const;

  /// "thread (3,0,0) of block (1,0,0)"
  std::string describe(unsigned lane) const;
  [[noreturn]] void raise(CUresult code, unsigned lane, uint32_t at,
                          const std::string &message) const;
  /// Reports a fault of `lane` at the current instruction.
  template <typename... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void
  fault(CUresult code, unsigned lane, const Parts &...parts) const {
    raise(code, lane, currentPc(), concat(parts...));
  }

  /// Reports a deadlock at the warp's last poll.
  [[noreturn]] void reportSpinning() const;

  Cluster &cluster;
  Block &block;
  const Kernel &kernel;
  const unsigned index; ///< In the block.
  const Mask launched;

  State state = State::Ready;
  Mask live = 0;
  /// The lanes that ended by `exit`, which excuses them from barriers.
  Mask exited = 0;
  /// Whether the last run() ended in a loop that only polls.
  bool spinning = false;

  Ordering ordering;
  std::vector<std::byte> local; ///< Lane after lane.

  // The state of single instructions.
  uint64_t clusterPhase = 0; ///< The phase that barrier.cluster.wait awaits.
  bool arrivedAtCluster = false;
  uint32_t wgmmaFences = 0;
  Time lastBulkRead = 0;
  /// For each row, the time of the last wgmma that used it.
  std::vector<Time> heldByWgmma;
  /// For each row, `wgmmaFences` when another instruction last used it.
  std::vector<uint32_t> fencesAtUse;
  int registerCount = 0; ///< For each thread, as setmaxnreg sees it.

private:
  struct alignas(64) Row {
    Lanes<uint32_t> values;
  };
  struct Path {
    enum class State : uint8_t {
      Runnable,
      Deferred, ///< It spins, perhaps for another path, which goes first.
      Parked,
    };
    uint32_t pc;
    Mask lanes;
    State state;
  };

  static void blend(Lanes<uint32_t> &row, const Lanes<uint32_t> &values,
                    Mask mask);
  static void blend(Lanes<uint64_t> &row, const Lanes<uint64_t> &values,
                    Mask mask);
  void applyPresets(bool perBlock);
  void detach(Mask lanes, uint32_t at, Path::State pathState);
  bool selectPath();
  void joinParkedPaths();

  std::vector<Row> registers;
  std::vector<Path> paths; ///< All but the running one, by pc.
  Mask active = 0;
  uint32_t pc = 0;
  uint32_t stop = 0; ///< The running path goes on while `pc` is below this.
  unsigned tripsLeft = 0, spins = 0;
  bool polling = false;
  uint32_t pollPc = 0, pollLane = 0;
};

/// The Instruction before one that needs several lanes. It parks those that
/// have come until the members, named by its operand, are all there. If its
/// `immediate` is set, they may also wait at another one like it.
void converge(Warp &warp, const Instruction &instruction, Mask mask);

inline void doNothing(Warp &, const Instruction &, Mask) {}

/// The handler of all jumps.
void jump(Warp &warp, const Instruction &instruction, Mask mask);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_WARP_H
