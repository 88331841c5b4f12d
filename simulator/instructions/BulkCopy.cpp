//===- BulkCopy.cpp - cp.async.bulk, plain and through a tensor map -------===//
//
// As with cp.async, the bytes move at once and stay in flight for the race
// detector: a load's until a thread has seen its mbarrier's phase complete, a
// store's until the thread has waited for its group.
//
//===----------------------------------------------------------------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Mbarrier.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Memory.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/TensorMap.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace raddle::sim {
namespace {

using Kind = Access::Kind;

/// The operands. Addresses have their offsets added; shared ones are narrow.
enum : uint8_t {
  Shared,
  Global, ///< Or the tensor map.
  Signal, ///< The mbarrier of a load.
  Ranks,  ///< The blocks of a multicast.
  Size,   ///< Or the first coordinate.
};

constexpr unsigned kPieceBytes = 16, kBoxAlignment = 128;

/// One thread's copy.
class BulkCopy {
public:
  BulkCopy(Warp &warp, const Instruction &instruction, unsigned lane)
      : warp(warp), instruction(instruction), lane(lane) {}

  void loadPlain();
  void storePlain();
  void sendToCluster();
  void loadBox();
  void storeBox();

private:
  uint32_t operand(size_t index) const {
    return warp.row(instruction.operands[index])[lane];
  }
  uint64_t globalAddress() const {
    return warp.row<uint64_t>(instruction.operands[Global])[lane];
  }
  uint32_t plainSize() const;
  TensorMap readMap() const;
  template <typename Visit>
  void forEachRow(const TensorMap &map, Kind kind, Visit visit);
  std::byte *globalRun(Kind kind, uint64_t address, uint64_t bytes);
  const std::byte *readShared(uint32_t address, uint32_t bytes,
                              unsigned alignment, unsigned agent);
  const std::byte *readForStore(uint32_t bytes, unsigned alignment);
  void deliver(std::span<const std::byte> bytes, unsigned alignment,
               unsigned swizzleBytes);

  Warp &warp;
  const Instruction &instruction;
  const unsigned lane;
  uint64_t lastSector = 0;
};

} // namespace

std::byte *BulkCopy::globalRun(Kind kind, uint64_t address, uint64_t bytes) {
  Access access =
      Access::ofLane(warp, kind, Space::Global, kPieceBytes, lane, address);
  access.counted = true;
  std::byte *host = resolveRun(warp, access, bytes);
  const uint64_t first = address / kSectorBytes;
  const uint64_t last = (address + bytes - 1) / kSectorBytes;
  warp.cluster.tally.touchedSectors += last - first + (first != lastSector);
  warp.cluster.tally.tmaBytes += bytes;
  lastSector = last;
  return host;
}

const std::byte *BulkCopy::readShared(uint32_t address, uint32_t bytes,
                                      unsigned alignment, unsigned agent) {
  Access access =
      Access::ofLane(warp, Kind::Read, Space::Shared, alignment, lane, address);
  access.agent = agent;
  access.async = true;
  return resolveRun(warp, access, bytes);
}

const std::byte *BulkCopy::readForStore(uint32_t bytes, unsigned alignment) {
  warp.lastBulkRead = warp.cluster.timeline.now;
  return readShared(operand(Shared), bytes, alignment,
                    warp.ordering.agent(Engine::Bulk));
}

/// Writes to the shared memory of each block that the copy is for.
void BulkCopy::deliver(std::span<const std::byte> bytes, unsigned alignment,
                       unsigned swizzleBytes) {
  auto write = [&](uint32_t address, uint32_t signal) {
    if (&blockAt(warp, lane, address) != &blockAt(warp, lane, signal))
      warp.fault(CUDA_ERROR_ILLEGAL_ADDRESS, lane,
                 "the mbarrier is not in the block that the copy writes to");
    Mbarrier &mbarrier =
        useMbarrier(warp, lane, Kind::Read, Space::Shared, signal);
    Access access = Access::ofLane(warp, Kind::Write, Space::Shared, alignment,
                                   lane, address);
    access.agent = mbarrier.agent;
    access.async = true;
    std::byte *host = resolveRun(warp, access, bytes.size());
    for (uint32_t at = 0; at < bytes.size(); at += kPieceBytes)
      std::memcpy(host + (swizzle(address + at, swizzleBytes) - address),
                  &bytes[at], kPieceBytes);
    startCopy(warp, mbarrier, std::ssize(bytes));
  };
  if (instruction.operands[Ranks] == kNoSlot)
    return write(operand(Shared), operand(Signal));
  forEachLane(static_cast<uint16_t>(operand(Ranks)), [&](unsigned rank) {
    write(sharedAddressIn(rank, operand(Shared)),
          sharedAddressIn(rank, operand(Signal)));
  });
}

