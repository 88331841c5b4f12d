//===- Warp.cpp - 32 threads and their registers --------------------------===//

#include "simulator/machine/Warp.h"

#include "simulator/Support.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Launch.h"

#include <cuda.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace raddle::sim {

/// How many trips of loops a warp makes before the others get their turn.
constexpr unsigned kTripsPerTurn = 256;
/// How often a path polls before it lets the other paths of its warp go ahead.
constexpr unsigned kSpinsBeforeDeferring = 8;

static Mask launchedLanes(uint64_t threads, unsigned warp) {
  const uint64_t left = threads - uint64_t{warp} * kWarpSize;
  return left >= kWarpSize ? kAllLanes : (Mask{1} << left) - 1;
}

Warp::Warp(Cluster &cluster, Block &block, unsigned index)
    : cluster(cluster), block(block), kernel(cluster.launch.kernel),
      index(index),
      launched(launchedLanes(volume(cluster.launch.shape.block), index)),
      ordering(cluster.timeline,
               block.rank * cluster.launch.warpsPerBlock + index),
      local(size_t{kernel.localBytes} * kWarpSize), registers(kernel.rows) {
  ordering.joinWarpgroup(block.rank * cluster.launch.warpsPerBlock +
                         index / 4 * 4);
  Random(cluster.launch.settings.seed + index)
      .fill(std::as_writable_bytes(std::span(registers)));
  applyPresets(/*perBlock=*/false);
}

void Warp::applyPresets(bool perBlock) {
  for (const Preset &preset : kernel.presets) {
    if (preset.perBlock != perBlock)
      continue;
    if (perBlock)
      row(preset.slot).fill(preset.special(*this, 0));
    else if (preset.special)
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        row(preset.slot)[lane] = preset.special(*this, lane);
    else if (preset.wide)
      row<uint64_t>(preset.slot).fill(preset.constant);
    else
      row(preset.slot).fill(preset.constant);
  }
}

void Warp::restart() {
  state = State::Ready;
  live = launched;
  exited = 0;
  polling = spinning = arrivedAtCluster = false;
  lastBulkRead = wgmmaFences = 0;
  spins = 0;
  if (!kernel.wgmmas.empty()) {
    heldByWgmma.assign(kernel.rows, 0);
    fencesAtUse.assign(kernel.rows, 0);
  }
  registerCount =
      static_cast<int>(kernel.bounds.maxRegisters
                           ? alignUp(kernel.bounds.maxRegisters, 8)
                           : kRegistersPerMultiprocessor /
                                 (block.warps.size() * kWarpSize) / 8 * 8);
  paths.assign(1, {0, launched, Path::State::Runnable});
  ordering.restart();
  cluster.random.fill(local);
  applyPresets(/*perBlock=*/true);
}

void Warp::run() {
  const Instruction *code = kernel.code.data();
  uint64_t executed = 0;
  spinning = false;
  tripsLeft = kTripsPerTurn;
  while (state == State::Ready && tripsLeft && selectPath()) {
    while (pc < stop) {
      const Instruction &instruction = code[pc++];
      executed += instruction.counted;
      Mask mask = active;
      if (instruction.guard != kNoSlot) {
        mask &= predicate(instruction.guard) ^ -Mask{instruction.guardNegated};
        if (!mask)
          continue;
      }
      instruction.run(*this, instruction, mask);
    }
    if (active)
      detach(active, pc, Path::State::Runnable);
  }
  cluster.tally.warpInstructions += executed;
}

void Warp::detach(Mask lanes, uint32_t at, Path::State pathState) {
  active &= ~lanes;
  stop = 0;
  const auto place = std::ranges::lower_bound(paths, at, {}, &Path::pc);
  if (place == paths.end() || place->pc != at) {
    paths.insert(place, {at, lanes, pathState});
    return;
  }
  place->lanes |= lanes;
  place->state = Path::State::Runnable;
}

bool Warp::selectPath() {
  if (paths.empty()) {
    state = State::Finished;
    return false;
  }
  const auto chosen = std::ranges::min_element(paths, {}, &Path::state);
  if (chosen->state == Path::State::Parked) {
    joinParkedPaths();
    return state == State::Ready && selectPath();
  }
  if (chosen->state == Path::State::Deferred)
    for (Path &path : paths)
      if (path.state == Path::State::Deferred)
        path.state = Path::State::Runnable;
  pc = chosen->pc;
  active = chosen->lanes;
  const auto next = paths.erase(chosen);
  stop = next == paths.end() ? std::numeric_limits<uint32_t>::max() : next->pc;
  return true;
}

/// The live lanes that `lanes` name as members at a converge().
static Mask membersOf(Warp &warp, const Instruction &instruction, Mask lanes) {
  const Lanes<uint32_t> &named = warp.row(instruction.operands[0]);
  Mask members = 0;
  forEachLane(lanes, [&](unsigned lane) {
    if (!hasLane(named[lane], lane))
      warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane, "the member mask ",
                 Hex{named[lane]}, " leaves out the thread itself");
    members |= named[lane];
  });
  return members & warp.live;
}

