//===- SymbolicBounds.cpp - Proves that a linear form is not negative -----===//
//
// Eliminates atoms, the latest first, since its bounds mention only earlier
// ones, which may then cancel. For a ragged tile, with %t below ceil(%m / 8)
// and %h = min(8, %m - 8 * %t):
//
//   %m - 8 * %t - %h  >=  %m - 8 * %t - (%m - 8 * %t)  =  0
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/LinearForm.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

namespace {

/// What is known of `scale * atom` on one side.
struct Bound {
  SmallVector<LinearForm, 2> forms;
  /// Whether each form is a bound, or just one of them, unknown which.
  bool eachHolds = true;
  int64_t scale = 1;
};

class Prover {
public:
  Prover(ExtentOracle extentOf, FormSimplifier simplify)
      : extentOf(extentOf), simplify(simplify) {}

  bool isNonNegative(LinearForm form);

private:
  Bound getBound(Value atom, bool upper);
  Bound getInductionBound(LoopLikeOpInterface loop, Value atom, bool upper);
  Bound getQuotientBound(Operation *op, bool upper);

  ExtentOracle extentOf;
  FormSimplifier simplify;
  int budget = 128;
};

} // namespace

Bound Prover::getInductionBound(LoopLikeOpInterface loop, Value atom,
                                bool upper) {
  SmallVector<Value> variables =
      loop.getLoopInductionVars().value_or(SmallVector<Value>());
  size_t axis = llvm::find(variables, atom) - variables.begin();
  if (axis == variables.size())
    return {};
  LinearForm first = LinearForm::of((*loop.getLoopLowerBounds())[axis]);
  LinearForm end = LinearForm::of((*loop.getLoopUpperBounds())[axis]);
  auto counted = dyn_cast<scf::ForOp>(loop.getOperation());
  if (counted && counted.getUnsignedCmp() &&
      !(isNonNegative(first) && isNonNegative(end)))
    return {};
  if (!upper)
    return {{first}};

  std::optional<int64_t> span = (end - first).asConstant();
  std::optional<int64_t> step =
      getConstantIntValue((*loop.getLoopSteps())[axis]);
  if (span > 0 && step > 0)
    return {{first + (*span - 1) / *step * *step}};
  return {{end - 1}};
}

Bound Prover::getQuotientBound(Operation *op, bool upper) {
  LinearForm dividend = LinearForm::of(op->getOperand(0));
  std::optional<int64_t> divisor = getConstantIntValue(op->getOperand(1));
  bool takesAnySign = isa<arith::FloorDivSIOp, arith::CeilDivSIOp>(op);
  if (!(divisor > 0) || !(takesAnySign || isNonNegative(dividend)))
    return {};
  if (isa<arith::CeilDivSIOp, arith::CeilDivUIOp>(op))
    dividend += *divisor - 1;
  return {{upper ? dividend : dividend - (*divisor - 1)}, true, *divisor};
}

Bound Prover::getBound(Value atom, bool upper) {
  if (!atom.getType().isIndex())
    return {};
  if (std::optional<LinearForm> extent =
          extentOf ? extentOf(atom) : std::nullopt)
    return {{upper ? *extent - 1 : 0}};

  Operation *op = atom.getDefiningOp();
  if (!op) {
    auto loop = dyn_cast_if_present<LoopLikeOpInterface>(
        atom.getParentBlock()->getParentOp());
    return loop ? getInductionBound(loop, atom, upper) : Bound();
  }

  auto operand = [&](int i) { return LinearForm::of(op->getOperand(i)); };
  auto between = [&](const LinearForm &greatest) -> Bound {
    return {{upper ? greatest : 0}};
  };
  return TypeSwitch<Operation *, Bound>(op)
      .Case<tensor::DimOp, memref::DimOp>(
          [&](auto) { return upper ? Bound() : Bound{{0}}; })
      .Case<arith::MinSIOp, arith::MaxSIOp>([&](auto) -> Bound {
        return {{operand(0), operand(1)}, upper == isa<arith::MinSIOp>(op)};
      })
      .Case<arith::MinUIOp, arith::AndIOp>([&](auto) {
        Bound bound;
        for (int i : {0, 1})
          if (isNonNegative(operand(i)))
            bound.forms.push_back(upper ? operand(i) : 0);
        return bound;
      })
      .Case<arith::RemUIOp, arith::RemSIOp>([&](auto) {
        bool isInRange = isNonNegative(operand(1) - 1) &&
                         (isa<arith::RemUIOp>(op) || isNonNegative(operand(0)));
        return isInRange ? between(operand(1) - 1) : Bound();
      })
      .Case<arith::DivUIOp, arith::DivSIOp, arith::FloorDivSIOp,
            arith::CeilDivUIOp, arith::CeilDivSIOp>(
          [&](auto) { return getQuotientBound(op, upper); })
      .Case([&](arith::MulIOp) {
        bool isKnown =
            !upper && isNonNegative(operand(0)) && isNonNegative(operand(1));
        return isKnown ? Bound{{0}} : Bound();
      })
      .Default(Bound());
}

bool Prover::isNonNegative(LinearForm form) {
  if (simplify)
    form = simplify(form);
  if (std::optional<int64_t> constant = form.asConstant())
    return *constant >= 0;
  // Large numbers are left alone, so that none of this can overflow.
  auto isLarge = [](int64_t value) { return !llvm::isInt<32>(value); };
  if (budget-- <= 0 || isLarge(form.getConstant()) ||
      llvm::any_of(form.getTerms(), [&](const LinearForm::Term &term) {
        return isLarge(term.coefficient);
      }))
    return false;

  auto [atom, coefficient] =
      *llvm::max_element(form.getTerms(), [](const auto &lhs, const auto &rhs) {
        return isDefinedBefore(lhs.atom, rhs.atom);
      });
  Bound bound = getBound(atom, /*upper=*/coefficient < 0);
  LinearForm rest = form - LinearForm::atom(atom) * coefficient;
  auto suffices = [&](const LinearForm &limit) {
    // An integer that is above -1 is not negative.
    return !isLarge(bound.scale) && !isLarge(limit.getConstant()) &&
           isNonNegative(rest * bound.scale + limit * coefficient +
                         (bound.scale - 1));
  };
  return bound.eachHolds ? llvm::any_of(bound.forms, suffices)
                         : llvm::all_of(bound.forms, suffices);
}

bool raddle::provesNonNegative(const LinearForm &form, ExtentOracle extentOf,
                               FormSimplifier simplify) {
  return Prover(extentOf, simplify).isNonNegative(form);
}
