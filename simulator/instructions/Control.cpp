//===- Control.cpp - Branches, calls, exits and special registers ---------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Barrier.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace raddle::sim {

static void decodeBranch(Decoder &decoder) {
  decoder.take("uni");
  decoder.emitJump(decoder.operand(0));
}

/// A chain of tests, one for each target.
static void decodeIndexedBranch(Decoder &decoder) {
  decoder.take("uni");
  const Slot index = decoder.source(0, Type::U32);
  const Slot chosen = decoder.temporary();
  const std::span targets = decoder.branchTargets(decoder.operand(1));
  decoder.emit(doNothing).counted = true;
  for (size_t number = 0; number < targets.size(); ++number) {
    // Lanes that the statement's guard leaves out must not jump.
    decoder.emit(copyRow(Type::Pred), {chosen, decoder.constant(0)}).guard =
        kNoSlot;
    decoder.emit(handler<bool, uint32_t, uint32_t>(std::equal_to()),
                 {chosen, index, decoder.constant(number)});
    Instruction &branch = decoder.emitJump(targets[number]);
    branch.guard = chosen;
    branch.guardNegated = false;
  }
  decoder.emit([](Warp &warp, const Instruction &, Mask mask) {
    warp.fault(CUDA_ERROR_INVALID_PC, firstLane(mask),
               "the index is beyond the list of targets");
  });
}

/// The one function that the driver provides. Its arguments are in local
/// memory.
static void decodeSetConditional(Decoder &decoder,
                                 std::span<const Operand> arguments) {
  if (arguments.size() != 2 || arguments[0].kind != Operand::Kind::Variable ||
      arguments[1].kind != Operand::Kind::Variable ||
      decoder.syntax.variables[arguments[0].value].size != sizeof(uint64_t) ||
      decoder.syntax.variables[arguments[1].value].size != sizeof(uint32_t))
    decoder.fail("the operands do not match cudaGraphSetConditional");
  decoder.emit(
      [](Warp &warp, const Instruction &instruction, Mask mask) {
        forEachLane(mask, [&](unsigned lane) {
          auto read = [&](auto value, size_t operand) {
            const size_t offset =
                warp.row<uint32_t>(instruction.operands[operand])[lane];
            std::memcpy(
                &value,
                &warp.local[size_t{lane} * warp.kernel.localBytes + offset],
                sizeof(value));
            return value;
          };
          if (!warp.cluster.launch.setConditional(read(uint64_t{}, 0),
                                                  read(uint32_t{}, 1)))
            warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
                       "this is no conditional handle of a running graph");
        });
      },
      {decoder.source(arguments[0], Type::U32),
       decoder.source(arguments[1], Type::U32)});
}

static void decodeCall(Decoder &decoder) {
  decoder.take("uni");
  const bool hasResults = decoder.operand(0).kind == Operand::Kind::List;
  auto listAt = [&](size_t index) {
    return index < decoder.operandCount()
               ? std::span(decoder.operand(index).elements)
               : std::span<const Operand>();
  };
  if (!hasResults && decoder.operand(0).name == "cudaGraphSetConditional")
    return decodeSetConditional(decoder, listAt(1));
  decoder.emitCall(decoder.operand(hasResults), listAt(0),
                   listAt(hasResults + 1));
}

static void decodeReturn(Decoder &decoder) {
  decoder.take("uni");
  decoder.emitReturn();
}

static void decodeExit(Decoder &decoder) {
  decoder
      .emit([](Warp &warp, const Instruction &, Mask mask) {
        endLanes(warp, mask, /*byExit=*/true);
      })
      .flow = Instruction::Flow::End;
}

static void decodeTrap(Decoder &decoder) {
  decoder
      .emit([](Warp &warp, const Instruction &, Mask mask) {
        warp.fault(CUDA_ERROR_LAUNCH_FAILED, firstLane(mask),
                   "the thread trapped");
      })
      .flow = Instruction::Flow::End;
}

