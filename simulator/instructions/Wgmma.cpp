//===- Wgmma.cpp - The products of a warpgroup ----------------------------===//
//
// The four warps meet at each wgmma, and the last to come computes for all. The
// product stays in flight until it is waited for: its reads of shared memory
// for the race detector, and its registers for the checks that
// guardWgmmaRegisters puts before every other use of them.
//
//===----------------------------------------------------------------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/instructions/Tile.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/TensorMap.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace raddle::sim {
namespace {

constexpr unsigned kWarpgroupWarps = 4, kRows = 64, kMaxColumns = 256;
/// Every wgmma is two tiles deep.
constexpr unsigned kSteps = 2;

/// The operands. The rest is in Kernel::wgmmas.
enum : uint8_t { DescriptorA, DescriptorB, KeepsSums, Zero };

/// A matrix in shared memory, as a descriptor tells it. A row of a tile runs
/// along K, or if the matrix is transposed, along M or N.
struct SharedMatrix {
  SharedMatrix(uint64_t descriptor, bool transposed)
      : start(field(descriptor, 0)), leading(field(descriptor, 16)),
        stride(field(descriptor, 32)),
        swizzleBytes(std::array{16, 128, 64, 32}[descriptor >> 62]),
        transposed(transposed) {}

  static uint32_t field(uint64_t descriptor, unsigned shift) {
    return (descriptor >> shift & 0x3fff) * kTileRowBytes;
  }

  /// Before swizzling, the address of the tile that is the `index`th along M or
  /// N and the `step`th along K. Its rows are `swizzleBytes` apart.
  uint32_t tileAt(unsigned index, unsigned step) const {
    const unsigned across = swizzleBytes / kTileRowBytes;
    if (across == 1)
      return start + index * stride + step * leading;
    if (!transposed)
      return start + index * stride + step * kTileRowBytes;
    return start + index % across * kTileRowBytes + index / across * leading +
           step * stride;
  }

  uint32_t start, leading, stride;
  unsigned swizzleBytes;
  bool transposed;
};

} // namespace

/// Reads `count` panels, and hands each to `use(index, panel)`.
template <typename Input, typename Use>
static void readPanels(Warp &warp, uint64_t descriptor, bool transposed,
                       unsigned count, Use use) {
  if (descriptor >> 49 & 7)
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, 0,
               "a descriptor's base offset is not simulated");
  const SharedMatrix matrix(descriptor, transposed);
  constexpr unsigned kPanelRows = kSteps * kTileRows;
  constexpr unsigned kPanelsAtOnce = kWarpSize / kPanelRows;
  for (unsigned first = 0; first < count; first += kPanelsAtOnce) {
    const unsigned panels = std::min(kPanelsAtOnce, count - first);
    Access access(warp, Access::Kind::Read, Space::Shared, kTileRowBytes,
                  kAllLanes >> (kWarpSize - panels * kPanelRows));
    access.agent = warp.ordering.agent(Engine::Wgmma);
    access.async = true;
    access.counted = false;
    for (unsigned tile = 0; tile < kWarpSize / kTileRows; ++tile) {
      const uint32_t start =
          matrix.tileAt(first + tile / kSteps, tile % kSteps);
      for (unsigned row = 0; row < kTileRows; ++row)
        access.addresses[tile * kTileRows + row] =
            swizzle(start + row * matrix.swizzleBytes, matrix.swizzleBytes);
    }
    Lanes<std::byte *> hosts;
    resolve(warp, access, hosts);
    for (size_t index = 0; index < panels; ++index) {
      alignas(32) Panel panel;
      for (size_t step = 0; step < kSteps; ++step) {
        Tile tile = gatherTile(&hosts[index * kPanelRows + step * kTileRows]);
        if (transposed)
          tile = transposeTile(tile);
        widenTile<Input>(&tile, step, panel);
      }
      use(first + index, panel);
    }
  }
}

static void checkFence(Warp &warp, const Kernel::Wgmma &form) {
  if (!warp.cluster.launch.settings.checks)
    return;
  if (!warp.wgmmaFences)
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, 0,
               "no wgmma.fence comes before the warp's first wgmma");
  for (const std::vector<Slot> *used : {&form.sums, &form.a})
    for (const Slot slot : *used)
      if (warp.fencesAtUse[slot] == warp.wgmmaFences)
        warp.fault(CUDA_ERROR_LAUNCH_FAILED, 0,
                   "one of its registers has been used since the last "
                   "wgmma.fence");
}

