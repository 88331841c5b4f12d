//===- LoadStore.cpp - Loads, stores, atomics and fences ------------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Float.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

namespace raddle::sim {

/// Moves the bytes of an access that is not strong. If that races with another
/// block, the fault is the kernel's, and the race detector's to report.
template <size_t Bytes>
[[clang::no_sanitize("thread")]] static void moveWeakly(void *to,
                                                        const void *from) {
  std::memcpy(to, from, Bytes);
}

template <typename T, unsigned Count>
static void load(Warp &warp, const Instruction &instruction, Mask mask) {
  const Access access(warp, Access::Kind::Read, instruction, sizeof(T) * Count,
                      mask);
  Lanes<std::byte *> hosts;
  resolve(warp, access, hosts);
  std::array<Stored<T> *, Count> rows;
  for (unsigned index = 0; index < Count; ++index)
    rows[index] = warp.row<Stored<T>>(instruction.operands[index]).data();
  if (instruction.semantics.strong) {
    forEachLane(mask, [&](unsigned lane) {
      for (unsigned index = 0; index < Count; ++index)
        rows[index][lane] =
            toRow(std::atomic_ref(reinterpret_cast<T *>(hosts[lane])[index])
                      .load(std::memory_order_acquire));
    });
    warp.ordering.afterStrongRead(instruction.semantics);
    return warp.notePoll(firstLane(mask));
  }
  forEachLaneUnrolled(mask, [&](unsigned lane) {
    std::array<T, Count> values;
    moveWeakly<sizeof values>(&values, hosts[lane]);
    for (unsigned index = 0; index < Count; ++index)
      rows[index][lane] = toRow(values[index]);
  });
}

template <typename T>
static void loadParameter(Warp &warp, const Instruction &instruction,
                          Mask mask) {
  const std::byte *bytes =
      &warp.cluster.launch.parameters[instruction.immediate];
  warp.broadcast(instruction.operands[0], toRow(loadAs<T>(bytes)), mask);
}

template <typename T, unsigned Count>
static void store(Warp &warp, const Instruction &instruction, Mask mask) {
  Lanes<std::array<T, Count>> payload;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    for (unsigned index = 0; index < Count; ++index)
      payload[lane][index] =
          warp.row<Stored<T>>(instruction.operands[index])[lane];
  Access access(warp, Access::Kind::Write, instruction, sizeof(T) * Count,
                mask);
  access.payload = reinterpret_cast<const std::byte *>(&payload);
  Lanes<std::byte *> hosts;
  resolve(warp, access, hosts);
  if (instruction.semantics.strong) {
    warp.ordering.beforeStrongWrite(instruction.semantics);
    return forEachLane(mask, [&](unsigned lane) {
      for (unsigned index = 0; index < Count; ++index)
        std::atomic_ref(reinterpret_cast<T *>(hosts[lane])[index])
            .store(payload[lane][index], std::memory_order_release);
    });
  }
  forEachLaneUnrolled(mask, [&](unsigned lane) {
    moveWeakly<sizeof(T) * Count>(hosts[lane], &payload[lane]);
  });
}

/// The integer type that moves the bits of `type` as they are.
static Type movedAs(Type type) {
  if (isInteger(type))
    return isSigned(type) && bytesOf(type) < 4
               ? type
               : std::array{Type::B8, Type::B16, Type::B32,
                            Type::B64}[std::countr_zero(bytesOf(type))];
  return std::array{Type::B16, Type::B32, Type::B64}[bytesOf(type) / 4];
}

static unsigned takeVectorLength(Decoder &decoder, Type type) {
  const auto index = decoder.takeAny({"v2", "v4"});
  const unsigned count = index ? 2 << *index : 1;
  if (count * bytesOf(type) > 16)
    decoder.fail("an access is at most 16 bytes wide");
  return count;
}

static void decodeLoad(Decoder &decoder) {
  const Space space = decoder.takeSpace();
  Semantics semantics = decoder.takeSemantics();
  semantics.nonCoherent = decoder.take("nc");
  decoder.takeCacheHints();
  const Type type = decoder.takeType();
  const unsigned count = takeVectorLength(decoder, type);
  std::vector<Slot> results;
  for (const Operand &element : decoder.elements(0, count))
    results.push_back(decoder.result(element, type));

  const std::optional<uint64_t> offset = decoder.kernelParameter(1);
  const unsigned width = count * bytesOf(type);
  if (offset && *offset < decoder.kernel.parameterBytes &&
      *offset + width <= decoder.kernel.parameterBytes && !(*offset % width)) {
    const Handler run = forAnyInteger(
        movedAs(type), []<typename T>() { return loadParameter<T>; });
    for (unsigned index = 0; index < count; ++index)
      decoder.emit(run, {results[index]}).immediate =
          *offset + uint64_t{index} * bytesOf(type);
    return;
  }
  const Handler run = forAnyInteger(movedAs(type), [count]<typename T>() {
    return std::array{load<T, 1>, load<T, 2>, load<T, 4>}[count / 2];
  });
  decoder.emitAccess(run, decoder.address(1, space), results).semantics =
      semantics;
}

static void decodeStore(Decoder &decoder) {
  const Decoder::Address address = decoder.address(0, decoder.takeSpace());
  const Semantics semantics = decoder.takeSemantics();
  decoder.takeCacheHints();
  const Type type = decoder.takeType();
  const unsigned count = takeVectorLength(decoder, type);
  std::vector<Slot> sources;
  for (const Operand &element : decoder.elements(1, count))
    sources.push_back(decoder.source(element, type));
  const Handler run = forAnyInteger(movedAs(type), [count]<typename Signed>() {
    using T = std::make_unsigned_t<Signed>;
    return std::array{store<T, 1>, store<T, 2>, store<T, 4>}[count / 2];
  });
  decoder.emitAccess(run, address, sources).semantics = semantics;
  decoder.noteWrite(address.space, count * bytesOf(type));
}

/// `Function` gives the new value from the old one and two operands.
template <typename T, typename Function>
static void update(Warp &warp, const Instruction &instruction, Mask mask) {
  const Access access(warp, Access::Kind::Update, instruction, sizeof(T), mask);
  Lanes<std::byte *> hosts;
  resolve(warp, access, hosts);
  warp.ordering.beforeStrongWrite(instruction.semantics);
  bool changed = false;
  forEachLane(mask, [&](unsigned lane) {
    auto rowAt = [&](size_t index) -> Stored<T> & {
      return warp.row<Stored<T>>(instruction.operands[index])[lane];
    };
    const T a = rowAt(1), b = rowAt(2);
    const std::atomic_ref word(*reinterpret_cast<T *>(hosts[lane]));
    T old = word.load(), fresh = 0;
    do
      fresh = Function()(old, a, b);
    while (!word.compare_exchange_weak(old, fresh));
    changed |= fresh != old;
    rowAt(0) = old;
  });
  warp.ordering.afterStrongRead(instruction.semantics);
  if (!changed)
    return warp.notePoll(firstLane(mask));
  warp.noteEffect();
  warp.cluster.tally.globalWrites += instruction.space != Space::Shared;
}

template <typename Function>
static Handler integerUpdate(Type type, Function) {
  return forInteger(type, []<typename T>() { return update<T, Function>; });
}

template <typename T, typename Function>
static Handler updateOf(Function) {
  return update<T, Function>;
}

static float flush(float value) {
  return std::isnormal(value) || !std::isfinite(value)
             ? value
             : std::copysign(0.0F, value);
}

/// In global memory, a sum of f32 flushes subnormal inputs and results.
static Handler atomicAdd(Type type, Space space) {
  if (type == Type::F32 && space != Space::Shared)
    return updateOf<uint32_t>([](uint32_t old, uint32_t a, uint32_t) {
      return toRow(
          flush(flush(fromRow<float>(old)) + flush(fromRow<float>(a))));
    });
  auto addFloats = []<typename Float>() {
    using T = Stored<Float>;
    return updateOf<T>([](T old, T a, T) {
      return toRow(fromRow<Float>(old) + fromRow<Float>(a));
    });
  };
  if (type == Type::F32)
    return addFloats.operator()<float>();
  if (type == Type::F64)
    return addFloats.operator()<double>();
  if (!isHalf(type))
    return integerUpdate(type, [](auto old, auto a, auto) { return old + a; });
  return forHalf(type, [type]<typename Format>() {
    auto add = [](uint32_t old, uint32_t a, uint32_t) {
      auto half = [&](unsigned shift) -> uint32_t {
        return Format::narrow(Format::widen(old >> shift) +
                              Format::widen(a >> shift));
      };
      return half(0) | half(16) << 16;
    };
    return isPacked(type) ? updateOf<uint32_t>(add) : updateOf<uint16_t>(add);
  });
}

static Handler takeAtomicOperation(Decoder &decoder, Type type, Space space) {
  // clang-format off
  const std::array handlers{
      atomicAdd(type, space),
      integerUpdate(type, [](auto old, auto a, auto) { return old < a ? old : a; }),
      integerUpdate(type, [](auto old, auto a, auto) { return old > a ? old : a; }),
      integerUpdate(type, [](auto old, auto a, auto) { return old & a; }),
      integerUpdate(type, [](auto old, auto a, auto) { return old | a; }),
      integerUpdate(type, [](auto old, auto a, auto) { return old ^ a; }),
      integerUpdate(type, [](auto old, auto a, auto) { return old >= a ? 0 : old + 1; }),
      integerUpdate(type, [](auto old, auto a, auto) { return !old || old > a ? a : old - 1; }),
      integerUpdate(type, [](auto, auto a, auto) { return a; }),
      integerUpdate(type, [](auto old, auto a, auto b) { return old == a ? b : old; }),
  };
  // clang-format on
  return handlers[decoder.takeOne(
      {"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"})];
}

template <bool HasResult>
static void decodeAtomic(Decoder &decoder) {
  const Decoder::Address address =
      decoder.address(HasResult, decoder.takeSpace());
  const Semantics semantics =
      decoder.takeSemantics({.strong = true, .beyondCluster = true});
  decoder.take("noftz");
  decoder.takeCacheHints();
  const Type type = decoder.takeType();
  const std::array operands{
      HasResult ? decoder.result(0, type) : kNoSlot,
      decoder.source(HasResult + 1, type),
      decoder.has("cas") ? decoder.source(HasResult + 2, type) : kNoSlot};
  decoder
      .emitAccess(takeAtomicOperation(decoder, type, address.space), address,
                  operands)
      .semantics = semantics;
  decoder.noteWrite(address.space, bytesOf(type));
}

static void fence(Warp &warp, const Instruction &instruction, Mask) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  warp.ordering.fence(instruction.semantics);
}

