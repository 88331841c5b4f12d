//===- AsyncCopy.cpp - cp.async -------------------------------------------===//
//
// The bytes move at once, but in the name of the warp's copy engine. For the
// race detector they are in flight until the thread has waited for their group,
// so an early use is reported whatever the timing.
//
//===----------------------------------------------------------------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace raddle::sim {

/// Operands: the source's base, and how many bytes to read. `immediate` is the
/// source's offset.
template <unsigned Width>
static void copyAsync(Warp &warp, const Instruction &instruction, Mask mask) {
  const Lanes<uint32_t> &sizes = warp.row(instruction.operands[1]);
  const Mask whole =
      mask & lanesWhere([&](unsigned lane) { return sizes[lane] == Width; });
  Mask partial = 0;
  forEachLane(mask & ~whole, [&](unsigned lane) {
    if (sizes[lane] > Width)
      warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane, "the source size ",
                 sizes[lane], " exceeds the copy's ", Width, " bytes");
    partial |= Mask{sizes[lane] != 0} << lane;
  });

  Access read(warp, Access::Kind::Read, Space::Global, Width, whole | partial);
  read.setAddresses(warp, instruction.operands[0], /*wide=*/true,
                    static_cast<int32_t>(instruction.immediate));
  read.sizes = partial ? &sizes : nullptr;
  Access write(warp, Access::Kind::Write, instruction, Width, mask);
  write.agent = warp.ordering.agent(Engine::Copy);
  Lanes<std::byte *> from, to;
  resolve(warp, read, from);
  resolve(warp, write, to);

  forEachLaneUnrolled(
      whole, [&](unsigned lane) { std::memcpy(to[lane], from[lane], Width); });
  forEachLane(mask & ~whole,
              [&](unsigned lane) { std::memset(to[lane], 0, Width); });
  forEachLane(partial, [&](unsigned lane) {
    std::memcpy(to[lane], from[lane], sizes[lane]);
  });
}

static void decodeCopy(Decoder &decoder) {
  const bool bypassesL1 = decoder.takeOne({"ca", "cg"});
  decoder.takeOne({"shared", "shared::cta"});
  decoder.takeOne({"global"});
  const bool hasPolicy = decoder.has("L2::cache_hint");
  decoder.takeCacheHints();
  const uint64_t width = decoder.literal(2);
  if (width != 16 && (bypassesL1 || (width != 4 && width != 8)))
    decoder.fail("cannot copy ", width, " bytes");

  Slot size = decoder.constant(width);
  if (decoder.operandCount() > 3U + hasPolicy) {
    const Slot given = decoder.source(3, Type::U32);
    size = decoder.isPredicate(decoder.operand(3))
               ? decoder.compute(handler<uint32_t, bool, uint32_t>(
                                     [](bool ignore, uint32_t bytes) {
                                       return ignore ? 0 : bytes;
                                     }),
                                 Type::U32, {given, size})
               : given;
  }
  const Decoder::Address source = decoder.address(1, Space::Global);
  if (!source.wide)
    decoder.fail("a global address has 64 bits");
  const Handler run =
      std::array{copyAsync<4>, copyAsync<8>, copyAsync<16>}[width / 8];
  decoder
      .emitAccess(run, decoder.address(0, Space::Shared),
                  std::array{source.base, size})
      .immediate = source.offset;
  decoder.noteWrite(Space::Shared, width);
}

template <Engine Which>
static void commit(Warp &warp, const Instruction &, Mask mask) {
  warp.ordering.commit(Which, mask);
}

template <Engine Which>
static void wait(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.ordering.wait(Which, mask, instruction.immediate);
}

template <Engine Which>
static void decodeCommit(Decoder &decoder) {
  if (Which == Engine::Wgmma)
    decoder.emitConvergeAll();
  decoder.emit(commit<Which>);
}

template <Engine Which>
static void decodeWait(Decoder &decoder) {
  if (Which == Engine::Wgmma)
    decoder.emitConvergeAll();
  decoder.emit(wait<Which>).immediate = decoder.literal(0);
}

static void decodeWaitAll(Decoder &decoder) {
  decoder.emit(commit<Engine::Copy>);
  decoder.emit(wait<Engine::Copy>);
}

Rules asyncCopyRules() {
  return {{"cp.async", decodeCopy},
          {"cp.async.commit_group", decodeCommit<Engine::Copy>},
          {"cp.async.wait_group", decodeWait<Engine::Copy>},
          {"cp.async.wait_all", decodeWaitAll},
          {"cp.async.bulk.commit_group", decodeCommit<Engine::Bulk>},
          {"cp.async.bulk.wait_group", decodeWait<Engine::Bulk>},
          {"cp.async.bulk.wait_group.read", decodeWait<Engine::Bulk>},
          {"wgmma.commit_group.sync.aligned", decodeCommit<Engine::Wgmma>},
          {"wgmma.wait_group.sync.aligned", decodeWait<Engine::Wgmma>}};
}

} // namespace raddle::sim
