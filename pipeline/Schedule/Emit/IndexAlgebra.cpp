//===- IndexAlgebra.cpp - Symbolic index arithmetic for emitters ----------===//

#include "pipeline/Schedule/Emit/IndexAlgebra.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

/// No vector has more lanes, so no greater factor is worth knowing.
static constexpr int64_t kMaxLanes = GpuTarget::kVectorBytes;

static int64_t getLaneFactor(int64_t value) {
  return std::gcd(value % kMaxLanes, kMaxLanes);
}

Value ScopedMemo::lookup(OpBuilder &builder, const Key &key) const {
  auto found = values.find(key);
  if (found == values.end())
    return {};
  Value value = found->second;
  bool isInScope =
      value.getParentRegion()->isAncestor(builder.getBlock()->getParent());
  return isInScope ? value : Value();
}

ScopedMemo::Entries ScopedMemo::extract(Region &region) {
  Entries entries;
  std::erase_if(values, [&](const auto &entry) {
    if (Value(entry.second).getParentRegion() != &region)
      return false;
    entries.push_back(entry);
    return true;
  });
  return entries;
}

IndexAlgebra::IndexAlgebra(OpBuilder &builder, Location loc,
                           Assumptions &assumptions)
    : builder(builder), loc(loc), assumptions(assumptions),
      type(assumptions.isNarrow ? Type(builder.getI32Type())
                                : builder.getIndexType()) {}

//===----------------------------------------------------------------------===//
// Atoms
//===----------------------------------------------------------------------===//

/// Returns what is known to divide every value of an induction variable.
static int64_t getInductionFactor(Value value) {
  auto loop =
      dyn_cast<LoopLikeOpInterface>(value.getParentBlock()->getParentOp());
  if (!loop || !loop.getLoopInductionVars())
    return 1;
  SmallVector<Value> variables = *loop.getLoopInductionVars();
  size_t axis = llvm::find(variables, value) - variables.begin();
  if (axis == variables.size())
    return 1;
  int64_t factor = kMaxLanes;
  for (const LinearForm &form :
       {LinearForm::of((*loop.getLoopLowerBounds())[axis]),
        LinearForm::of((*loop.getLoopSteps())[axis])}) {
    factor = std::min(factor, getLaneFactor(form.getConstant()));
    for (const LinearForm::Term &term : form.getTerms())
      factor = std::min(factor, getLaneFactor(term.coefficient));
  }
  return factor;
}

IndexAlgebra::Facts &IndexAlgebra::getFacts(Value atom) {
  auto [entry, isNew] = facts.try_emplace(atom);
  if (isNew)
    entry->second.serial = facts.size();
  return entry->second;
}

LinearForm IndexAlgebra::declare(Value value, std::optional<int64_t> max,
                                 int64_t multipleOf) {
  if (max == 0)
    return 0;
  Facts &known = getFacts(value);
  known.isNonNegative = true;
  known.max = max;
  known.multipleOf = multipleOf;
  return LinearForm::atom(value);
}

LinearForm IndexAlgebra::rename(const LinearForm &form) {
  return form.asConstant() || form.asAtom() ? form : declare(materialize(form));
}

LinearForm IndexAlgebra::lift(OpFoldResult index) {
  auto found = exact.find(dyn_cast<Value>(index));
  return found != exact.end() ? found->second : lift(LinearForm::of(index));
}

LinearForm IndexAlgebra::lift(const LinearForm &form) {
  return form.substitute([&](Value atom) { return liftAtom(atom); });
}

Indices IndexAlgebra::liftAll(ArrayRef<OpFoldResult> indices) {
  return llvm::map_to_vector<4>(
      indices, [&](OpFoldResult index) { return lift(index); });
}

LinearForm IndexAlgebra::liftAtom(Value atom) {
  if (auto found = exact.find(atom); found != exact.end())
    return found->second;
  if (facts.contains(atom))
    return LinearForm::atom(atom);

  Operation *op = atom.getDefiningOp();
  if (isa_and_present<arith::MulIOp>(op)) {
    // Within limits, as products of sums grow exponentially.
    LinearForm lhs = LinearForm::of(op->getOperand(0));
    LinearForm rhs = LinearForm::of(op->getOperand(1));
    if (lhs.getTerms().size() * rhs.getTerms().size() <= 4 && liftDepth < 4) {
      llvm::SaveAndRestore deeper(liftDepth, liftDepth + 1);
      LinearForm left = lift(lhs);
      return multiply(left, lift(rhs));
    }
  }
  // Division does not commute with truncation, so its operand must be exact.
  bool isRemainder = isa_and_present<arith::RemUIOp, arith::RemSIOp>(op);
  if (isRemainder ||
      isa_and_present<arith::DivUIOp, arith::DivSIOp, arith::FloorDivSIOp>(
          op)) {
    auto dividend = exact.find(op->getOperand(0));
    int64_t divisor = getConstantIntValue(op->getOperand(1)).value_or(0);
    if (dividend != exact.end() && divisor > 0 && llvm::isInt<31>(divisor)) {
      LinearForm whole = dividend->second;
      LinearForm quotient = divide(whole, divisor);
      return isRemainder ? whole - quotient * divisor : quotient;
    }
  }
  getFacts(atom).multipleOf = getInductionFactor(atom);
  return LinearForm::atom(atom);
}

