//===- Decoder.cpp - Walks a kernel and the functions that it calls -------===//

#include "simulator/instructions/Decoder.h"

#include "simulator/Support.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Barrier.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace raddle::sim {

using Kind = Operand::Kind;

constexpr uint64_t kMaxParameterBytes = 32764;
// Calls are inlined, so a short text can stand for a kernel of any size.
constexpr size_t kMaxInstructions = 1 << 20;
constexpr unsigned kMaxCallDepth = 256;

template <typename Visit>
static void walk(std::span<const Operand> operands, Visit &&visit) {
  for (const Operand &operand : operands) {
    visit(operand);
    walk(operand.elements, visit);
  }
}

static void endThreads(Warp &warp, const Instruction &, Mask mask) {
  endLanes(warp, mask, /*byExit=*/false);
}

Kernel decodeKernel(const Syntax &syntax, const Function &entry,
                    const std::map<size_t, uint64_t> &globals) {
  Decoder decoder(syntax, globals);
  decoder.decodeEntry(entry);
  return std::move(decoder.kernel);
}

void Decoder::decodeEntry(const Function &entry) {
  kernel.name = entry.name;
  kernel.bounds = entry.bounds;
  kernel.files = syntax.files;
  kernel.rows = 2; // kNoSlot, which may be written 64 bits wide.
  for (const size_t index : entry.parameters) {
    const Variable &variable = syntax.variables[index];
    const uint32_t offset = alignUp(kernel.parameterBytes, variable.alignment);
    if (offset + variable.size > kMaxParameterBytes)
      throw Fault(CUDA_ERROR_INVALID_PTX, "kernel ", entry.name,
                  " has more than ", kMaxParameterBytes,
                  " bytes of parameters");
    kernel.parameters.push_back({offset, static_cast<uint32_t>(variable.size)});
    kernel.parameterBytes = offset + variable.size;
    addresses[index] = offset;
  }
  placeSharedVariables(entry);
  kernel.sites.push_back({"the end of the kernel", {}});

  decodeBody(entry);
  blank = {};
  emit(endThreads).flow = Instruction::Flow::End;
  for (Instruction &instruction : kernel.code)
    if (instruction.flow == Instruction::Flow::Jump)
      instruction.immediate = labels[instruction.immediate];
  kernel.localBytes = alignUp(kernel.localBytes, 16);
  if (!kernel.wgmmas.empty())
    guardWgmmaRegisters(kernel);
  kernel.code = layOut(kernel.code);
}

void Decoder::placeSharedVariables(const Function &entry) {
  std::set<size_t> used;
  std::vector<const Function *> reached{&entry};
  std::set<const Function *> seen{&entry};
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Statement &each : reached[next]->statements) {
      walk(each.operands, [&](const Operand &operand) {
        if (operand.kind == Kind::Variable &&
            syntax.variables[operand.value].space == Space::Shared)
          used.insert(operand.value);
        const auto callee = syntax.functions.find(operand.name);
        if (callee != syntax.functions.end() &&
            seen.insert(&callee->second).second)
          reached.push_back(&callee->second);
      });
    }
  }
  // All extern variables start where the dynamic shared memory does.
  uint64_t end = 0, dynamicAlignment = 1;
  for (const size_t index : used) {
    const Variable &variable = syntax.variables[index];
    if (variable.isExtern) {
      dynamicAlignment = std::max(dynamicAlignment, variable.alignment);
      continue;
    }
    addresses[index] = kSharedBase + alignUp(end, variable.alignment);
    end = alignUp(end, variable.alignment) + variable.size;
  }
  constexpr uint64_t kMaxStaticSharedBytes = 48 << 10;
  end = alignUp(end, dynamicAlignment);
  if (end > kMaxStaticSharedBytes)
    throw Fault(CUDA_ERROR_INVALID_PTX, "kernel ", entry.name, " declares ",
                end, " bytes of shared memory; beyond ", kMaxStaticSharedBytes,
                " it must be dynamic");
  kernel.staticSharedBytes = end;
  for (const size_t index : used)
    addresses.try_emplace(index, kSharedBase + kernel.staticSharedBytes);
}

uint32_t Decoder::newLabel() {
  labels.push_back(0);
  return labels.size() - 1;
}

