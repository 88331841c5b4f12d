//===- Operands.cpp - The Decoder's modifiers and operands ----------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Memory.h"
#include "simulator/ptx/Syntax.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace raddle::sim {

using Kind = Operand::Kind;

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::count(modifiers, modifier);
}

bool Decoder::take(std::string_view modifier) {
  return takeAny({modifier}).has_value();
}

std::optional<unsigned>
Decoder::takeAny(std::initializer_list<std::string_view> choices) {
  const auto found = std::ranges::find_first_of(modifiers, choices);
  if (found == modifiers.end())
    return std::nullopt;
  const unsigned index = std::ranges::find(choices, *found) - choices.begin();
  modifiers.erase(found);
  return index;
}

unsigned Decoder::takeOne(std::initializer_list<std::string_view> choices) {
  const std::optional<unsigned> index = takeAny(choices);
  if (!index)
    fail("expected a modifier such as .", *choices.begin());
  return *index;
}

std::optional<std::string_view> Decoder::takePrefixed(std::string_view prefix) {
  for (const std::string_view modifier : modifiers)
    if (modifier.starts_with(prefix) && take(modifier))
      return modifier.substr(prefix.size());
  return std::nullopt;
}

Type Decoder::peekType() const {
  for (const std::string_view modifier : modifiers)
    if (const std::optional<Type> type = typeNamed(modifier))
      return *type;
  fail("missing or unsupported type");
}

Type Decoder::takeType() {
  const Type type = peekType();
  modifiers.erase(std::ranges::find(modifiers, type, typeNamed));
  return type;
}

Type Decoder::takeType(std::initializer_list<Type> allowed) {
  if (!std::ranges::count(allowed, peekType()))
    fail("unsupported type");
  return takeType();
}

Space Decoder::takeSpace() {
  constexpr std::array kSpaces{Space::Global, Space::Const,  Space::Local,
                               Space::Shared, Space::Shared, Space::Shared,
                               Space::Param,  Space::Param,  Space::Param};
  const auto index =
      takeAny({"global", "const", "local", "shared", "shared::cta",
               "shared::cluster", "param", "param::entry", "param::func"});
  return index ? kSpaces[*index] : Space::Generic;
}

Semantics Decoder::takeSemantics(Semantics semantics) {
  take("weak");
  if (const auto order =
          takeAny({"relaxed", "acquire", "release", "acq_rel", "volatile"})) {
    semantics.strong = true;
    semantics.acquires = *order & 1;
    semantics.releases = *order & 2;
  }
  if (const auto scope = takeAny({"cta", "cluster", "gpu", "sys"}))
    semantics.beyondCluster = *scope >= 2;
  return semantics;
}