//===----------------------------------------------------------------------===//
// What is known of a form
//===----------------------------------------------------------------------===//

int64_t IndexAlgebra::getKnownFactor(Value atom) {
  const Facts &known = facts.at(atom);
  int64_t factor =
      std::max(known.multipleOf, assumptions.multiples.lookup(atom));
  for (Value inner : known.factors)
    factor = getLaneFactor(factor * getKnownFactor(inner));
  return factor;
}

bool IndexAlgebra::isKnownMultiple(const LinearForm &form, int64_t factor) {
  return form.getConstant() % factor == 0 &&
         llvm::all_of(form.getTerms(), [&](const LinearForm::Term &term) {
           return getLaneFactor(term.coefficient) * getKnownFactor(term.atom) %
                      factor ==
                  0;
         });
}

bool IndexAlgebra::requireMultiple(const LinearForm &form, int64_t factor) {
  if (form.getConstant() % factor != 0 || !assumptions.host)
    return isKnownMultiple(form, factor);
  auto isFromHost = [&](Value atom) {
    return facts.at(atom).factors.empty() && atom.getType().isIndex() &&
           atom.getParentRegion()->isAncestor(assumptions.host);
  };

  SmallVector<std::pair<Value, int64_t>> needs;
  for (auto [atom, coefficient] : form.getTerms()) {
    if (isKnownMultiple(LinearForm::atom(atom) * coefficient, factor))
      continue;
    // Of a product, the extent that was read last is likeliest the innermost.
    ArrayRef<Value> choices = facts.at(atom).factors;
    auto candidates = llvm::reverse(choices.empty() ? atom : choices);
    auto chosen = llvm::find_if(candidates, isFromHost);
    if (chosen == candidates.end())
      return false;
    needs.emplace_back(*chosen, factor / getLaneFactor(coefficient));
  }
  if (!needs.empty() && !assumptions.mayAssume) {
    assumptions.areMissed = true;
    return false;
  }
  for (auto [atom, need] : needs)
    assumptions.multiples[atom] = std::max(assumptions.multiples[atom], need);
  return true;
}

int64_t IndexAlgebra::requireWidth(const LinearForm &form, int64_t limit) {
  while (!requireMultiple(form, limit))
    limit /= 2;
  return limit;
}

bool IndexAlgebra::isNonNegative(const LinearForm &form) {
  return form.getConstant() >= 0 &&
         llvm::all_of(form.getTerms(), [&](const LinearForm::Term &term) {
           return term.coefficient > 0 && facts.at(term.atom).isNonNegative;
         });
}

std::optional<int64_t> IndexAlgebra::getMax(const LinearForm &form) {
  int64_t sum = form.getConstant();
  for (auto [atom, coefficient] : form.getTerms()) {
    const Facts &known = facts.at(atom);
    if (coefficient > 0 ? !known.max : !known.isNonNegative)
      return std::nullopt;
    if (coefficient > 0)
      sum += coefficient * *known.max;
  }
  return sum;
}

/// Rounds `form` down to a multiple of a power of two that `allows` accepts, if
/// that takes only a change of its constant: the lanes of a vector become one.
LinearForm IndexAlgebra::dropLane(const LinearForm &form,
                                  function_ref<bool(int64_t)> allows) {
  for (int64_t width = kMaxLanes; width > 1; width /= 2) {
    int64_t lane = llvm::mod(form.getConstant(), width);
    if (isKnownMultiple(form - lane, width) &&
        allows(llvm::PowerOf2Ceil(lane + 1)))
      return form - lane;
  }
  return form;
}

//===----------------------------------------------------------------------===//
// Making ops
//===----------------------------------------------------------------------===//

void IndexAlgebra::appendKey(ScopedMemo::Key &key, const LinearForm &form) {
  SmallVector<std::pair<int64_t, int64_t>> terms;
  for (auto [atom, coefficient] : form.getTerms())
    terms.emplace_back(getFacts(atom).serial, coefficient);
  llvm::sort(terms);
  key.append({form.getConstant(), static_cast<int64_t>(terms.size())});
  for (auto [serial, coefficient] : terms)
    key.append({serial, coefficient});
}