/// Gives whether all the warps of the group have now come.
static bool meetWarpgroup(Warp &warp, const Instruction &instruction) {
  Block &block = warp.block;
  const unsigned first = warp.index / kWarpgroupWarps * kWarpgroupWarps;
  if (first + kWarpgroupWarps > block.warps.size())
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, 0,
               "the warpgroup has fewer than 128 threads");
  warp.noteEffect();
  unsigned &arrived = block.atWgmma[first / kWarpgroupWarps];
  if (++arrived < kWarpgroupWarps) {
    warp.sleep();
    return false;
  }
  arrived = 0;
  for (unsigned index = first; index < first + kWarpgroupWarps; ++index) {
    Warp &other = block.warps[index];
    if (other.currentPc() != warp.currentPc())
      warp.fault(CUDA_ERROR_LAUNCH_FAILED, 0, other.describe(0),
                 " of the warpgroup is at another wgmma");
    for (const Slot slot :
         {instruction.operands[DescriptorA], instruction.operands[DescriptorB]})
      if (slot != kNoSlot &&
          other.row<uint64_t>(slot) != warp.row<uint64_t>(slot))
        warp.fault(CUDA_ERROR_LAUNCH_FAILED, 0, other.describe(0),
                   " of the warpgroup has another descriptor");
    other.wake();
  }
  return true;
}

template <typename InputA, typename InputB>
static void wgmma(Warp &warp, const Instruction &instruction, Mask mask) {
  constexpr unsigned kDepth = kSteps * kTileRowBytes / InputA::kBytes;
  const Kernel::Wgmma &form = warp.kernel.wgmmas[instruction.immediate];
  checkWholeWarp(warp, mask);
  checkFence(warp, form);
  if (!meetWarpgroup(warp, instruction))
    return;
  const auto &operands = instruction.operands;
  auto memberAt = [&](size_t panel) -> Warp & {
    return warp.block
        .warps[warp.index / kWarpgroupWarps * kWarpgroupWarps + panel / 2];
  };

  alignas(32) std::array<Panel, kRows / kTileRows> a;
  if (form.a.empty())
    readPanels<InputA>(
        warp, warp.row<uint64_t>(operands[DescriptorA])[0], form.transposesA,
        a.size(), [&](size_t index, const Panel &panel) { a[index] = panel; });
  else
    for (size_t index = 0; index < a.size(); ++index)
      for (size_t step = 0; step < kSteps; ++step)
        widenTile<InputA>(&memberAt(index).row(form.a[2 * step + index % 2]),
                          step, a[index]);

  const Accumulator accumulator = form.accumulator;
  const size_t registers = registersOf(accumulator);
  const size_t panels = form.sums.size() / (2 * registers);
  const std::array zeros{operands[Zero], operands[Zero]};
  readPanels<InputB>(
      warp, warp.row<uint64_t>(operands[DescriptorB])[0], form.transposesB,
      panels, [&](size_t column, const Panel &panel) {
        Columns columns;
        transpose<kDepth>(panel, columns);
        for (unsigned k = 0; form.negates && k < kDepth; ++k)
          columns[k] = -columns[k];
        for (size_t row = 0; row < a.size(); ++row) {
          Warp &member = memberAt(row);
          const Slot *sums = &form.sums[(2 * column + row % 2) * registers];
          accumulate(member, accumulator, multiply<kDepth>(a[row], columns),
                     member.row(operands[KeepsSums])[0] ? sums : zeros.data(),
                     sums);
        }
      });

  for (size_t panel = 0; panel < a.size(); panel += 2)
    for (const std::vector<Slot> *held : {&form.sums, &form.a})
      for (const Slot slot : *held)
        memberAt(panel).heldByWgmma[slot] = warp.cluster.timeline.now;
  const uint64_t flops = uint64_t{2} * kRows * panels * kTileRows * kDepth;
  warp.cluster.tally.mmaFlops += flops;
  warp.cluster.tally.wgmmaFlops += flops;
}

/// Takes the shape, which must suit inputs of type `input`, and gives its N.
static unsigned takeColumns(Decoder &decoder, Type input) {
  const std::string_view shape = decoder.takePrefixed("m64n").value_or("");
  unsigned columns = 0;
  const char *rest = std::from_chars(shape.begin(), shape.end(), columns).ptr;
  if (!columns || columns % kTileRows || columns > kMaxColumns ||
      std::string_view(rest, shape.end()) !=
          concat('k', kSteps * kTileRowBytes / bytesOf(input)))
    decoder.fail("the shape does not suit the type");
  return columns;
}

static void decodeWgmma(Decoder &decoder) {
  decoder.kernel.usesAsyncProxy = true;
  const Type sum = decoder.takeType();
  const Type a = decoder.takeType(), b = decoder.takeType();
  const Accumulator accumulator = takeAccumulator(decoder, sum);
  Kernel::Wgmma form;
  form.accumulator = accumulator;
  const unsigned sums =
      takeColumns(decoder, a) / kTileRows * 2 * registersOf(accumulator);
  for (const Operand &element : decoder.elements(0, sums))
    form.sums.push_back(decoder.result(element, Type::B32));
  if (decoder.operand(1).kind == Operand::Kind::List)
    for (const Operand &element : decoder.elements(1, size_t{2} * kSteps))
      form.a.push_back(decoder.source(element, Type::B32));

  size_t next = 4;
  if (!isInteger(a)) {
    form.negates = decoder.literal(next) != decoder.literal(next + 1);
    next += 2;
  }
  if (bytesOf(a) == 2) {
    form.transposesA = form.a.empty() && decoder.literal(next++);
    form.transposesB = decoder.literal(next++);
  }
  if (next != decoder.operandCount())
    decoder.fail("expected ", next, " operands");

  const std::array operands{form.a.empty() ? decoder.source(1, Type::B64)
                                           : kNoSlot,
                            decoder.source(2, Type::B64),
                            decoder.source(3, Type::Pred), decoder.constant(0)};
  const Handler run = forInputs(
      sum, a, b, []<typename A, typename B>() { return wgmma<A, B>; });
  decoder.emitConvergeAll();
  decoder.emit(run, operands).immediate = decoder.kernel.wgmmas.size();
  decoder.kernel.wgmmas.push_back(std::move(form));
}

