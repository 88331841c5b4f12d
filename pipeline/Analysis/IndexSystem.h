//===- IndexSystem.h - Integer constraints on indices -----------*- C++ -*-===//
//
// Translates `arith` on loop counters into linear constraints, to ask whether
// two executions of some code can meet: the same element, from two threads.
//
// What is not linear becomes a variable about which little is known, so the
// system allows every real execution and maybe more. "No solution" is always a
// proof. A solution is one only if the expressions at hand are `Exact`.
//
// Narrow integers are taken as linear only where they provably do not wrap.
// 64-bit sums, and 64-bit products without known bounds, are taken not to wrap.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_INDEXSYSTEM_H
#define RADDLE_PIPELINE_ANALYSIS_INDEXSYSTEM_H

#include "mlir/Analysis/Presburger/Simplex.h"
#include "mlir/IR/OpDefinition.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DynamicAPInt.h"

#include <optional>

namespace raddle {

/// A constant plus multiples of the variables of an IndexSystem.
class IndexExpr {
public:
  IndexExpr(int64_t constant = 0) : terms{llvm::DynamicAPInt(constant)} {}

  IndexExpr operator+(const IndexExpr &other) const;
  IndexExpr operator-(const IndexExpr &other) const;
  IndexExpr operator*(int64_t factor) const;
  bool operator==(const IndexExpr &other) const;

  std::optional<int64_t> getConstant() const;

private:
  friend class IndexSystem;
  /// The constant, and then a coefficient for each variable.
  llvm::SmallVector<llvm::DynamicAPInt> terms;
};

class IndexSystem {
public:
  /// Which of the two executions a value belongs to.
  enum Side { First, Second };

  /// How well the system describes an expression.
  enum Precision {
    /// Every value that the system allows does occur.
    Exact,
    /// It depends on unknowns that the two executions share.
    Symbolic,
    Loose
  };

  /// Values defined inside `scope` may differ between the two executions, and
  /// all others are shared.
  explicit IndexSystem(mlir::Operation *scope = nullptr) : scope(scope) {}

  /// Returns the value of an integer, read as signed.
  IndexExpr get(mlir::OpFoldResult value, Side side = First);
  /// Returns how many steps the variable of an scf.for or scf.forall has made.
  IndexExpr getTrip(mlir::Value inductionVar, Side side = First);

  /// Returns a new variable, which may be anything.
  IndexExpr addVariable(Precision precision = Loose);
  /// Returns a new variable that may be anything from 0 up to `end`, excluded.
  IndexExpr addBelow(const IndexExpr &end, Precision precision = Loose);
  IndexExpr multiply(const IndexExpr &lhs, const IndexExpr &rhs);
  IndexExpr floorDiv(const IndexExpr &expr, int64_t divisor);
  IndexExpr mod(const IndexExpr &expr, int64_t divisor);

  void assumeAtMost(const IndexExpr &lhs, const IndexExpr &rhs);
  void assumeEqual(const IndexExpr &lhs, const IndexExpr &rhs);
  /// Assumes the conditions of the scf.if ops around `op`.
  void assumeReached(mlir::Operation *op, Side side = First);
  /// Declares that the variables of `expr` take all the values allowed to them.
  void assumeExact(const IndexExpr &expr);

  Precision getPrecision(const IndexExpr &expr) const;
  /// Return bounds, both included, that need not be the tightest.
  std::optional<int64_t> getUpperBound(const IndexExpr &expr);
  std::optional<int64_t> getLowerBound(const IndexExpr &expr);

  /// Returns whether some integer solution has `lhs != rhs`, or nothing if the
  /// system is too large to solve.
  std::optional<bool> canDiffer(const IndexExpr &lhs, const IndexExpr &rhs);

private:
  using Key = std::pair<mlir::Value, unsigned>;
  using Row = llvm::SmallVector<llvm::DynamicAPInt>;

  /// A variable that stands for a function of two expressions.
  struct Application {
    llvm::StringRef function;
    IndexExpr lhs, rhs, result;
  };

  bool isShared(mlir::Value value) const;
  Key getKey(mlir::Value value, Side side) const;
  Row getRow(const IndexExpr &expr) const;
  bool isNonNegative(const IndexExpr &expr);
  void assume(mlir::Value condition, bool holds, Side side);

  /// Returns the one variable for `function(lhs, rhs)`. If it is new,
  /// `constrain` says what is known of it.
  IndexExpr apply(llvm::StringRef function, const IndexExpr &lhs,
                  const IndexExpr &rhs, Precision atBest,
                  llvm::function_ref<void(const IndexExpr &)> constrain);

  std::optional<IndexExpr> translateCounter(mlir::BlockArgument var, Side side);
  std::optional<IndexExpr> translateOp(mlir::Operation *op, Side side);
  std::optional<IndexExpr> translateBinary(mlir::Operation *op, Side side);
  std::optional<IndexExpr> ifItFits(const IndexExpr &expr, mlir::Operation *op);

  mlir::Operation *scope;
  llvm::DenseMap<Key, IndexExpr> values, trips;
  llvm::SmallVector<Application, 0> applications;
  llvm::SmallVector<Precision> variables;
  llvm::SmallVector<IndexExpr, 0> nonNegative, zero;
  /// The same constraints over the rationals, for quick bounds.
  mlir::presburger::Simplex relaxation{0};
  unsigned numTranslated = 0;
};

/// Returns a constant that `value` never exceeds, if there is one to be found.
std::optional<int64_t> getUpperBound(mlir::OpFoldResult value);

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_INDEXSYSTEM_H
