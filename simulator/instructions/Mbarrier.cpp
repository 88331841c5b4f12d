//===- Mbarrier.cpp - Barriers in shared memory ---------------------------===//
//
// A phase completes when no arrival and no byte is pending. Whoever sees that
// acquires what the arrivals released, and the copies that have signalled.
//
// A bulk copy signals late: only once a warp's test of its mbarrier has failed
// twice. So a wait that does not loop, or awaits the wrong phase, ends early.
//
//===----------------------------------------------------------------------===//

#include "simulator/instructions/Mbarrier.h"

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace raddle::sim {

constexpr unsigned kMbarrierBytes = 8;
constexpr int64_t kMaxCount = (1 << 20) - 1;

/// Passes the access through the hook, and finds the state, valid or not.
static Mbarrier &locate(Warp &warp, unsigned lane, Access::Kind kind,
                        Space space, uint64_t address) {
  if (space == Space::Generic &&
      (address ^ windowOf(Space::Shared)) >> kWindowShift)
    warp.fault(CUDA_ERROR_ILLEGAL_ADDRESS, lane,
               "an mbarrier must be in shared memory");
  Access access =
      Access::ofLane(warp, kind, space, kMbarrierBytes, lane, address);
  access.semantics.strong = kind != Access::Kind::Write;
  resolveRun(warp, access, kMbarrierBytes);

  Block &block = blockAt(warp, lane, address);
  const auto [place, isNew] =
      block.mbarriers.try_emplace(address % (1 << kRankShift));
  if (isNew)
    place->second.agent =
        warp.cluster.timeline.mbarrierAgent(block.rank, block.mbarriers.size());
  return place->second;
}

Mbarrier &useMbarrier(Warp &warp, unsigned lane, Access::Kind kind, Space space,
                      uint64_t address) {
  Mbarrier &mbarrier = locate(warp, lane, kind, space, address);
  if (!mbarrier.valid)
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
               "the mbarrier has not been initialized");
  return mbarrier;
}

static void advance(Warp &warp, unsigned lane, Mbarrier &mbarrier) {
  if (mbarrier.pending < 0)
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
               "the mbarrier gets more arrivals than the ", mbarrier.count,
               " of its phase");
  if (std::abs(mbarrier.pendingBytes) > kMaxCount)
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
               "the mbarrier's count of bytes overflows");
  warp.noteEffect();
  if (mbarrier.pending || mbarrier.pendingBytes)
    return;
  ++mbarrier.phase;
  mbarrier.pending = mbarrier.count;
  mbarrier.completed = mbarrier.released;
}

void startCopy(Warp &warp, Mbarrier &mbarrier, int64_t bytes) {
  mbarrier.lastCopy = warp.cluster.timeline.tick();
  mbarrier.inFlight.push_back({mbarrier.lastCopy, bytes});
}

static void noteFailedTest(Warp &warp, unsigned lane, Mbarrier &mbarrier) {
  warp.notePoll(lane);
  const bool isRetry = hasLane(mbarrier.failedWarps, warp.index);
  mbarrier.failedWarps |= Mask{1} << warp.index;
  if (!isRetry || mbarrier.inFlight.empty())
    return;
  for (const auto &[issued, bytes] : mbarrier.inFlight) {
    mbarrier.released[mbarrier.agent] = issued;
    mbarrier.pendingBytes -= bytes;
    advance(warp, lane, mbarrier);
  }
  mbarrier.inFlight.clear();
  mbarrier.failedWarps = 0;
}

/// Calls `visit(mbarrier, lanes)` for each mbarrier that lanes of `mask` name.
template <auto &Find, typename Visit>
static void forEachMbarrier(Warp &warp, const Instruction &instruction,
                            Access::Kind kind, Mask mask, Visit visit) {
  const Access access(warp, kind, instruction, kMbarrierBytes, mask);
  while (mask) {
    const unsigned first = firstLane(mask);
    const uint64_t address = access.addresses[first];
    const Mask lanes = mask & lanesWhere([&](unsigned lane) {
                         return access.addresses[lane] == address;
                       });
    visit(Find(warp, first, kind, instruction.space, address), lanes);
    mask &= ~lanes;
  }
}

static void initialize(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachMbarrier<locate>(
      warp, instruction, Access::Kind::Write, mask,
      [&](Mbarrier &mbarrier, Mask lanes) {
        const int64_t count =
            warp.row(instruction.operands[0])[firstLane(lanes)];
        if (count < 1 || count > kMaxCount)
          warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, firstLane(lanes),
                     "an mbarrier cannot count ", count, " arrivals");
        const Clock empty = warp.cluster.timeline.emptyClock();
        mbarrier = {.valid = true,
                    .count = count,
                    .pending = count,
                    .agent = mbarrier.agent,
                    .released = empty,
                    .completed = empty,
                    .inFlight = {}};
      });
}

static void invalidate(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachMbarrier<useMbarrier>(
      warp, instruction, Access::Kind::Write, mask,
      [](Mbarrier &mbarrier, Mask) { mbarrier.valid = false; });
}

