//===- Collective.cpp - Barriers, votes and shuffles ----------------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Barrier.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

namespace raddle::sim {

enum class BarrierKind : uint8_t { Sync, Arrive, Reduce };

/// Operands: result, barrier, threads, vote.
template <BarrierKind Kind, bool Aligned>
static void barrier(Warp &warp, const Instruction &instruction, Mask mask) {
  const auto &operands = instruction.operands;
  const unsigned lane = firstLane(mask);
  arrive(warp, {warp.row(operands[1])[lane], warp.row(operands[2])[lane],
                Kind != BarrierKind::Arrive, Aligned,
                warp.predicate(operands[3]) & mask, operands[0],
                static_cast<Barrier::Reduction>(instruction.immediate)});
}

template <BarrierKind Kind>
static void emitBarrier(Decoder &decoder, bool aligned) {
  constexpr bool kReduces = Kind == BarrierKind::Reduce;
  unsigned reduction = 0;
  Slot result = kNoSlot, vote = kNoSlot;
  if (kReduces) {
    reduction = decoder.takeOne({"popc", "and", "or"});
    result = decoder.result(0, decoder.takeType({Type::U32, Type::Pred}));
    vote = decoder.source(decoder.operandCount() - 1, Type::Pred);
  }
  const Slot id = decoder.source(kReduces, Type::U32);
  const Slot threads = decoder.operandCount() > (kReduces ? 3 : 1)
                           ? decoder.source(kReduces + 1, Type::U32)
                           : decoder.constant(0);
  decoder.emitConverge(decoder.constant(kAllLanes), !aligned && !kReduces);
  decoder
      .emit(aligned ? barrier<Kind, true> : barrier<Kind, false>,
            {result, id, threads, vote})
      .immediate = reduction;
}

template <bool AlwaysAligned>
static void decodeBarrier(Decoder &decoder) {
  decoder.take("cta");
  const bool aligned = decoder.take("aligned") || AlwaysAligned;
  std::array{emitBarrier<BarrierKind::Sync>, emitBarrier<BarrierKind::Arrive>,
             emitBarrier<BarrierKind::Reduce>}[decoder.takeOne(
      {"sync", "arrive", "red"})](decoder, aligned);
}

template <bool Arrives>
static void decodeClusterBarrier(Decoder &decoder) {
  const bool isRelaxed = decoder.has("relaxed");
  decoder.takeSemantics();
  decoder.emitConverge(decoder.constant(kAllLanes), !decoder.take("aligned"));
  decoder
      .emit([](Warp &warp, const Instruction &instruction, Mask) {
        Arrives ? arriveAtCluster(warp, instruction.immediate)
                : waitForCluster(warp);
      })
      .immediate = isRelaxed;
}

static void decodeWarpSync(Decoder &decoder) {
  decoder.emitConverge(decoder.source(0, Type::B32), /*atAnyInstruction=*/true);
  decoder.emit([](Warp &warp, const Instruction &, Mask mask) {
    warp.ordering.syncLanes(mask, warp.live);
  });
}

/// The slots of a result that may be written `d|p`.
static std::pair<Slot, Slot> resultPair(Decoder &decoder) {
  if (decoder.operand(0).kind != Operand::Kind::List)
    return {decoder.result(0, Type::B32), kNoSlot};
  const auto results = decoder.elements(0, 2);
  return {decoder.result(results[0], Type::B32),
          decoder.result(results[1], Type::Pred)};
}

/// Emits the wait for the members, whom the last operand names.
static Slot emitMembers(Decoder &decoder) {
  const Slot members = decoder.source(decoder.operandCount() - 1, Type::B32);
  decoder.emitConverge(members);
  return members;
}

enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };

/// Operands: value, whether it is in range, source, lane, bounds.
template <Shuffle Mode>
static void shuffle(Warp &warp, const Instruction &instruction, Mask mask) {
  const auto &operands = instruction.operands;
  const Lanes<uint32_t> &source = warp.row(operands[2]);
  const Lanes<uint32_t> &steps = warp.row(operands[3]);
  const Lanes<uint32_t> &bounds = warp.row(operands[4]);
  Lanes<uint32_t> picked, inRange, values;
  for (int lane = 0; lane < static_cast<int>(kWarpSize); ++lane) {
    const int step = static_cast<int>(steps[lane] & 31);
    const int segment = static_cast<int>(bounds[lane] >> 8 & 31);
    const int clamp = static_cast<int>(bounds[lane] & 31);
    const int limit = (lane & segment) | (clamp & ~segment);
    const int other = std::array{
        lane - step, lane + step, lane ^ step,
        (lane & segment) | (step & ~segment)}[static_cast<size_t>(Mode)];
    const bool valid = Mode == Shuffle::Up ? other >= limit : other <= limit;
    picked[lane] = valid ? other : lane;
    inRange[lane] = toRow(valid);
  }
  // What a lane reads from one that takes no part is undefined.
  constexpr uint32_t kGarbage = 0xffb4d1a7;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    values[lane] = source[picked[lane]];
  if (mask != kAllLanes)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      if (!hasLane(mask, picked[lane]))
        values[lane] = kGarbage;
  warp.write(operands[0], values, mask);
  warp.write(operands[1], inRange, mask);
}

static void decodeShuffle(Decoder &decoder) {
  const Handler run = std::array{
      shuffle<Shuffle::Up>, shuffle<Shuffle::Down>, shuffle<Shuffle::Butterfly>,
      shuffle<Shuffle::Index>}[decoder.takeOne({"up", "down", "bfly", "idx"})];
  const Type type = decoder.takeType({Type::B32});
  const auto [value, inRange] = resultPair(decoder);
  const std::array operands{value, inRange, decoder.source(1, type),
                            decoder.source(2, type), decoder.source(3, type)};
  emitMembers(decoder);
  decoder.emit(run, operands);
}