Rules controlRules() {
  return {
      {"bra", decodeBranch},
      {"brx.idx", decodeIndexedBranch},
      {"call", decodeCall},
      {"ret", decodeReturn},
      {"exit", decodeExit},
      {"trap", decodeTrap},
      {"nanosleep.u32", [](Decoder &decoder) { decoder.emit(doNothing); }},
      // A launch starts only once the one before it has ended.
      {"griddepcontrol",
       [](Decoder &decoder) {
         decoder.kernel.waitsForEarlierGrid |=
             decoder.takeOne({"wait", "launch_dependents"}) == 0;
         decoder.emit(doNothing);
       }},
  };
}

using Specials = std::map<std::string, Preset, std::less<>>;

static const LaunchShape &shapeOf(const Warp &warp) {
  return warp.cluster.launch.shape;
}

template <size_t Axis>
static void addAxis(Specials &specials) {
  auto add = [&](const char *name, bool perBlock, auto special) {
    specials[concat(name, '.', "xyz"[Axis])] = {.special = special,
                                                .perBlock = perBlock};
  };
  add("%tid", false, [](const Warp &warp, unsigned lane) {
    return unflatten(warp.index * kWarpSize + lane, shapeOf(warp).block)[Axis];
  });
  add("%ntid", false,
      [](const Warp &warp, unsigned) { return shapeOf(warp).block[Axis]; });
  add("%ctaid", true,
      [](const Warp &warp, unsigned) { return warp.block.place[Axis]; });
  add("%nctaid", false,
      [](const Warp &warp, unsigned) { return shapeOf(warp).grid[Axis]; });
  add("%clusterid", true, [](const Warp &warp, unsigned) {
    return warp.block.place[Axis] / shapeOf(warp).cluster[Axis];
  });
  add("%nclusterid", false, [](const Warp &warp, unsigned) {
    return warp.cluster.launch.clusterGrid[Axis];
  });
  add("%cluster_ctaid", false, [](const Warp &warp, unsigned) {
    return unflatten(warp.block.rank, shapeOf(warp).cluster)[Axis];
  });
  add("%cluster_nctaid", false,
      [](const Warp &warp, unsigned) { return shapeOf(warp).cluster[Axis]; });
}

static Specials makeSpecials() {
  Specials specials;
  addAxis<0>(specials);
  addAxis<1>(specials);
  addAxis<2>(specials);
  auto add = [&](const char *name, auto special) {
    specials[name] = {.special = special};
  };
  add("%laneid", [](const Warp &, unsigned lane) { return lane; });
  add("%warpid", [](const Warp &warp, unsigned) { return warp.index; });
  add("%lanemask_eq", [](const Warp &, unsigned lane) { return 1U << lane; });
  add("%lanemask_lt",
      [](const Warp &, unsigned lane) { return ~(kAllLanes << lane); });
  add("%lanemask_le",
      [](const Warp &, unsigned lane) { return ~(kAllLanes << lane << 1); });
  add("%lanemask_ge",
      [](const Warp &, unsigned lane) { return kAllLanes << lane; });
  add("%lanemask_gt",
      [](const Warp &, unsigned lane) { return kAllLanes << lane << 1; });
  add("%cluster_ctarank",
      [](const Warp &warp, unsigned) { return warp.block.rank; });
  add("%cluster_nctarank", [](const Warp &warp, unsigned) {
    return warp.cluster.launch.blocksPerCluster;
  });
  // No time passes. CUDA's barriers read it to choose how long to sleep.
  add("%globaltimer", [](const Warp &, unsigned) { return 0U; });
  add("%nsmid",
      [](const Warp &warp, unsigned) { return shapeOf(warp).multiprocessors; });
  add("%dynamic_smem_size", [](const Warp &warp, unsigned) {
    return shapeOf(warp).dynamicSharedBytes;
  });
  return specials;
}

std::optional<Preset> specialRegister(std::string_view name) {
  static const Specials specials = makeSpecials();
  const auto found = specials.find(name);
  return found == specials.end() ? std::nullopt : std::optional(found->second);
}

} // namespace raddle::sim
