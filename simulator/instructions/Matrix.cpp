//===- Matrix.cpp - mma.sync and the moves of its fragments ---------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Float.h"
#include "simulator/instructions/Tile.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace raddle::sim {

void accumulateRarely(Warp &warp, Accumulator accumulator,
                      const Products &products, const Slot *addends,
                      const Slot *results) {
  std::array<Lanes<uint32_t>, 2> sums;
  for (unsigned index = 0; index < 2; ++index) {
    const Lanes<uint32_t> &addend =
        warp.row(addends[index % registersOf(accumulator)]);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      const float product = products[index][lane];
      if (accumulator == Accumulator::F16) {
        sums[index][lane] =
            Half::narrow(Half::widen(addend[lane] >> 16 * index) + product);
        continue;
      }
      const int64_t sum = int64_t{static_cast<int32_t>(addend[lane])} +
                          static_cast<int32_t>(product);
      sums[index][lane] = accumulator == Accumulator::S32
                              ? sum
                              : std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX);
    }
  }
  if (accumulator == Accumulator::F16)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      sums[0][lane] |= sums[1][lane] << 16;
  for (unsigned index = 0; index < registersOf(accumulator); ++index)
    warp.row(results[index]) = sums[index];
}

// Where the fragments are among the operands of an mma.
constexpr size_t kD = 0, kA = 4, kB = 8, kC = 10;

/// A product of 16 x 8, over `Steps` tiles along K.
template <typename InputA, typename InputB, unsigned Steps>
static void mma(Warp &warp, const Instruction &instruction, Mask mask) {
  constexpr unsigned kDepth = Steps * kTileRowBytes / InputA::kBytes;
  checkWholeWarp(warp, mask);
  const Slot *operands = instruction.operands.data();
  alignas(32) std::array<Panel, 2> a;
  alignas(32) Panel b;
  for (size_t step = 0; step < Steps; ++step) {
    widenTile<InputB>(&warp.row(operands[kB + step]), step, b);
    for (size_t half = 0; half < 2; ++half)
      widenTile<InputA>(&warp.row(operands[kA + 2 * step + half]), step,
                        a[half]);
  }
  Columns columns;
  transpose<kDepth>(b, columns);
  const auto accumulator = static_cast<Accumulator>(instruction.immediate);
  for (size_t half = 0; half < 2; ++half) {
    const size_t first = half * registersOf(accumulator);
    accumulate(warp, accumulator, multiply<kDepth>(a[half], columns),
               operands + kC + first, operands + kD + first);
  }
  warp.cluster.tally.mmaFlops += uint64_t{2} * 16 * 8 * kDepth;
}

static void decodeMma(Decoder &decoder) {
  const unsigned depth =
      4 << decoder.takeOne({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"});
  decoder.takeOne({"row"});
  decoder.takeOne({"col"});
  const Type sum = decoder.takeType();
  const Type a = decoder.takeType(), b = decoder.takeType();
  decoder.takeType({sum});
  const unsigned steps = depth * bytesOf(a) / kTileRowBytes;
  if (steps != 1 && steps != 2)
    decoder.fail("the shape does not suit the type");
  const Handler run = forInputs(sum, a, b, [steps]<typename A, typename B>() {
    return steps == 1 ? mma<A, B, 1> : mma<A, B, 2>;
  });

  const Accumulator accumulator = takeAccumulator(decoder, sum);
  const size_t sums = size_t{2} * registersOf(accumulator);
  std::array<Slot, kC + 4> operands{};
  auto place = [&](size_t index, size_t count, size_t at) {
    for (const Operand &element : decoder.elements(index, count))
      operands[at++] = index ? decoder.source(element, Type::B32)
                             : decoder.result(element, Type::B32);
  };
  place(0, sums, kD);
  place(1, size_t{2} * steps, kA);
  place(2, steps, kB);
  place(3, sums, kC);
  decoder.emitConvergeAll();
  decoder.emit(run, operands).immediate = static_cast<uint32_t>(accumulator);
}

static Tile &tileIn(Warp &warp, Slot slot) {
  return reinterpret_cast<Tile &>(warp.row(slot));
}

/// Each group of eight lanes has the addresses of the rows of one tile.
static Mask lanesWithRows(const Instruction &instruction) {
  return kAllLanes >> (kWarpSize - kTileRows * instruction.immediate);
}

template <bool Transposes>
static void loadMatrix(Warp &warp, const Instruction &instruction, Mask mask) {
  checkWholeWarp(warp, mask);
  const Access access(warp, Access::Kind::Read, instruction, kTileRowBytes,
                      lanesWithRows(instruction));
  Lanes<std::byte *> hosts;
  resolve(warp, access, hosts);
  for (size_t index = 0; index < instruction.immediate; ++index) {
    const Tile tile = gatherTile(&hosts[index * kTileRows]);
    tileIn(warp, instruction.operands[index]) =
        Transposes ? transposeTile(tile) : tile;
  }
}

template <bool Transposes>
static void storeMatrix(Warp &warp, const Instruction &instruction, Mask mask) {
  checkWholeWarp(warp, mask);
  std::array<Tile, 4> tiles;
  for (size_t index = 0; index < instruction.immediate; ++index) {
    const Tile &tile = tileIn(warp, instruction.operands[index]);
    tiles[index] = Transposes ? transposeTile(tile) : tile;
  }
  Access access(warp, Access::Kind::Write, instruction, kTileRowBytes,
                lanesWithRows(instruction));
  access.payload = reinterpret_cast<const std::byte *>(&tiles);
  Lanes<std::byte *> hosts;
  resolve(warp, access, hosts);
  forEachLane(access.lanes, [&](size_t lane) {
    std::memcpy(hosts[lane], access.payload + lane * kTileRowBytes,
                kTileRowBytes);
  });
}

template <bool Stores>
static void decodeMatrixAccess(Decoder &decoder) {
  decoder.takeOne({"m8n8"});
  decoder.takeType({Type::B16});
  const unsigned count = 1 << decoder.takeOne({"x1", "x2", "x4"});
  const Handler run =
      std::array{loadMatrix<false>, loadMatrix<true>, storeMatrix<false>,
                 storeMatrix<true>}[2 * Stores + decoder.take("trans")];
  const Decoder::Address address =
      decoder.address(!Stores, decoder.takeSpace());
  std::vector<Slot> tiles;
  for (const Operand &element : decoder.elements(Stores, count))
    tiles.push_back(Stores ? decoder.source(element, Type::B32)
                           : decoder.result(element, Type::B32));
  decoder.emitConvergeAll();
  decoder.emitAccess(run, address, tiles).immediate = count;
}

static void decodeMoveMatrix(Decoder &decoder) {
  const std::array operands{decoder.result(0, Type::B32),
                            decoder.source(1, Type::B32)};
  decoder.emitConvergeAll();
  decoder.emit(
      [](Warp &warp, const Instruction &instruction, Mask mask) {
        checkWholeWarp(warp, mask);
        tileIn(warp, instruction.operands[0]) =
            transposeTile(tileIn(warp, instruction.operands[1]));
      },
      operands);
}

Rules matrixRules() {
  return {{"mma.sync.aligned", decodeMma},
          {"ldmatrix.sync.aligned", decodeMatrixAccess<false>},
          {"stmatrix.sync.aligned", decodeMatrixAccess<true>},
          {"movmatrix.sync.aligned.m8n8.trans.b16", decodeMoveMatrix}};
}

} // namespace raddle::sim