Value IndexAlgebra::remember(Operator op, ArrayRef<LinearForm> operands,
                             function_ref<Value()> create) {
  ScopedMemo::Key key{static_cast<int64_t>(op)};
  for (const LinearForm &operand : operands)
    appendKey(key, operand);
  Value value = memo.lookup(builder, key);
  if (!value)
    memo.insert(key, value = create());
  return value;
}

template <typename OpTy>
Value IndexAlgebra::binary(Operator op, const LinearForm &lhs,
                           const LinearForm &rhs) {
  return remember(op, {lhs, rhs}, [&] {
    Value left = materialize(lhs);
    return OpTy::create(builder, loc, left, materialize(rhs));
  });
}

Value IndexAlgebra::materialize(const LinearForm &form) {
  return remember(Operator::Sum, form, [&] {
    // Older atoms vary less, so with them first, more of the sum is invariant.
    SmallVector<LinearForm::Term> terms(form.getTerms());
    llvm::sort(terms, [&](const auto &lhs, const auto &rhs) {
      return facts.at(lhs.atom).serial < facts.at(rhs.atom).serial;
    });
    LinearForm typed = form.getConstant();
    for (auto [atom, coefficient] : terms) {
      Value value = atom;
      if (value.getType() != type)
        value = remember(Operator::Cast, LinearForm::atom(atom), [&] {
          return arith::IndexCastOp::create(builder, loc, type, value);
        });
      typed += LinearForm::atom(value) * coefficient;
    }
    return typed.materialize(builder, loc, type);
  });
}

Value IndexAlgebra::toIndex(const LinearForm &form) {
  Type index = builder.getIndexType();
  return remember(Operator::Index, form, [&] {
    LinearForm sum = form.getConstant();
    if (!form.asConstant()) {
      LinearForm variable = form - sum;
      Value value = remember(Operator::Widen, variable, [&]() -> Value {
        Value narrow = materialize(variable);
        return type == index
                   ? narrow
                   : arith::IndexCastOp::create(builder, loc, index, narrow);
      });
      sum += LinearForm::atom(value);
    }
    Value value = sum.materialize(builder, loc, index);
    exact.try_emplace(value, form);
    return value;
  });
}

Value IndexAlgebra::multiplyAtoms(Value lhs, Value rhs) {
  SmallVector<Value, 2> factors;
  for (Value atom : {lhs, rhs}) {
    ArrayRef<Value> inner = facts.at(atom).factors;
    llvm::append_range(factors, inner.empty() ? atom : inner);
  }
  llvm::sort(factors, [&](Value first, Value second) {
    return facts.at(first).serial < facts.at(second).serial;
  });
  return remember(Operator::Mul, llvm::map_to_vector(factors, LinearForm::atom),
                  [&] {
                    Value left = materialize(LinearForm::atom(lhs));
                    Value value = arith::MulIOp::create(
                        builder, loc, left, materialize(LinearForm::atom(rhs)));
                    getFacts(value).factors = factors;
                    return value;
                  });
}

LinearForm IndexAlgebra::multiply(const LinearForm &lhs,
                                  const LinearForm &rhs) {
  LinearForm result = rhs * lhs.getConstant();
  for (auto [left, leftCoefficient] : lhs.getTerms()) {
    LinearForm row = LinearForm::atom(left) * rhs.getConstant();
    for (auto [right, coefficient] : rhs.getTerms())
      row += LinearForm::atom(multiplyAtoms(left, right)) * coefficient;
    result += row * leftCoefficient;
  }
  return result;
}

LinearForm IndexAlgebra::product(ArrayRef<LinearForm> factors) {
  LinearForm result = 1;
  for (const LinearForm &factor : factors)
    result = multiply(result, factor);
  return result;
}

/// Splits `form` into `divisor * quotient + rest`, term by term.
static std::pair<LinearForm, LinearForm> splitMultiples(const LinearForm &form,
                                                        int64_t divisor) {
  LinearForm quotient = llvm::divideFloorSigned(form.getConstant(), divisor);
  for (auto [atom, coefficient] : form.getTerms())
    if (coefficient % divisor == 0)
      quotient += LinearForm::atom(atom) * (coefficient / divisor);
  return {quotient, form - quotient * divisor};
}

LinearForm IndexAlgebra::divide(const LinearForm &dividend,
                                const LinearForm &divisor) {
  // Only code that never runs divides by zero.
  if (dividend == 0 || divisor == 0)
    return 0;
  LinearForm whole = 0, rest = dividend;
  std::optional<int64_t> constant = divisor.asConstant(), max;
  if (constant) {
    auto [quotient, remainder] = splitMultiples(dividend, *constant);
    if (isNonNegative(remainder))
      std::tie(whole, rest) = {quotient, remainder};
    if (std::optional<int64_t> greatest = getMax(rest))
      max = std::max<int64_t>(*greatest, 0) / *constant;
    if (max == 0)
      return whole;
  }
  rest = dropLane(
      rest, [&](int64_t width) { return requireMultiple(divisor, width); });
  return whole +
         declare(binary<arith::DivUIOp>(Operator::Div, rest, divisor), max);
}

