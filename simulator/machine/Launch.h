//===- Launch.h - One run of a kernel over its grid -----------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_LAUNCH_H
#define RADDLE_SIMULATOR_MACHINE_LAUNCH_H

#include "simulator/machine/Kernel.h"
#include "simulator/machine/Ordering.h"
#include "simulator/ptx/Syntax.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace raddle::sim {

struct Allocation;
class Cluster;
class Memory;

constexpr unsigned kRegistersPerMultiprocessor = 64 << 10;

struct Settings {
  uint64_t seed = 0;
  bool checks = true;
};

/// The sums from which the counters of raddle_sim.h are made.
struct Tally {
  Tally &operator+=(const Tally &other);

  uint64_t sectors = 0; ///< Distinct ones, read and written.
  uint64_t askedBytes = 0, touchedSectors = 0;
  uint64_t movedBytes = 0, weightedWidths = 0;
  uint64_t fewestWavefronts = 0, extraWavefronts = 0;
  uint64_t mmaFlops = 0, wgmmaFlops = 0, tmaBytes = 0;
  uint64_t mappedBytes = 0;
  uint64_t warpInstructions = 0;
  uint64_t globalWrites = 0; ///< Requests that may have changed something.
};

struct LaunchShape {
  Dim3 grid{1, 1, 1}, block{1, 1, 1}, cluster{1, 1, 1};
  uint32_t dynamicSharedBytes = 0;
  /// How many blocks the GPU holds at once, and on how many multiprocessors.
  uint64_t residentBlocks = 1;
  unsigned multiprocessors = 1;
};

/// The coordinates of the `index`th point of `extents`, x first.
Dim3 unflatten(uint64_t index, const Dim3 &extents);

class Launch {
public:
  Launch(const Kernel &kernel, const LaunchShape &shape,
         std::vector<std::byte> parameters, Memory &memory, Settings settings);
  ~Launch();

  /// Runs the whole grid on all cores, and adds to `tally`. Throws the first
  /// fault.
  void run(Tally &tally);

  bool hasFailed() const { return failed.load(std::memory_order_relaxed); }
  Dim3 placeOfBlock(uint64_t cluster, unsigned rank) const;
  std::string describeThread(const Dim3 &block, unsigned thread) const;

  /// The allocation that holds `address`, ready for accesses, or null.
  Allocation *touch(uint64_t address);
  /// Starts to look for races in `allocation`.
  void watch(Allocation &allocation);

  const Kernel &kernel;
  const LaunchShape shape;
  const Settings settings;
  const unsigned warpsPerBlock, blocksPerCluster;
  const uint32_t sharedBytes;
  const Dim3 clusterGrid;
  std::vector<std::byte> parameters;
  Memory &memory;
  ReleaseLog releases;
  /// Serves `cudaGraphSetConditional`, and says whether the handle is valid.
  bool (*setConditional)(uint64_t handle, uint32_t value) = nullptr;

private:
  void runRounds();
  void runRound();
  void work();
  Cluster *nextCluster(Cluster *spare);
  uint64_t progress() const;

  // The runs of clusters start in the order (i * stride + first) % runs.
  uint64_t runs = 1, runLength = 1, stride = 1, first = 0;
  std::atomic<uint64_t> started = 0;

  std::mutex mutex; ///< Guards all below.
  std::vector<std::unique_ptr<Cluster>> clusters;
  /// Those to resume in this round and in the next.
  std::vector<Cluster *> resumable, suspended;
  std::vector<Allocation *> touched;
  std::exception_ptr fault;
  std::atomic<bool> failed = false;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_LAUNCH_H
