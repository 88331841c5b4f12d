//===- Launch.cpp - One run of a kernel over its grid ---------------------===//
//
// Host threads take clusters in a shuffled order and run each to its end. One
// that waits for another cluster is set aside, up to as many as the GPU would
// hold, and is resumed in the next round. So a cooperative launch needs nothing
// of its own. Rounds that keep ending in a state seen before are a deadlock.
//
//===----------------------------------------------------------------------===//

#include "simulator/machine/Launch.h"

#include "simulator/Support.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Memory.h"
#include "simulator/machine/Workers.h"
#include "simulator/ptx/Syntax.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <numeric>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace raddle::sim {

/// Reads of a larger allocation are recorded only once it has been written, so
/// that a model's weights cost no shadow memory.
constexpr uint64_t kAlwaysWatchedBytes = 1 << 20;
/// A large grid is shuffled in runs of neighbours, for the host's caches.
constexpr uint64_t kLeastRuns = 64, kLongestRun = 64;
/// The schedule is random, so one return to a state proves nothing.
constexpr unsigned kRepeatsOfDeadlock = 32;

Tally &Tally::operator+=(const Tally &other) {
  for (auto sum :
       {&Tally::sectors, &Tally::askedBytes, &Tally::touchedSectors,
        &Tally::movedBytes, &Tally::weightedWidths, &Tally::fewestWavefronts,
        &Tally::extraWavefronts, &Tally::mmaFlops, &Tally::wgmmaFlops,
        &Tally::tmaBytes, &Tally::mappedBytes, &Tally::warpInstructions,
        &Tally::globalWrites})
    this->*sum += other.*sum;
  return *this;
}

Dim3 unflatten(uint64_t index, const Dim3 &extents) {
  Dim3 place{};
  for (size_t axis = 0; axis < place.size(); index /= extents[axis++])
    place[axis] = index % extents[axis];
  return place;
}

Launch::Launch(const Kernel &kernel, const LaunchShape &shape,
               std::vector<std::byte> parameters, Memory &memory,
               Settings settings)
    : kernel(kernel), shape(shape), settings(settings),
      warpsPerBlock(ceilDiv(volume(shape.block), kWarpSize)),
      blocksPerCluster(volume(shape.cluster)),
      sharedBytes(kernel.staticSharedBytes + shape.dynamicSharedBytes),
      clusterGrid{shape.grid[0] / shape.cluster[0],
                  shape.grid[1] / shape.cluster[1],
                  shape.grid[2] / shape.cluster[2]},
      parameters(std::move(parameters)), memory(memory) {
  Random random(settings.seed);
  runLength =
      std::clamp<uint64_t>(volume(clusterGrid) / kLeastRuns, 1, kLongestRun);
  runs = volume(clusterGrid) / runLength;
  first = random.next() % runs;
  do
    stride = random.next() % runs;
  while (std::gcd(stride, runs) != 1);
}

Launch::~Launch() = default;

Dim3 Launch::placeOfBlock(uint64_t cluster, unsigned rank) const {
  Dim3 place = unflatten(cluster, clusterGrid);
  const Dim3 inside = unflatten(rank, shape.cluster);
  for (size_t axis = 0; axis < place.size(); ++axis)
    place[axis] = place[axis] * shape.cluster[axis] + inside[axis];
  return place;
}

std::string Launch::describeThread(const Dim3 &block, unsigned thread) const {
  auto print = [](const Dim3 &place) {
    return concat('(', place[0], ',', place[1], ',', place[2], ')');
  };
  return concat("thread ", print(unflatten(thread, shape.block)), " of block ",
                print(block));
}

Allocation *Launch::touch(uint64_t address) {
  Allocation *allocation = memory.find(address);
  if (!allocation || allocation->touched)
    return allocation;
  if (settings.checks && allocation->size <= kAlwaysWatchedBytes)
    watch(*allocation);
  const std::scoped_lock lock(mutex);
  if (!allocation->touched) {
    allocation->read.cover(allocation->size);
    allocation->written.cover(allocation->size);
    allocation->recorded.cover(allocation->size);
    touched.push_back(allocation);
    allocation->touched = true;
  }
  return allocation;
}

void Launch::watch(Allocation &allocation) {
  const std::scoped_lock lock(mutex);
  if (allocation.watched)
    return;
  allocation.shadow.cover(allocation.size, kernel.narrowestGlobalWrite);
  allocation.watched = true;
}

void Launch::run(Tally &tally) {
  try {
    runRounds();
  } catch (...) {
    fault = std::current_exception();
  }
  for (const auto &cluster : clusters)
    tally += cluster->tally;
  for (Allocation *allocation : touched) {
    Shadow *shadow = allocation->watched ? &allocation->shadow : nullptr;
    allocation->recorded.drain(shadow);
    const uint64_t sectors =
        allocation->read.drain(nullptr) + allocation->written.drain(shadow);
    if (allocation->kind != Allocation::Kind::Constant)
      tally.sectors += sectors;
    allocation->touched = allocation->watched = false;
  }
  if (fault)
    std::rethrow_exception(fault);
}

/// Grows whenever a cluster starts, ends or writes to global memory.
uint64_t Launch::progress() const {
  uint64_t sum = 2 * std::min(started.load(), volume(clusterGrid));
  for (const auto &cluster : clusters)
    sum += cluster->tally.globalWrites;
  return sum - suspended.size();
}

void Launch::runRounds() {
  std::unordered_map<uint64_t, unsigned> timesSeen;
  do {
    const uint64_t before = progress();
    runRound();
    if (failed)
      return;
    if (progress() != before) {
      timesSeen.clear();
      continue;
    }
    uint64_t state = 0;
    for (const Cluster *cluster : suspended)
      state += cluster->fingerprint();
    if (++timesSeen[state] == kRepeatsOfDeadlock)
      suspended.front()->reportDeadlock();
  } while (!suspended.empty() || started < volume(clusterGrid));
}

void Launch::runRound() {
  resumable = std::exchange(suspended, {});
  Random(settings.seed + progress()).shuffle(std::span(resumable));
  if (volume(clusterGrid) == 1)
    work();
  else
    runOnAllCores([this] { work(); });
}

/// Finds something to run. `spare` is null, or a cluster that has finished.
Cluster *Launch::nextCluster(Cluster *spare) {
  const uint64_t count = volume(clusterGrid);
  if (!spare || started >= count) {
    const std::scoped_lock lock(mutex);
    if (!resumable.empty()) {
      Cluster *resumed = resumable.back();
      resumable.pop_back();
      return resumed;
    }
    if (started >= count ||
        (!clusters.empty() &&
         (clusters.size() + 1) * blocksPerCluster > shape.residentBlocks))
      return nullptr;
    spare = clusters.emplace_back(std::make_unique<Cluster>(*this)).get();
  }
  const uint64_t turn = started++;
  if (turn >= count)
    return nextCluster(nullptr);
  const __uint128_t run = turn / runLength;
  spare->restart(run < runs ? (run * stride + first) % runs * runLength +
                                  turn % runLength
                            : turn);
  return spare;
}

void Launch::work() {
  try {
    Cluster *cluster = nullptr;
    while (!hasFailed() && (cluster = nextCluster(cluster))) {
      if (cluster->run())
        continue;
      const std::scoped_lock lock(mutex);
      suspended.push_back(std::exchange(cluster, nullptr));
    }
  } catch (...) {
    const std::scoped_lock lock(mutex);
    if (!failed.exchange(true))
      fault = std::current_exception();
  }
}

} // namespace raddle::sim