void Decoder::decodeBody(const Function &function) {
  Frame own{function, frame, labels.size(), {}, {}, {}};
  own.slots.resize(function.registers.size(), kNoSlot);
  labels.resize(labels.size() + function.labels.size() + 1);
  Frame *const caller = std::exchange(frame, &own);
  findLifetimes();

  size_t label = 0;
  auto placeLabels = [&](size_t position) {
    for (; label < function.labels.size() &&
           function.labels[label].statement == position;
         ++label)
      labels[own.firstLabel + label] = kernel.code.size();
  };
  for (size_t index = 0; index < function.statements.size(); ++index) {
    placeLabels(index);
    decodeStatement(function.statements[index]);
    for (const size_t reg : own.lastUses[index])
      if (own.slots[reg] != kNoSlot)
        freeSlots[bytesOf(function.registers[reg]) == 8].push_back(
            own.slots[reg]);
  }
  placeLabels(function.statements.size());
  labels[own.firstLabel + label] = kernel.code.size();
  frame = caller;
}

/// Compilers name thousands of registers, most of them for a few lines. Those
/// share rows, so that a warp's register file stays in the host's cache.
void Decoder::findLifetimes() {
  const Function &function = frame->function;
  std::vector<bool> startsBlock(function.statements.size() + 1);
  for (const Label &label : function.labels)
    startsBlock[label.statement] = true;

  constexpr size_t kNever = ~size_t{0};
  std::vector<size_t> lastUse(function.registers.size(), kNever);
  std::vector<bool> &isShortLived = frame->isShortLived;
  isShortLived.resize(function.registers.size());
  size_t blockStart = 0;
  for (size_t index = 0; index < function.statements.size(); ++index) {
    const Statement &each = function.statements[index];
    if (startsBlock[index])
      blockStart = index;
    auto note = [&](const Operand &operand, bool overwrites) {
      if (operand.kind != Kind::Register)
        return;
      const size_t last = std::exchange(lastUse[operand.value], index);
      if (last == kNever)
        isShortLived[operand.value] = overwrites;
      else if (last < blockStart)
        isShortLived[operand.value] = false;
    };
    if (each.guard)
      note(*each.guard, false);
    if (each.operands.empty())
      continue;
    const std::span operands(each.operands);
    walk(operands.subspan(1), [&](const Operand &use) { note(use, false); });
    const bool overwrites = !each.guard && operands[0].kind != Kind::Address;
    walk(operands.first(1), [&](const Operand &def) { note(def, overwrites); });
    // A wgmma goes on using its registers after its statement.
    if (each.opcode.starts_with("wgmma"))
      walk(operands, [&](const Operand &held) {
        if (held.kind == Kind::Register)
          isShortLived[held.value] = false;
      });
  }
  frame->lastUses.resize(function.statements.size());
  for (size_t reg = 0; reg < lastUse.size(); ++reg)
    if (isShortLived[reg])
      frame->lastUses[lastUse[reg]].push_back(reg);
}

void Decoder::decodeStatement(const Statement &next) {
  statement = &next;
  blank = {};
  blank.site = kernel.sites.size();
  kernel.sites.push_back({next.opcode, next.location});
  if (next.guard) {
    if (next.guard->kind != Kind::Register)
      fail("the guard is no register");
    Slot guard = slotOf(*next.guard);
    bool overwritesGuard = false;
    walk(next.operands, [&](const Operand &operand) {
      overwritesGuard |=
          operand.kind == Kind::Register && operand.value == next.guard->value;
    });
    if (overwritesGuard)
      guard = compute(copyRow(Type::Pred), Type::Pred, {guard});
    blank.guard = guard;
    blank.guardNegated = next.guard->negated;
  }

  const size_t first = kernel.code.size();
  applyRule();
  if (!modifiers.empty())
    fail("unknown modifier .", modifiers.front());
  // Unless the rule has chosen another, the last Instruction is the main one.
  if (std::ranges::none_of(std::span(kernel.code).subspan(first),
                           &Instruction::counted))
    kernel.code.back().counted = true;
  kernel.code.insert(kernel.code.end(), later.begin(), later.end());
  later.clear();
  for (const auto &[slot, wide] : std::exchange(temporaries, {}))
    freeSlots[wide].push_back(slot);
}

void Decoder::applyRule() {
  static const Rules rules = [] {
    Rules all;
    for (auto family :
         {integerRules, floatRules, compareRules, convertRules, loadStoreRules,
          controlRules, collectiveRules, matrixRules, asyncCopyRules,
          mbarrierRules, bulkCopyRules, wgmmaRules})
      all.merge(family());
    return all;
  }();

  modifiers.clear();
  std::string_view name = statement->opcode;
  while (!rules.contains(name)) {
    const size_t dot = name.rfind('.');
    if (dot == std::string_view::npos)
      fail("unknown instruction");
    modifiers.insert(modifiers.begin(), name.substr(dot + 1));
    name = name.substr(0, dot);
  }
  rules.at(name)(*this);
}