void Decoder::takeCacheHints() {
  takeAny({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  while (takePrefixed("L1::") || takePrefixed("L2::"))
    ;
}

const Operand &Decoder::operand(size_t index) const {
  if (index >= operandCount())
    fail("too few operands");
  return statement->operands[index];
}

std::span<const Operand> Decoder::elements(size_t index, size_t count) const {
  const Operand &list = operand(index);
  const auto found =
      list.kind == Kind::List ? std::span(list.elements) : std::span(&list, 1);
  if (found.size() != count)
    fail("operand ", index + 1, " must have ", count, " elements");
  return found;
}

uint64_t Decoder::literal(size_t index) const {
  if (operand(index).kind != Kind::Integer)
    fail("operand ", index + 1, " must be an integer literal");
  return operand(index).value;
}

Slot Decoder::newSlot(bool wide) {
  if (kernel.rows + 2 > std::numeric_limits<Slot>::max())
    fail("too many registers are live");
  return std::exchange(kernel.rows, kernel.rows + 1 + wide);
}

Slot Decoder::reuseSlot(bool wide) {
  std::vector<Slot> &slots = freeSlots[wide];
  if (slots.empty())
    return newSlot(wide);
  const Slot slot = slots.back();
  slots.pop_back();
  return slot;
}

bool Decoder::isWide(const Operand &reg) const {
  return bytesOf(frame->function.registers[reg.value]) == 8;
}

Slot Decoder::slotOf(const Operand &reg) {
  Slot &slot = frame->slots[reg.value];
  if (slot == kNoSlot)
    slot = frame->isShortLived[reg.value] ? reuseSlot(isWide(reg))
                                          : newSlot(isWide(reg));
  return slot;
}

Slot Decoder::temporary(Type type) {
  const bool wide = bytesOf(type) == 8;
  return temporaries.emplace_back(reuseSlot(wide), wide).first;
}

Slot Decoder::carry() {
  if (carrySlot == kNoSlot)
    carrySlot = newSlot(/*wide=*/false);
  return carrySlot;
}

bool Decoder::isPredicate(const Operand &operand) const {
  return operand.kind == Kind::Register &&
         frame->function.registers[operand.value] == Type::Pred;
}

Slot Decoder::constant(uint64_t bits, Type type) {
  const bool wide = bytesOf(type) == 8;
  if (!wide)
    bits = static_cast<uint32_t>(bits);
  Slot &slot = constants[{bits, wide}];
  if (slot == kNoSlot) {
    slot = newSlot(wide);
    kernel.presets.push_back({.slot = slot, .wide = wide, .constant = bits});
  }
  return slot;
}

/// Local variables, and the parameters of calls, get their place at first use.
uint64_t Decoder::addressOf(const Operand &variable) {
  const Variable &declared = syntax.variables[variable.value];
  if (!addresses.contains(variable.value)) {
    constexpr uint64_t kMaxLocalBytes = 512 << 10;
    if (declared.space != Space::Local && declared.space != Space::Param)
      fail(declared.name, " is not defined in this module");
    const uint64_t start = alignUp(kernel.localBytes, declared.alignment);
    if (start + declared.size > kMaxLocalBytes)
      fail("a thread has at most ", kMaxLocalBytes, " bytes of local memory");
    addresses[variable.value] = start;
    kernel.localBytes = start + declared.size;
  }
  return addresses[variable.value] + variable.offset;
}

Slot Decoder::source(const Operand &operand, Type type) {
  const bool wide = bytesOf(type) == 8;
  switch (operand.kind) {
  case Kind::Register:
    if (operand.offset || (wide && !isWide(operand)))
      fail("a register does not suit its type");
    if (operand.negated)
      return compute(handler<bool, bool>([](bool p) { return !p; }), type,
                     {slotOf(operand)});
    if (!wide && isWide(operand))
      return compute(convertInteger(Type::U32, Type::U64), type,
                     {slotOf(operand)});
    return slotOf(operand);
  case Kind::Variable:
    return constant(addressOf(operand), type);
  case Kind::Integer:
  case Kind::Float32:
  case Kind::Float64:
    return constant(literalBits(operand, type), type);
  case Kind::Name: {
    Slot &slot = specials[operand.name];
    if (slot == kNoSlot) {
      std::optional<Preset> preset = specialRegister(operand.name);
      if (!preset)
        fail("unknown name ", operand.name);
      slot = preset->slot = newSlot(/*wide=*/false);
      kernel.presets.push_back(*preset);
    }
    return wide ? compute(convertInteger(type, Type::U32), type, {slot}) : slot;
  }
  default:
    fail("expected a register or a literal");
  }
}

Slot Decoder::result(const Operand &operand, Type type) {
  if (operand.kind == Kind::Sink)
    return kNoSlot;
  if (operand.kind != Kind::Register)
    fail("the result ", operand.name, " is no register");
  if (isWide(operand) == (bytesOf(type) == 8))
    return slotOf(operand);
  if (!isWide(operand))
    fail("a register does not suit its type");
  const Slot narrow = temporary();
  emitLater(convertInteger(Type::S64, isSigned(type) ? Type::S32 : Type::U32),
            {slotOf(operand), narrow});
  return narrow;
}

std::optional<uint64_t> Decoder::kernelParameter(size_t index) const {
  const Operand &brackets = operand(index);
  if (brackets.kind != Kind::Address || frame->caller)
    return std::nullopt;
  const Operand &base = brackets.elements[0];
  if (base.kind != Kind::Variable ||
      !std::ranges::count(frame->function.parameters, base.value))
    return std::nullopt;
  return addresses.at(base.value) + brackets.offset;
}

Decoder::Address Decoder::address(size_t index, Space space) {
  const Operand &brackets = operand(index);
  if (brackets.kind != Kind::Address)
    fail("operand ", index + 1, " must be an address");
  if (!std::in_range<int32_t>(brackets.offset))
    fail("an offset must fit in 32 bits");
  const auto offset = static_cast<int32_t>(brackets.offset);
  const Operand &base = brackets.elements[0];
  const bool named = base.kind == Kind::Variable;
  if (named && space == Space::Generic)
    space = syntax.variables[base.value].space;
  if (space == Space::Param && !kernelParameter(index) &&
      (named || frame->caller))
    space = Space::Local;
  if (base.kind == Kind::Register)
    return {space, slotOf(base), isWide(base), offset};
  return {space, source(base, Type::U64), true, offset};
}

Slot Decoder::addressValue(size_t index, Type type) {
  const Address parts = address(index, Space::Generic);
  Slot value = parts.base;
  if (parts.wide != (bytesOf(type) == 8))
    value = compute(convertInteger(type, parts.wide ? Type::U64 : Type::U32),
                    type, {value});
  const uint64_t added =
      parts.offset + (parts.space == Space::Shared ? 0 : windowOf(parts.space));
  if (!added)
    return value;
  return compute(
      forRow(type,
             []<typename T>() { return uniformHandler<T, 2>(std::plus()); }),
      type, {value, constant(added, type)});
}

} // namespace raddle::sim
