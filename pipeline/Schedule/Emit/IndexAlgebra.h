//===- IndexAlgebra.h - Symbolic index arithmetic for emitters --*- C++ -*-===//
//
// Emitters compute indices as linear forms and make ops only for what is used.
// A remainder is kept as `x - d * (x / d)`, so that taking an index apart and
// putting it together again cancels, for a dynamic `d` too:
//
//   x  ->  [x / n, x - n * (x / n)]  ->  n * (x / n) + x - n * (x / n)  =  x
//
// And as the forms of neighbouring elements differ by a constant, comparing
// them finds the accesses that can be one vector.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_EMIT_INDEXALGEBRA_H
#define RADDLE_PIPELINE_SCHEDULE_EMIT_INDEXALGEBRA_H

#include "pipeline/Analysis/LinearForm.h"
#include "llvm/ADT/MapVector.h"

#include <map>

namespace raddle {

using Indices = llvm::SmallVector<LinearForm, 4>;

/// What one version of a kernel may take for granted, because the host checks
/// it before the launch.
struct Assumptions {
  /// Whether every index fits in 32 bits.
  bool isNarrow = false;
  /// Whether `multiples` may grow.
  bool mayAssume = false;
  /// Where the host would check them. Null inside a kernel.
  mlir::Region *host = nullptr;
  /// Values of the host, and what the code needs them to be multiples of.
  llvm::MapVector<mlir::Value, int64_t> multiples = {};
  /// Set when a version with more assumptions would be much faster.
  bool areMissed = false;
};

/// Remembers values by a key, for as long as they are in scope. Ops must be
/// built in order, and in regions that are already attached.
class ScopedMemo {
public:
  using Key = llvm::SmallVector<int64_t, 8>;

  mlir::Value lookup(mlir::OpBuilder &builder, const Key &key) const;
  void insert(const Key &key, mlir::Value value) { values[key] = value; }
  void erase(const Key &key) { values.erase(key); }
  void clear() { values.clear(); }

  /// Removes and returns the entries whose values `region` itself defines.
  using Entries = llvm::SmallVector<std::pair<Key, mlir::Value>, 0>;
  Entries extract(mlir::Region &region);

private:
  std::map<Key, mlir::Value> values;
};

class IndexAlgebra {
public:
  IndexAlgebra(mlir::OpBuilder &builder, mlir::Location loc,
               Assumptions &assumptions);

  /// The type that indices are computed in.
  mlir::Type getType() const { return type; }

  /// Whether this version of the kernel may add assumptions.
  bool mayAssume() const { return assumptions.mayAssume; }

  /// Reads an `index` of the program. It is right modulo 2^32, which serves
  /// wherever its true value is in range.
  LinearForm lift(mlir::OpFoldResult index);
  LinearForm lift(const LinearForm &form);
  Indices liftAll(llvm::ArrayRef<mlir::OpFoldResult> indices);

  /// Makes an atom of a value that is not negative.
  LinearForm declare(mlir::Value value, std::optional<int64_t> max = {},
                     int64_t multipleOf = 1);

  /// Makes one atom of a form that is not negative.
  LinearForm rename(const LinearForm &form);

  mlir::Value materialize(const LinearForm &form);
  /// Materializes as an `index`, with the constant added last, where it can
  /// become part of an address.
  mlir::Value toIndex(const LinearForm &form);

  LinearForm multiply(const LinearForm &lhs, const LinearForm &rhs);
  LinearForm product(llvm::ArrayRef<LinearForm> factors);
  /// Division is for operands that are not negative.
  LinearForm divide(const LinearForm &dividend, const LinearForm &divisor);
  LinearForm ceilDivide(const LinearForm &dividend, int64_t divisor);
  /// Returns `form / stride % radix`, as an atom whose range is known.
  LinearForm digit(const LinearForm &form, int64_t stride, int64_t radix);
  LinearForm min(const LinearForm &lhs, const LinearForm &rhs);
  LinearForm max(const LinearForm &lhs, const LinearForm &rhs);
  /// For operands below `limit`, a power of two.
  LinearForm exclusiveOr(const LinearForm &lhs, const LinearForm &rhs,
                         int64_t limit);

  LinearForm linearize(llvm::ArrayRef<LinearForm> indices,
                       llvm::ArrayRef<LinearForm> extents);
  Indices delinearize(LinearForm position, llvm::ArrayRef<LinearForm> extents);
  /// Returns the indices that have the same row-major position in `to`.
  Indices reshape(llvm::ArrayRef<LinearForm> indices,
                  llvm::ArrayRef<LinearForm> from,
                  llvm::ArrayRef<LinearForm> to);

  /// Conditions are `i1` values, or null for one that always holds. Equal ones
  /// are the same value.
  mlir::Value lessThan(const LinearForm &lhs, const LinearForm &rhs);
  mlir::Value both(mlir::Value lhs, mlir::Value rhs);

  /// Returns true if `form` is a multiple of `factor`, a power of two.
  bool isKnownMultiple(const LinearForm &form, int64_t factor);
  /// The same, but may add assumptions to make it so.
  bool requireMultiple(const LinearForm &form, int64_t factor);
  /// Returns the greatest power of two up to `limit` that `requireMultiple`
  /// accepts.
  int64_t requireWidth(const LinearForm &form, int64_t limit);

  /// Appends what is equal for equal forms, and only for those.
  void appendKey(ScopedMemo::Key &key, const LinearForm &form);

private:
  struct Facts {
    /// Orders atoms without looking at addresses.
    int64_t serial;
    int64_t multipleOf = 1;
    bool isNonNegative = false;
    std::optional<int64_t> max;
    /// For a product: the atoms that it multiplies, by serial.
    llvm::SmallVector<mlir::Value, 2> factors;
  };
  enum class Operator {
    Cast,
    Sum,
    Widen,
    Index,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    Xor,
    Less,
    And
  };

  Facts &getFacts(mlir::Value atom);
  LinearForm liftAtom(mlir::Value atom);
  mlir::Value multiplyAtoms(mlir::Value lhs, mlir::Value rhs);
  int64_t getKnownFactor(mlir::Value atom);
  std::optional<int64_t> getMax(const LinearForm &form);
  bool isNonNegative(const LinearForm &form);
  LinearForm dropLane(const LinearForm &form,
                      llvm::function_ref<bool(int64_t)> allows);
  mlir::Value remember(Operator op, llvm::ArrayRef<LinearForm> operands,
                       llvm::function_ref<mlir::Value()> create);
  template <typename OpTy>
  mlir::Value binary(Operator op, const LinearForm &lhs, const LinearForm &rhs);

  mlir::OpBuilder &builder;
  mlir::Location loc;
  Assumptions &assumptions;
  mlir::Type type;
  llvm::DenseMap<mlir::Value, Facts> facts;
  /// The forms of the values that `toIndex` made, which are exact.
  llvm::DenseMap<mlir::Value, LinearForm> exact;
  ScopedMemo memo;
  int liftDepth = 0;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_EMIT_INDEXALGEBRA_H