LinearForm IndexAlgebra::ceilDivide(const LinearForm &dividend,
                                    int64_t divisor) {
  return divide(dividend + (divisor - 1), divisor);
}

LinearForm IndexAlgebra::digit(const LinearForm &form, int64_t stride,
                               int64_t radix) {
  LinearForm low = splitMultiples(form, stride * radix).second;
  LinearForm quotient = divide(isNonNegative(low) ? low : form, stride);
  if (std::optional<int64_t> max = getMax(quotient); max && *max < radix)
    return quotient;
  return declare(binary<arith::RemUIOp>(Operator::Rem, quotient, radix),
                 radix - 1);
}

LinearForm IndexAlgebra::min(const LinearForm &lhs, const LinearForm &rhs) {
  if (std::optional<int64_t> gap = (lhs - rhs).asConstant())
    return *gap < 0 ? lhs : rhs;
  return declare(binary<arith::MinSIOp>(Operator::Min, lhs, rhs),
                 rhs.asConstant());
}

LinearForm IndexAlgebra::max(const LinearForm &lhs, const LinearForm &rhs) {
  if (std::optional<int64_t> gap = (lhs - rhs).asConstant())
    return *gap > 0 ? lhs : rhs;
  return declare(binary<arith::MaxSIOp>(Operator::Max, lhs, rhs));
}

LinearForm IndexAlgebra::exclusiveOr(const LinearForm &lhs,
                                     const LinearForm &rhs, int64_t limit) {
  if (lhs == 0 || rhs == 0)
    return lhs + rhs;
  return declare(binary<arith::XOrIOp>(Operator::Xor, lhs, rhs), limit - 1);
}

LinearForm IndexAlgebra::linearize(ArrayRef<LinearForm> indices,
                                   ArrayRef<LinearForm> extents) {
  LinearForm position = 0;
  for (auto [index, extent] : llvm::zip_equal(indices, extents))
    position = multiply(position, extent) + index;
  return position;
}

Indices IndexAlgebra::delinearize(LinearForm position,
                                  ArrayRef<LinearForm> extents) {
  Indices indices(extents.size());
  auto isLong = [](const LinearForm &extent) { return extent != 1; };
  size_t outermost = llvm::find_if(extents, isLong) - extents.begin();
  for (size_t axis : llvm::reverse(llvm::seq(outermost, extents.size()))) {
    LinearForm above = axis == outermost ? 0 : divide(position, extents[axis]);
    indices[axis] = position - multiply(above, extents[axis]);
    position = above;
  }
  return indices;
}

Indices IndexAlgebra::reshape(ArrayRef<LinearForm> indices,
                              ArrayRef<LinearForm> from,
                              ArrayRef<LinearForm> to) {
  // Axes that the two shapes share at either end keep their indices.
  size_t common = std::min(from.size(), to.size()), head = 0, tail = 0;
  while (head < common && from[head] == to[head])
    ++head;
  while (head + tail < common && from.rbegin()[tail] == to.rbegin()[tail])
    ++tail;
  auto middle = [&](ArrayRef<LinearForm> forms) {
    return forms.drop_front(head).drop_back(tail);
  };
  Indices result(indices.take_front(head));
  llvm::append_range(
      result,
      delinearize(linearize(middle(indices), middle(from)), middle(to)));
  llvm::append_range(result, indices.take_back(tail));
  return result;
}

Value IndexAlgebra::lessThan(const LinearForm &lhs, const LinearForm &rhs) {
  if (std::optional<int64_t> max = getMax(lhs - rhs); max && *max < 0)
    return {};
  LinearForm gap = dropLane(lhs - rhs, [](int64_t) { return true; });
  return remember(Operator::Less, gap, [&] {
    // A lower and an upper bound on one index test the same sum.
    int64_t sign = lhs.asConstant() ? -1 : 1;
    Value variable = materialize((gap - gap.getConstant()) * sign);
    return arith::CmpIOp::create(
        builder, loc,
        sign < 0 ? arith::CmpIPredicate::sgt : arith::CmpIPredicate::slt,
        variable, materialize(-gap.getConstant() * sign));
  });
}

Value IndexAlgebra::both(Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return remember(
      Operator::And, {LinearForm::atom(lhs), LinearForm::atom(rhs)},
      [&] { return arith::AndIOp::create(builder, loc, lhs, rhs); });
}
