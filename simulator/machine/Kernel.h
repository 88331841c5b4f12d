//===- Kernel.h - A kernel, decoded for execution -------------------------===//
//
// Decoding inlines every call, and turns each PTX statement into one or a few
// Instructions. Every operand of those, be it a register, a predicate, a
// literal or a special register, is a row of 32 values in the warp's register
// file, so that a handler is a plain loop over arrays.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_KERNEL_H
#define RADDLE_SIMULATOR_MACHINE_KERNEL_H

#include "simulator/Support.h"
#include "simulator/ptx/Syntax.h"

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace raddle::sim {

class Warp;
struct Instruction;

/// The index of a row: 32 values of up to 32 bits. Values of 64 bits take two
/// rows in a run. A true predicate is all ones.
using Slot = uint16_t;
/// Stands for an absent operand. What is written to it is lost.
constexpr Slot kNoSlot = 0;

/// Executes `instruction` in the lanes of `mask`, which is not empty.
using Handler = void (*)(Warp &warp, const Instruction &instruction, Mask mask);

/// How an access takes part in the memory model.
struct Semantics {
  bool strong : 1 = false; ///< Atomic, volatile or at least relaxed.
  bool acquires : 1 = false;
  bool releases : 1 = false;
  bool beyondCluster : 1 = false; ///< The scope is .gpu or .sys.
  bool nonCoherent : 1 = false;   ///< It takes memory to be constant.
};

struct Instruction {
  enum class Flow : uint8_t { Next, Jump, End };

  Handler run = nullptr;
  Slot guard = kNoSlot;
  bool guardNegated = false;
  /// One Instruction of each PTX statement counts as executed.
  bool counted = false;
  /// Where the lanes go whose guard holds. A jump's target is `immediate`.
  Flow flow = Flow::Next;

  // For an access: the address is that in row `base`, plus `offset`.
  Space space = Space::Generic;
  Semantics semantics;
  bool wideBase = false;
  Slot base = kNoSlot;
  int32_t offset = 0;

  uint32_t site = 0; ///< Into Kernel::sites.
  uint32_t immediate = 0;
  std::array<Slot, 16> operands{}; ///< Results first.
};

/// A row that is filled before a warp starts.
struct Preset {
  Slot slot = kNoSlot;
  bool wide = false;
  uint64_t constant = 0;
  /// For a special register, its value in a lane.
  uint32_t (*special)(const Warp &, unsigned lane) = nullptr;
  /// Whether the value depends on the block, and then not on the lane.
  bool perBlock = false;
};

/// What a matrix product adds to.
enum class Accumulator : uint8_t { F32, F16, S32, SaturatedS32 };

/// The first shared address. Like a GPU, the simulator keeps the first KiB.
constexpr uint32_t kSharedBase = 1024;

struct Kernel {
  struct Parameter {
    uint32_t offset, size;
  };
  /// What does not fit in the Instruction of a wgmma.
  struct Wgmma {
    std::vector<Slot> sums, a; ///< `a` is empty if A is in shared memory.
    Accumulator accumulator = Accumulator::F32;
    bool negates = false, transposesA = false, transposesB = false;
  };
  struct Site {
    std::string opcode;
    Location location;
  };

  /// "st.global.f32 at model.mlir:4:8 (PTX line 31)"
  std::string describe(const Instruction &instruction) const;

  std::string name;
  LaunchBounds bounds;
  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  uint32_t staticSharedBytes = 0;
  uint32_t localBytes = 0; ///< For each thread.
  uint32_t rows = 0;
  bool waitsForEarlierGrid = false; ///< It has a `griddepcontrol.wait`.

  /// Ordered as layOut() describes.
  std::vector<Instruction> code;
  std::vector<Preset> presets;
  std::vector<Wgmma> wgmmas;
  std::vector<Site> sites;
  std::map<unsigned, std::string> files;

  // What lets the race detector do less.
  unsigned narrowestGlobalWrite = 16, narrowestSharedWrite = 16;
  bool usesAsyncProxy = false;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_KERNEL_H