uint32_t BulkCopy::plainSize() const {
  if (!operand(Size) || operand(Size) % kPieceBytes)
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane, "the size ", operand(Size),
               " is no positive multiple of 16");
  return operand(Size);
}

void BulkCopy::loadPlain() {
  const uint32_t size = plainSize();
  deliver({globalRun(Kind::Read, globalAddress(), size), size}, kPieceBytes,
          kPieceBytes);
}

void BulkCopy::storePlain() {
  const uint32_t size = plainSize();
  const std::byte *from = readForStore(size, kPieceBytes);
  std::memcpy(globalRun(Kind::Write, globalAddress(), size), from, size);
}

/// The source, in place of the global address, is in the block's own memory.
void BulkCopy::sendToCluster() {
  const uint32_t size = plainSize();
  const unsigned agent =
      useMbarrier(warp, lane, Kind::Read, Space::Shared, operand(Signal)).agent;
  deliver({readShared(globalAddress(), size, kPieceBytes, agent), size},
          kPieceBytes, kPieceBytes);
  warp.cluster.tally.tmaBytes += size;
}

static uint32_t boxBytes(const TensorMap &map) {
  uint64_t bytes = map.elementBytes;
  for (unsigned axis = 0; axis < map.rank; ++axis)
    bytes *= map.box[axis];
  // Too large for shared memory either way.
  return std::min<uint64_t>(bytes, 1 << 20);
}

TensorMap BulkCopy::readMap() const {
  const Access access =
      Access::ofLane(warp, Kind::Read, Space::Generic, TensorMap::kAlignment,
                     lane, globalAddress());
  const auto map =
      loadAs<TensorMap>(resolveRun(warp, access, sizeof(CUtensorMap)));
  if (map.magic != TensorMap::kMagic || map.rank != instruction.immediate)
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane,
               "the operand is no tensor map of rank ", instruction.immediate);
  if (operand(Size) * map.elementBytes % kPieceBytes)
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane,
               "misaligned: the box starts at column ",
               static_cast<int32_t>(operand(Size)),
               ", which is at no multiple of 16 bytes");
  if (boxBytes(map) > warp.block.shared.size())
    warp.fault(CUDA_ERROR_ILLEGAL_ADDRESS, lane,
               "out of bounds: the box is larger than the shared memory");
  return map;
}

/// Calls `visit(offset in the box, host, bytes)` for the part of each row that
/// lies in the tensor.
template <typename Visit>
void BulkCopy::forEachRow(const TensorMap &map, Kind kind, Visit visit) {
  auto coordinate = [&](unsigned axis) -> int64_t {
    return static_cast<int32_t>(operand(Size + axis));
  };
  const int64_t begin = std::max<int64_t>(coordinate(0), 0);
  const int64_t end = std::min(coordinate(0) + map.box[0],
                               static_cast<int64_t>(map.extents[0]));
  if (begin >= end)
    return;
  const uint64_t bytes = (end - begin) * map.elementBytes;
  const uint64_t skipped = (begin - coordinate(0)) * map.elementBytes;
  const uint32_t rowBytes = map.box[0] * map.elementBytes;
  for (uint32_t row = 0, rows = boxBytes(map) / rowBytes; row < rows; ++row) {
    uint64_t address = map.address + begin * map.elementBytes;
    bool inside = true;
    for (unsigned axis = 1, rest = row; axis < map.rank;
         rest /= map.box[axis++]) {
      const uint64_t index =
          coordinate(axis) + int64_t{rest % map.box[axis]} * map.steps[axis];
      inside &= index < map.extents[axis];
      address += index * map.strides[axis];
    }
    if (inside)
      visit(uint64_t{row} * rowBytes + skipped, globalRun(kind, address, bytes),
            bytes);
  }
}

