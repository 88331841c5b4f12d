//===- LinearForm.h - Indices as sums of multiples of values ----*- C++ -*-===//
//
// `2 * (%i + 3) - %i` and `%i + 6` are different ops but one LinearForm, which
// is how offsets, extents and distances are compared. Index arithmetic is taken
// not to overflow 64 bits.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_LINEARFORM_H
#define RADDLE_PIPELINE_ANALYSIS_LINEARFORM_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

#include <optional>

namespace raddle {

/// A constant plus a sum of `coefficient * atom`. The terms keep the order in
/// which they were added, so that nothing depends on addresses.
class LinearForm {
public:
  struct Term {
    mlir::Value atom;
    int64_t coefficient;
  };

  LinearForm(int64_t constant = 0) : constant(constant) {}

  /// Returns the form that is `value` itself, whatever defines it.
  static LinearForm atom(mlir::Value value);

  /// Reads the sums, differences and constant multiples that define an index.
  /// Takes constant time: what lies far up a chain stays an atom.
  static LinearForm of(mlir::OpFoldResult index);

  int64_t getConstant() const { return constant; }
  llvm::ArrayRef<Term> getTerms() const { return terms; }
  int64_t getCoefficient(mlir::Value atom) const;

  /// Returns the value if there are no terms.
  std::optional<int64_t> asConstant() const;

  /// Returns the atom if the form is just that, else null.
  mlir::Value asAtom() const;

  /// Returns the form with each atom replaced by what `replace` gives for it.
  LinearForm
  substitute(llvm::function_ref<LinearForm(mlir::Value)> replace) const;

  /// Computes the form with `arith` ops on `type`, which all atoms must have.
  mlir::Value materialize(mlir::OpBuilder &builder, mlir::Location loc,
                          mlir::Type type) const;

  LinearForm &operator+=(const LinearForm &other);
  LinearForm operator*(int64_t factor) const;
  LinearForm operator-() const { return *this * -1; }
  friend LinearForm operator+(LinearForm lhs, const LinearForm &rhs) {
    return lhs += rhs;
  }
  friend LinearForm operator-(LinearForm lhs, const LinearForm &rhs) {
    return lhs += -rhs;
  }
  bool operator==(const LinearForm &other) const;

private:
  int64_t constant;
  llvm::SmallVector<Term, 2> terms;
};

/// Returns true if `first` is defined before `second`. One of the two must
/// dominate the other.
bool isDefinedBefore(mlir::Value first, mlir::Value second);

/// Gives, for an atom that counts up from zero, the extent that it stays below.
using ExtentOracle =
    llvm::function_ref<std::optional<LinearForm>(mlir::Value atom)>;

/// Rewrites a form by equalities that the caller knows to hold.
using FormSimplifier = llvm::function_ref<LinearForm(const LinearForm &)>;

/// Returns true if `form` cannot be negative, by the bounds of induction
/// variables, extents, minima, maxima, quotients, remainders and masks. Takes
/// constant time, and says false when it does not know.
bool provesNonNegative(const LinearForm &form, ExtentOracle extentOf = {},
                       FormSimplifier simplify = {});

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_LINEARFORM_H