namespace {
/// What an update of an mbarrier does besides counting, as its `immediate`.
enum Update : uint8_t { Releases = 1, ReleasesCopies = 2, Drops = 4 };
} // namespace

/// Operands: the phase, as a result; the arrivals; the bytes to expect.
static void update(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachMbarrier<useMbarrier>(
      warp, instruction, Access::Kind::Update, mask,
      [&](Mbarrier &mbarrier, Mask lanes) {
        if (instruction.immediate & Releases)
          warp.ordering.release(mbarrier.released);
        if (instruction.immediate & ReleasesCopies)
          mbarrier.released[warp.ordering.agent(Engine::Copy)] =
              warp.cluster.timeline.tick();
        forEachLane(lanes, [&](unsigned lane) {
          const uint32_t arrivals = warp.row(instruction.operands[1])[lane];
          mbarrier.pendingBytes += warp.row(instruction.operands[2])[lane];
          mbarrier.pending -= arrivals;
          if (instruction.immediate & Drops)
            mbarrier.count -= arrivals;
          warp.row<uint64_t>(instruction.operands[0])[lane] = mbarrier.phase;
          advance(warp, lane, mbarrier);
        });
      });
}

/// Operands: the result; the phase, or its parity.
template <bool ByParity>
static void test(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachMbarrier<useMbarrier>(
      warp, instruction, Access::Kind::Read, mask,
      [&](Mbarrier &mbarrier, Mask lanes) {
        const Slot asked = instruction.operands[1];
        const Mask passed =
            lanes & lanesWhere([&](unsigned lane) {
              return ByParity
                         ? (warp.row(asked)[lane] ^ mbarrier.phase) & 1
                         : warp.row<uint64_t>(asked)[lane] < mbarrier.phase;
            });
        if (passed) {
          warp.ordering.acquire(mbarrier.completed);
          if (warp.kernel.usesAsyncProxy)
            mbarrier.copiesSeen = mbarrier.completed[mbarrier.agent];
        }
        if (passed != lanes)
          noteFailedTest(warp, firstLane(lanes & ~passed), mbarrier);
        warp.writePredicate(instruction.operands[0], passed, lanes);
      });
}

static Decoder::Address takeMbarrier(Decoder &decoder, size_t index) {
  decoder.takeSemantics();
  decoder.takeType({Type::B64});
  decoder.noteWrite(Space::Shared, kMbarrierBytes);
  return decoder.address(index, decoder.takeSpace());
}

static void decodeInit(Decoder &decoder) {
  decoder.emitAccess(initialize, takeMbarrier(decoder, 0),
                     std::array{decoder.source(1, Type::U32)});
}

static void decodeInval(Decoder &decoder) {
  decoder.emitAccess(invalidate, takeMbarrier(decoder, 0), {});
}

template <unsigned Flags>
static void decodeArrive(Decoder &decoder) {
  const bool relaxed = decoder.has("relaxed");
  decoder.take("noComplete");
  Slot arrivals = decoder.constant(1), bytes = decoder.constant(0);
  if (decoder.take("expect_tx"))
    bytes = decoder.source(2, Type::U32);
  else if (decoder.operandCount() > 2)
    arrivals = decoder.source(2, Type::U32);
  decoder
      .emitAccess(update, takeMbarrier(decoder, 1),
                  std::array{decoder.result(0, Type::B64), arrivals, bytes})
      .immediate = relaxed ? Flags : Flags | Releases;
}

static void decodeExpect(Decoder &decoder) {
  decoder.emitAccess(
      update, takeMbarrier(decoder, 0),
      std::array{kNoSlot, decoder.constant(0), decoder.source(1, Type::U32)});
}

/// Unless it is .noinc, it adds the arrival that it makes to those pending.
static void decodeCopyArrive(Decoder &decoder) {
  const Slot arrivals = decoder.constant(decoder.take("noinc"));
  decoder
      .emitAccess(update, takeMbarrier(decoder, 0),
                  std::array{kNoSlot, arrivals, decoder.constant(0)})
      .immediate = ReleasesCopies;
}

static void decodeTest(Decoder &decoder) {
  const bool byParity = decoder.take("parity");
  decoder.emitAccess(
      byParity ? test<true> : test<false>, takeMbarrier(decoder, 1),
      std::array{decoder.result(0, Type::Pred),
                 decoder.source(2, byParity ? Type::U32 : Type::B64)});
}

Rules mbarrierRules() {
  return {{"mbarrier.init", decodeInit},
          {"mbarrier.inval", decodeInval},
          {"mbarrier.arrive", decodeArrive<0>},
          {"mbarrier.arrive_drop", decodeArrive<Drops>},
          {"mbarrier.expect_tx", decodeExpect},
          {"mbarrier.test_wait", decodeTest},
          {"mbarrier.try_wait", decodeTest},
          {"cp.async.mbarrier.arrive", decodeCopyArrive}};
}

} // namespace raddle::sim