/// Gives each lane what `Function` makes of the source row and of the lane's
/// members. Operands: result, source, members.
template <typename T, typename Function>
static void acrossMembers(Warp &warp, const Instruction &instruction,
                          Mask mask) {
  const Lanes<T> source = warp.row<T>(instruction.operands[1]);
  const Lanes<uint32_t> named = warp.row(instruction.operands[2]);
  while (mask) {
    const Mask members = named[firstLane(mask)] & mask;
    Function()(source, members, [&](auto value, Mask lanes) {
      warp.broadcast(instruction.operands[0], toRow(value), lanes);
    });
    mask &= ~members;
  }
}

template <typename T = uint32_t, typename Function>
static Handler collective(Function) {
  return acrossMembers<T, Function>;
}

static void emitCollective(Decoder &decoder, Handler run, Slot result,
                           Type sourceType) {
  const Slot source = decoder.source(1, sourceType);
  decoder.emit(run, {result, source, emitMembers(decoder)});
}

template <typename Decide>
static Handler vote(Decide) {
  return collective([](const Lanes<uint32_t> &votes, Mask members, auto give) {
    const Mask ballot =
        lanesWhere([&](unsigned lane) { return votes[lane] != 0; }) & members;
    give(Decide()(ballot, members), members);
  });
}

static void decodeVote(Decoder &decoder) {
  const Handler run = std::array{
      vote([](Mask ballot, Mask members) { return ballot == members; }),
      vote([](Mask ballot, Mask) { return ballot != 0; }),
      vote([](Mask ballot, Mask all) { return !ballot || ballot == all; }),
      vote([](Mask ballot, Mask) {
        return ballot;
      })}[decoder.takeOne({"all", "any", "uni", "ballot"})];
  const Type type = decoder.takeType({Type::Pred, Type::B32});
  emitCollective(decoder, run, decoder.result(0, type), Type::Pred);
}

template <typename T, typename Combine>
static Handler reduction(Combine) {
  return collective([](const Lanes<uint32_t> &values, Mask members, auto give) {
    auto total = static_cast<T>(values[firstLane(members)]);
    forEachLane(members & (members - 1), [&](unsigned lane) {
      total = Combine()(total, static_cast<T>(values[lane]));
    });
    give(total, members);
  });
}

template <typename T>
static Handler takeReduction(Decoder &decoder) {
  return std::array{reduction<T>(std::plus()),
                    reduction<T>([](T a, T b) { return a < b ? a : b; }),
                    reduction<T>([](T a, T b) { return a > b ? a : b; }),
                    reduction<T>(std::bit_and()),
                    reduction<T>(std::bit_or()),
                    reduction<T>(std::bit_xor())}[decoder.takeOne(
      {"add", "min", "max", "and", "or", "xor"})];
}

static void decodeRedux(Decoder &decoder) {
  const Type type = decoder.takeType({Type::B32, Type::U32, Type::S32});
  emitCollective(decoder,
                 isSigned(type) ? takeReduction<int32_t>(decoder)
                                : takeReduction<uint32_t>(decoder),
                 decoder.result(0, type), type);
}

template <bool All>
static void decodeMatch(Decoder &decoder) {
  const Type type = decoder.takeType({Type::B32, Type::B64});
  const Handler run = forRow(type, []<typename T>() {
    return collective<T>([](const Lanes<T> &values, Mask members, auto give) {
      for (Mask left = members; left;) {
        const T value = values[firstLane(left)];
        const Mask equal = left & lanesWhere([&](unsigned lane) {
                             return values[lane] == value;
                           });
        give(All && equal != members ? 0 : equal, equal);
        left &= ~equal;
      }
    });
  });
  const auto [lanes, matched] = resultPair(decoder);
  emitCollective(decoder, run, lanes, type);
  decoder.emitLater(handler<bool, bool>(std::identity()), {matched, lanes});
}

static void decodeElect(Decoder &decoder) {
  const auto [leader, isLeader] = resultPair(decoder);
  const Slot members = emitMembers(decoder);
  decoder.emit(
      [](Warp &warp, const Instruction &instruction, Mask mask) {
        const Lanes<uint32_t> named = warp.row(instruction.operands[2]);
        while (mask) {
          const unsigned lane = firstLane(mask);
          const Mask group = named[lane] & mask;
          warp.broadcast(instruction.operands[0], lane, group);
          warp.writePredicate(instruction.operands[1], Mask{1} << lane, group);
          mask &= ~group;
        }
      },
      {leader, isLeader, members});
}

static void decodeActiveMask(Decoder &decoder) {
  decoder.emitPlain(
      [](Warp &warp, const Instruction &instruction, Mask mask) {
        warp.broadcast(instruction.operands[0], mask, mask);
      },
      Type::B32, {});
}

Rules collectiveRules() {
  return {{"bar", decodeBarrier<true>},
          {"barrier", decodeBarrier<false>},
          {"barrier.cluster.arrive", decodeClusterBarrier<true>},
          {"barrier.cluster.wait", decodeClusterBarrier<false>},
          {"bar.warp.sync", decodeWarpSync},
          {"shfl.sync", decodeShuffle},
          {"vote.sync", decodeVote},
          {"redux.sync", decodeRedux},
          {"match.any.sync", decodeMatch<false>},
          {"match.all.sync", decodeMatch<true>},
          {"elect.sync", decodeElect},
          {"activemask.b32", decodeActiveMask}};
}

} // namespace raddle::sim
