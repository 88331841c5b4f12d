//===- LinearForm.cpp - Indices as sums of multiples of values ------------===//

#include "pipeline/Analysis/LinearForm.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace raddle;

/// Like the ops that they stand for, these wrap around.
static int64_t add(uint64_t lhs, uint64_t rhs) { return lhs + rhs; }
static int64_t multiply(uint64_t lhs, uint64_t rhs) { return lhs * rhs; }

LinearForm LinearForm::atom(Value value) {
  LinearForm form;
  form.terms.push_back({value, 1});
  return form;
}

static LinearForm read(Value value, int &budget) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return *constant;
  Operation *op = value.getDefiningOp();
  if (!value.getType().isIndex() ||
      !isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp,
                       arith::ShLIOp>(op) ||
      budget-- <= 0)
    return LinearForm::atom(value);

  LinearForm lhs = read(op->getOperand(0), budget);
  LinearForm rhs = read(op->getOperand(1), budget);
  if (isa<arith::AddIOp>(op))
    return lhs + rhs;
  if (isa<arith::SubIOp>(op))
    return lhs - rhs;
  std::optional<int64_t> left = lhs.asConstant(), right = rhs.asConstant();
  if (isa<arith::MulIOp>(op) && (left || right))
    return right ? lhs * *right : rhs * *left;
  if (isa<arith::ShLIOp>(op) && right && *right >= 0 && *right < 63)
    return lhs * (int64_t{1} << *right);
  return LinearForm::atom(value);
}

LinearForm LinearForm::of(OpFoldResult index) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return *constant;
  int budget = 32;
  return read(cast<Value>(index), budget);
}

int64_t LinearForm::getCoefficient(Value atom) const {
  for (const Term &term : terms)
    if (term.atom == atom)
      return term.coefficient;
  return 0;
}

std::optional<int64_t> LinearForm::asConstant() const {
  return terms.empty() ? std::optional(constant) : std::nullopt;
}

Value LinearForm::asAtom() const {
  bool isAtom = constant == 0 && terms.size() == 1 && terms[0].coefficient == 1;
  return isAtom ? terms[0].atom : Value();
}

LinearForm
LinearForm::substitute(function_ref<LinearForm(Value)> replace) const {
  LinearForm result = constant;
  for (const Term &term : terms)
    result += replace(term.atom) * term.coefficient;
  return result;
}

Value LinearForm::materialize(OpBuilder &builder, Location loc,
                              Type type) const {
  auto getConstant = [&](int64_t value) -> Value {
    APInt bits = APInt(64, value).trunc(
        type.isIndex() ? 64 : type.getIntOrFloatBitWidth());
    return arith::ConstantOp::create(builder, loc,
                                     builder.getIntegerAttr(type, bits));
  };
  Value sum;
  auto accumulate = [&](Value value) {
    sum = sum ? arith::AddIOp::create(builder, loc, sum, value) : value;
  };
  for (auto [atom, coefficient] : terms)
    accumulate(coefficient == 1
                   ? atom
                   : arith::MulIOp::create(builder, loc, atom,
                                           getConstant(coefficient)));
  if (constant != 0 || !sum)
    accumulate(getConstant(constant));
  return sum;
}

LinearForm &LinearForm::operator+=(const LinearForm &other) {
  constant = add(constant, other.constant);
  for (const Term &term : other.terms) {
    Term *same = llvm::find_if(
        terms, [&](const Term &own) { return own.atom == term.atom; });
    if (same == terms.end())
      terms.push_back(term);
    else
      same->coefficient = add(same->coefficient, term.coefficient);
  }
  llvm::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });
  return *this;
}

LinearForm LinearForm::operator*(int64_t factor) const {
  LinearForm product = multiply(constant, factor);
  for (const Term &term : terms)
    if (int64_t coefficient = multiply(term.coefficient, factor))
      product.terms.push_back({term.atom, coefficient});
  return product;
}

bool LinearForm::operator==(const LinearForm &other) const {
  return constant == other.constant && terms.size() == other.terms.size() &&
         llvm::all_of(terms, [&](const Term &term) {
           return other.getCoefficient(term.atom) == term.coefficient;
         });
}

bool raddle::isDefinedBefore(Value first, Value second) {
  if (first.getParentBlock() != second.getParentBlock())
    return first.getParentRegion()->isProperAncestor(second.getParentRegion());
  Operation *firstOp = first.getDefiningOp();
  Operation *secondOp = second.getDefiningOp();
  if (!firstOp || !secondOp)
    return secondOp != nullptr;
  return firstOp->isBeforeInBlock(secondOp);
}