Instruction &Decoder::emit(Handler run, std::span<const Slot> operands) {
  if (!run)
    fail("unsupported type");
  if (operands.size() > blank.operands.size())
    fail("too many operands");
  if (kernel.code.size() >= kMaxInstructions)
    fail("with its calls inlined, the kernel has more than ", kMaxInstructions,
         " instructions");
  Instruction &instruction = kernel.code.emplace_back(blank);
  instruction.run = run;
  std::ranges::copy(operands, instruction.operands.begin());
  return instruction;
}

Instruction &Decoder::emitAccess(Handler run, const Address &address,
                                 std::span<const Slot> operands) {
  Instruction &instruction = emit(run, operands);
  instruction.space = address.space;
  instruction.base = address.base;
  instruction.wideBase = address.wide;
  instruction.offset = address.offset;
  return instruction;
}

Slot Decoder::compute(Handler run, Type type,
                      std::initializer_list<Slot> sources) {
  std::vector<Slot> operands{temporary(type)};
  operands.insert(operands.end(), sources);
  return emit(run, operands).operands[0];
}

void Decoder::emitPlain(Handler run, Type resultType,
                        std::initializer_list<Type> sourceTypes) {
  if (operandCount() != sourceTypes.size() + 1)
    fail("expected ", sourceTypes.size() + 1, " operands");
  std::vector<Slot> operands{result(0, resultType)};
  for (const Type type : sourceTypes)
    operands.push_back(source(operands.size(), type));
  emit(run, operands);
}

void Decoder::emitLater(Handler run, std::initializer_list<Slot> operands) {
  later.push_back(emit(run, operands));
  kernel.code.pop_back();
}

void Decoder::emitConverge(Slot members, bool atAnyInstruction) {
  emit(converge, {members}).immediate = atAnyInstruction;
}

static Instruction &asJump(Instruction &instruction, size_t label) {
  instruction.flow = Instruction::Flow::Jump;
  instruction.immediate = label;
  return instruction;
}

Instruction &Decoder::emitJump(const Operand &label) {
  if (label.kind != Kind::Label)
    fail("unknown label ", label.name);
  return asJump(emit(jump), frame->firstLabel + label.value);
}

std::span<const Operand> Decoder::branchTargets(const Operand &label) const {
  if (label.kind != Kind::Label)
    fail("unknown label ", label.name);
  return frame->function.labels[label.value].branchTargets;
}

void Decoder::emitReturn() {
  if (frame->caller)
    asJump(emit(jump), frame->firstLabel + frame->function.labels.size());
  else
    emit(endThreads).flow = Instruction::Flow::End;
}

void Decoder::emitCall(const Operand &callee, std::span<const Operand> results,
                       std::span<const Operand> arguments) {
  const auto found = syntax.functions.find(callee.name);
  if (found == syntax.functions.end() || found->second.isKernel)
    fail("the callee ", callee.name, " is no function of this module");
  const Function &function = found->second;
  unsigned depth = 0;
  for (const Frame *outer = frame; outer; outer = outer->caller, ++depth)
    if (&outer->function == &function)
      fail("recursion is not supported");
  if (depth > kMaxCallDepth)
    fail("calls nest more than ", kMaxCallDepth, " deep");

  // The callee's parameters are the caller's variables under other names.
  auto bind = [&](std::span<const size_t> formal,
                  std::span<const Operand> actual) {
    if (formal.size() != actual.size())
      fail("the operands do not match ", function.name);
    for (size_t index = 0; index < formal.size(); ++index) {
      if (actual[index].kind != Kind::Variable)
        fail("the operands of a call must be .param variables");
      addresses[formal[index]] = addressOf(actual[index]);
    }
  };
  bind(function.results, results);
  bind(function.parameters, arguments);

  const uint32_t after = newLabel();
  emit(doNothing).counted = true;
  if (blank.guard != kNoSlot)
    asJump(emit(jump), after).guardNegated = !blank.guardNegated;
  decodeBody(function);
  labels[after] = kernel.code.size();
}

void Decoder::noteWrite(Space space, unsigned width) {
  if (space == Space::Global || space == Space::Generic)
    kernel.narrowestGlobalWrite = std::min(kernel.narrowestGlobalWrite, width);
  if (space == Space::Shared || space == Space::Generic)
    kernel.narrowestSharedWrite = std::min(kernel.narrowestSharedWrite, width);
}

} // namespace raddle::sim