static void checkRegisters(Warp &warp, const Instruction &instruction,
                           Mask mask) {
  for (const Slot slot : instruction.operands) {
    if (slot != kNoSlot)
      warp.fencesAtUse[slot] = warp.wgmmaFences;
    if (warp.heldByWgmma[slot] > warp.ordering.doneUpTo(Engine::Wgmma) &&
        warp.cluster.launch.settings.checks)
      warp.fault(CUDA_ERROR_LAUNCH_FAILED, firstLane(mask),
                 "a register of a wgmma is used before the wgmma.wait_group "
                 "that ends it");
  }
}

/// LLVM moves accumulators that are in flight, and ptxas removes those moves.
/// So a move is no use; it passes the hold on.
static void followMove(Warp &warp, const Instruction &instruction, Mask) {
  const Slot to = instruction.operands[0], from = instruction.operands[1];
  warp.heldByWgmma[to] = warp.heldByWgmma[from];
  warp.fencesAtUse[to] = warp.fencesAtUse[from];
}

void guardWgmmaRegisters(Kernel &kernel) {
  std::vector<bool> watched(kernel.rows);
  for (const Kernel::Wgmma &form : kernel.wgmmas)
    for (const std::vector<Slot> *held : {&form.sums, &form.a})
      for (const Slot slot : *held)
        watched[slot] = true;
  for (const Preset &preset : kernel.presets)
    watched[preset.slot] = false;
  const Handler move = copyRow(Type::B32);

  std::vector<Instruction> guarded;
  std::vector<uint32_t> newPc;
  for (const Instruction &instruction : kernel.code) {
    newPc.push_back(guarded.size());
    const bool moves = instruction.run == move;
    Instruction check = instruction;
    check.run = moves ? followMove : checkRegisters;
    check.counted = false;
    check.flow = Instruction::Flow::Next;
    std::ranges::replace_if(
        check.operands, [&](Slot slot) { return !watched[slot]; }, kNoSlot);
    if (moves ? check.operands[0] != kNoSlot
              : std::ranges::any_of(check.operands, std::identity())) {
      // Nothing may come between a converge() and its instruction.
      const bool converged = !guarded.empty() && guarded.back().run == converge;
      guarded.insert(guarded.end() - converged, check);
    }
    guarded.push_back(instruction);
  }
  for (Instruction &instruction : guarded)
    if (instruction.flow == Instruction::Flow::Jump)
      instruction.immediate = newPc[instruction.immediate];
  kernel.code = std::move(guarded);
}

static void decodeFence(Decoder &decoder) {
  decoder.emitConvergeAll();
  decoder.emit(
      [](Warp &warp, const Instruction &, Mask) { ++warp.wgmmaFences; });
}

/// The warps of a block share the registers that it started with. One that
/// wants more than are free waits for them.
template <bool Increases>
static void setRegisterCount(Warp &warp, const Instruction &instruction,
                             Mask mask) {
  const int taken =
      static_cast<int>(instruction.immediate) - warp.registerCount;
  if (Increases ? taken < 0 : taken > 0)
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, firstLane(mask),
               "the thread has ", warp.registerCount, " registers, so ",
               instruction.immediate, " is no ",
               Increases ? "increase" : "decrease");
  if (taken > warp.block.freeRegisters) {
    warp.notePoll(firstLane(mask));
    return warp.jump(mask, warp.currentPc());
  }
  warp.block.freeRegisters -= taken;
  warp.registerCount += taken;
  warp.noteEffect();
}

static void decodeSetmaxnreg(Decoder &decoder) {
  const bool increases = decoder.takeOne({"dec", "inc"});
  decoder.takeOne({"sync"});
  decoder.takeOne({"aligned"});
  decoder.takeType({Type::U32});
  const uint64_t count = decoder.literal(0);
  if (count < 24 || count > 256 || count % 8)
    decoder.fail("the count must be a multiple of 8 from 24 to 256");
  decoder.emitConvergeAll();
  decoder.emit(increases ? setRegisterCount<true> : setRegisterCount<false>)
      .immediate = count;
}

Rules wgmmaRules() {
  return {{"wgmma.mma_async.sync.aligned", decodeWgmma},
          {"wgmma.fence.sync.aligned", decodeFence},
          {"setmaxnreg", decodeSetmaxnreg}};
}

} // namespace raddle::sim