constexpr Semantics kFullFence{.acquires = true, .releases = true};

static void decodeFence(Decoder &decoder) {
  decoder.takeAny({"sc", "mbarrier_init"});
  decoder.emit(fence).semantics = decoder.takeSemantics(kFullFence);
}

static void decodeMembar(Decoder &decoder) {
  Semantics semantics = kFullFence;
  semantics.beyondCluster = decoder.takeOne({"cta", "gl", "sys"}) > 0;
  decoder.emit(fence).semantics = semantics;
}

static void decodeProxyFence(Decoder &decoder) {
  decoder.kernel.usesAsyncProxy = true;
  const bool coversShared = decoder.takeSpace() != Space::Global;
  decoder
      .emit([](Warp &warp, const Instruction &instruction, Mask) {
        if (instruction.immediate)
          warp.ordering.fenceProxy();
      })
      .immediate = coversShared;
}

static void decodePrefetch(Decoder &decoder) {
  decoder.takeSpace();
  decoder.takeAny({"L1", "L2", "tensormap"});
  decoder.takeCacheHints();
  decoder.emit(doNothing);
}

Rules loadStoreRules() {
  return {{"ld", decodeLoad},
          {"ldu", decodeLoad},
          {"st", decodeStore},
          {"atom", decodeAtomic<true>},
          {"red", decodeAtomic<false>},
          {"fence", decodeFence},
          {"fence.proxy.async", decodeProxyFence},
          {"membar", decodeMembar},
          {"prefetch", decodePrefetch}};
}

} // namespace raddle::sim