void Warp::joinParkedPaths() {
  for (const Path &first : paths) {
    pc = first.pc + 2;
    const Instruction &collective = kernel.code[first.pc + 1];
    const Mask members = membersOf(*this, kernel.code[first.pc], first.lanes);
    auto takesPart = [&](const Path &path) {
      return (path.lanes & members) && kernel.code[path.pc].immediate &&
             kernel.code[path.pc + 1].run == collective.run;
    };
    std::vector<Path> met;
    std::ranges::copy_if(paths, std::back_inserter(met), takesPart);
    Mask lanes = 0;
    for (const Path &path : met)
      lanes |= path.lanes;
    if (members & ~lanes)
      continue;
    std::erase_if(paths, takesPart);
    for (const Path &path : met)
      detach(path.lanes, path.pc + 2, Path::State::Runnable);
    ++cluster.tally.warpInstructions;
    collective.run(*this, collective, lanes);
    return;
  }

  const Path &stuck = paths.front();
  pc = stuck.pc + 1;
  const unsigned absent = firstLane(
      membersOf(*this, kernel.code[stuck.pc], stuck.lanes) & ~stuck.lanes);
  const Path &other = *std::ranges::find_if(
      paths, [&](const Path &path) { return hasLane(path.lanes, absent); });
  fault(CUDA_ERROR_LAUNCH_FAILED, firstLane(stuck.lanes),
        "not all threads reach this instruction: ", describe(absent),
        " waits in ", kernel.describe(kernel.code[other.pc]));
}

void Warp::jump(Mask lanes, uint32_t target) {
  if (target < pc) {
    spins = polling ? spins + 1 : 0;
    spinning = polling;
    tripsLeft = polling ? 0 : tripsLeft - 1;
    polling = false;
    if (spins >= kSpinsBeforeDeferring) {
      detach(lanes, target, Path::State::Deferred);
      return;
    }
    if (!tripsLeft || !paths.empty())
      stop = 0;
  }
  if (lanes == active)
    pc = target;
  else
    detach(lanes, target, Path::State::Runnable);
}

void Warp::finish(Mask lanes) {
  active &= ~lanes;
  live &= ~lanes;
  stop = 0;
  // They may have waited for these lanes.
  for (Path &path : paths)
    path.state = Path::State::Runnable;
}

void Warp::park(Mask lanes) { detach(lanes, currentPc(), Path::State::Parked); }

void Warp::noteEffect() {
  polling = false;
  ++cluster.effects;
}

void Warp::sleep() {
  state = State::Waiting;
  stop = 0;
}

void Warp::writePredicate(Slot slot, Mask holds, Mask mask) {
  Lanes<uint32_t> values;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    values[lane] = -(holds >> lane & 1);
  write(slot, values, mask);
}

template <typename T>
static void blendLanes(Lanes<T> &row, const Lanes<T> &values, Mask mask) {
  using Values = Vector<T, kWarpSize>;
  using Bits = Vector<bool, kWarpSize>;
  Values old, fresh;
  std::memcpy(&old, &row, sizeof old);
  std::memcpy(&fresh, &values, sizeof fresh);
  const Values chosen =
      -__builtin_convertvector(std::bit_cast<Bits>(mask), Values);
  const Values mixed = (fresh & chosen) | (old & ~chosen);
  std::memcpy(&row, &mixed, sizeof mixed);
}

void Warp::blend(Lanes<uint32_t> &row, const Lanes<uint32_t> &values,
                 Mask mask) {
  blendLanes(row, values, mask);
}

void Warp::blend(Lanes<uint64_t> &row, const Lanes<uint64_t> &values,
                 Mask mask) {
  blendLanes(row, values, mask);
}

uint64_t Warp::fingerprint() const {
  uint64_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char *>(registers.data()),
       registers.size() * sizeof(Row)});
  for (const Path &path : paths)
    hash = Random(hash + (uint64_t{path.pc} << 32 | path.lanes)).next();
  return hash;
}

std::string Warp::describe(unsigned lane) const {
  return cluster.launch.describeThread(block.place, index * kWarpSize + lane);
}

void Warp::reportSpinning() const {
  raise(CUDA_ERROR_LAUNCH_FAILED, pollLane, pollPc,
        "deadlock: this thread polls for something that never happens");
}

void Warp::raise(CUresult code, unsigned lane, uint32_t at,
                 const std::string &message) const {
  throw Fault(code, "kernel ", kernel.name, ", ", describe(lane), ", ",
              kernel.describe(kernel.code[at]), ": ", message);
}

void converge(Warp &warp, const Instruction &instruction, Mask mask) {
  const Lanes<uint32_t> &named = warp.row(instruction.operands[0]);
  if (mask == warp.live && std::reduce(named.begin(), named.end(), kAllLanes,
                                       std::bit_and()) == kAllLanes)
    return;
  if (membersOf(warp, instruction, mask) & ~mask)
    warp.park(mask);
}

void jump(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.jump(mask, instruction.immediate);
}

} // namespace raddle::sim