void BulkCopy::loadBox() {
  const TensorMap map = readMap();
  std::vector<std::byte> box(boxBytes(map));
  forEachRow(map, Kind::Read,
             [&](uint64_t at, const std::byte *host, uint64_t bytes) {
               std::memcpy(&box[at], host, bytes);
             });
  deliver(box, kBoxAlignment, map.swizzleBytes);
}

void BulkCopy::storeBox() {
  const TensorMap map = readMap();
  for (unsigned axis = 0; axis < map.rank; ++axis)
    if (static_cast<int32_t>(operand(Size + axis)) < 0)
      warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane,
                 "a store's box starts at a negative coordinate");
  std::vector<std::byte> box(boxBytes(map));
  const uint32_t address = operand(Shared);
  const std::byte *from = readForStore(box.size(), kBoxAlignment);
  for (uint32_t at = 0; at < box.size(); at += kPieceBytes)
    std::memcpy(&box[at],
                from + (swizzle(address + at, map.swizzleBytes) - address),
                kPieceBytes);
  forEachRow(map, Kind::Write,
             [&](uint64_t at, std::byte *host, uint64_t bytes) {
               std::memcpy(host, &box[at], bytes);
             });
}

template <void (BulkCopy::*Copy)()>
static void inEachLane(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachLane(mask, [&](unsigned lane) {
    (BulkCopy(warp, instruction, lane).*Copy)();
  });
}

template <bool IsTensor>
static void decodeBulkCopy(Decoder &decoder) {
  decoder.kernel.usesAsyncProxy = true;
  const unsigned rank =
      IsTensor ? 1 + decoder.takeOne({"1d", "2d", "3d", "4d", "5d"}) : 0;
  decoder.take("tile");
  decoder.takeCacheHints();
  const Space to = decoder.takeSpace(), from = decoder.takeSpace();
  const bool loads = to == Space::Shared;
  const bool sends = loads && from == Space::Shared && !IsTensor;
  if (!sends &&
      std::minmax(to, from) != std::minmax(Space::Global, Space::Shared))
    decoder.fail("unsupported direction");
  decoder.takeOne({loads ? "mbarrier::complete_tx::bytes" : "bulk_group"});

  std::vector<Slot> operands(Size, kNoSlot);
  operands[Shared] = decoder.addressValue(!loads, Type::U32);
  operands[Global] = decoder.addressValue(loads, Type::U64);
  size_t next = 2;
  if (IsTensor) {
    const auto &parts = decoder.operand(loads).elements;
    if (parts.size() != 2 || parts[1].elements.size() != rank)
      decoder.fail("expected a tensor map and ", rank, " coordinates");
    for (const Operand &coordinate : parts[1].elements)
      operands.push_back(decoder.source(coordinate, Type::S32));
  } else {
    operands.push_back(decoder.source(next++, Type::U32));
  }
  if (loads)
    operands[Signal] = decoder.addressValue(next++, Type::U32);
  if (loads && decoder.take("multicast::cluster"))
    operands[Ranks] = decoder.source(next, Type::B16);
  // A box may end at any element of its tensor.
  if (IsTensor && !loads)
    decoder.noteWrite(Space::Global, 1);

  constexpr std::array<std::array<Handler, 2>, 2> kHandlers{
      {{inEachLane<&BulkCopy::storePlain>, inEachLane<&BulkCopy::loadPlain>},
       {inEachLane<&BulkCopy::storeBox>, inEachLane<&BulkCopy::loadBox>}}};
  decoder
      .emit(sends ? inEachLane<&BulkCopy::sendToCluster>
                  : kHandlers[IsTensor][loads],
            operands)
      .immediate = rank;
}

static void decodePrefetch(Decoder &decoder) {
  decoder.takeAny({"1d", "2d", "3d", "4d", "5d"});
  for (const char *modifier : {"tensor", "L2", "global", "tile"})
    decoder.take(modifier);
  decoder.takeCacheHints();
  decoder.emit(doNothing);
}

Rules bulkCopyRules() {
  return {{"cp.async.bulk", decodeBulkCopy<false>},
          {"cp.async.bulk.tensor", decodeBulkCopy<true>},
          {"cp.async.bulk.prefetch", decodePrefetch}};
}

} // namespace raddle::sim
