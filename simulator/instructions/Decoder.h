//===- Decoder.h - From PTX statements to Instructions --------------------===//
//
// Each family of instructions has a file with its handlers and a table of
// decoding rules. A rule takes the modifiers that it understands, and emits
// Instructions; a modifier that is left over is an error.
//
// A modifier such as .ftz or .sat becomes an Instruction of its own, before or
// after the main one, which keeps the number of handlers small.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_INSTRUCTIONS_DECODER_H
#define RADDLE_SIMULATOR_INSTRUCTIONS_DECODER_H

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace raddle::sim {

class Decoder;

/// By the start of an opcode: "add", "cp.async.bulk". The longest match wins.
using Rules = std::map<std::string_view, void (*)(Decoder &)>;
Rules integerRules();
Rules floatRules();
Rules compareRules();
Rules convertRules();
Rules loadStoreRules();
Rules controlRules();
Rules collectiveRules();
Rules matrixRules();
Rules asyncCopyRules();
Rules mbarrierRules();
Rules bulkCopyRules();
Rules wgmmaRules();

/// The special register called `name`, with no slot yet.
std::optional<Preset> specialRegister(std::string_view name);

/// `globals` has the address of each global and constant variable.
Kernel decodeKernel(const Syntax &syntax, const Function &entry,
                    const std::map<size_t, uint64_t> &globals);

class Decoder {
public:
  Decoder(const Syntax &syntax, const std::map<size_t, uint64_t> &globals)
      : syntax(syntax), addresses(globals) {}
  void decodeEntry(const Function &entry);

  // The modifiers of the statement, without their dots.

  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  /// Takes the first modifier that is among `choices`, and gives its index.
  std::optional<unsigned>
  takeAny(std::initializer_list<std::string_view> choices);
  unsigned takeOne(std::initializer_list<std::string_view> choices);
  /// Takes the first modifier that starts with `prefix`, and gives the rest.
  std::optional<std::string_view> takePrefixed(std::string_view prefix);
  /// The first type among the modifiers.
  Type peekType() const;
  Type takeType();
  Type takeType(std::initializer_list<Type> allowed);
  Space takeSpace();
  /// Takes the likes of .relaxed.gpu, which change `semantics`.
  Semantics takeSemantics(Semantics semantics = {});
  /// Takes the cache modifiers, which have no effect here.
  void takeCacheHints();

  // Operands.

  size_t operandCount() const { return statement->operands.size(); }
  const Operand &operand(size_t index) const;
  /// The `count` elements of a list. Any other operand is a list of one.
  std::span<const Operand> elements(size_t index, size_t count) const;
  uint64_t literal(size_t index) const;
  Slot source(const Operand &operand, Type type);
  Slot source(size_t index, Type type) { return source(operand(index), type); }
  Slot result(const Operand &operand, Type type);
  Slot result(size_t index, Type type) { return result(operand(index), type); }
  Slot constant(uint64_t bits, Type type = Type::B32);
  /// A row that lasts until the end of the statement.
  Slot temporary(Type type = Type::B32);
  /// The row of the flag that add.cc and its like pass on.
  Slot carry();
  bool isPredicate(const Operand &operand) const;

  struct Address {
    Space space;
    Slot base;
    bool wide;
    int32_t offset;
  };
  Address address(size_t index, Space space);
  /// A row that holds the whole of an address: a shared or a generic one.
  Slot addressValue(size_t index, Type type);
  /// The offset that an address names in the kernel's parameters, if it does.
  std::optional<uint64_t> kernelParameter(size_t index) const;

  // Output.

  /// Appends an Instruction under the statement's guard.
  Instruction &emit(Handler run, std::span<const Slot> operands);
  Instruction &emit(Handler run, std::initializer_list<Slot> operands = {}) {
    return emit(run, std::span(operands));
  }
  Instruction &emitAccess(Handler run, const Address &address,
                          std::span<const Slot> operands);
  /// Emits `run` into a temporary, and returns that.
  Slot compute(Handler run, Type type, std::initializer_list<Slot> sources);
  /// Emits `run` on a result and sources, which are all the operands.
  void emitPlain(Handler run, Type resultType,
                 std::initializer_list<Type> sourceTypes);
  /// Emits `run` once the rule has ended.
  void emitLater(Handler run, std::initializer_list<Slot> operands);
  /// Makes the next Instruction wait for the lanes that row `members` names.
  void emitConverge(Slot members, bool atAnyInstruction = false);
  void emitConvergeAll() { emitConverge(constant(kAllLanes)); }
  Instruction &emitJump(const Operand &label);
  void emitReturn();
  void emitCall(const Operand &callee, std::span<const Operand> results,
                std::span<const Operand> arguments);
  std::span<const Operand> branchTargets(const Operand &label) const;
  /// Tells the race detector that the kernel writes `width` bytes at a time.
  void noteWrite(Space space, unsigned width);

  template <typename... Parts>
  [[noreturn]] void fail(const Parts &...parts) const {
    throw Fault(CUDA_ERROR_INVALID_PTX, "PTX line ",
                statement->location.ptxLine, ": ", statement->opcode, ": ",
                parts...);
  }

  const Syntax &syntax;
  Kernel kernel;

private:
  /// One inlined copy of a function.
  struct Frame {
    const Function &function;
    const Frame *caller;
    size_t firstLabel; ///< Into `labels`; one more than it declares is its end.
    std::vector<Slot> slots;
    /// For each register, whether it lives within one basic block, and for each
    /// statement, those of that kind that it is the last to name.
    std::vector<bool> isShortLived;
    std::vector<std::vector<size_t>> lastUses;
  };

  void placeSharedVariables(const Function &entry);
  void decodeBody(const Function &function);
  void findLifetimes();
  void decodeStatement(const Statement &next);
  void applyRule();
  Slot newSlot(bool wide);
  Slot reuseSlot(bool wide);
  Slot slotOf(const Operand &reg);
  bool isWide(const Operand &reg) const;
  uint64_t addressOf(const Operand &variable);
  uint32_t newLabel();

  std::map<size_t, uint64_t> addresses;
  std::map<std::pair<uint64_t, bool>, Slot> constants;
  std::map<std::string, Slot> specials;
  std::array<std::vector<Slot>, 2> freeSlots; ///< Narrow and wide.
  std::vector<uint32_t> labels;               ///< The pc of each.
  Frame *frame = nullptr;
  Slot carrySlot = kNoSlot;

  const Statement *statement = nullptr;
  std::vector<std::string_view> modifiers;
  Instruction blank; ///< With the statement's guard and site.
  std::vector<Instruction> later;
  std::vector<std::pair<Slot, bool>> temporaries;
};

/// Orders the basic blocks of `code` so that each follows all that lead to it,
/// back edges aside, and each loop is one run that ends in its only back edge.
std::vector<Instruction> layOut(const std::vector<Instruction> &code);

/// Puts a check before each Instruction that names a register of a wgmma.
void guardWgmmaRegisters(Kernel &kernel);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_INSTRUCTIONS_DECODER_H
