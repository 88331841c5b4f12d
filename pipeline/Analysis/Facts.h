//===- Facts.h - Constants, ranges and alignment ----------------*- C++ -*-===//
//
// What holds of a scalar, or of every element of a tensor, wherever it is
// defined. No fact rests on a `cf.assert` or on the branch that was taken, so a
// fact can remove a check and stays true when code moves. `index` has 64 bits.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_FACTS_H
#define RADDLE_PIPELINE_ANALYSIS_FACTS_H

#include "mlir/Analysis/DataFlowFramework.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

#include <optional>

namespace raddle {

/// No axis of a tensor is longer than this.
inline constexpr int64_t kMaxExtent = int64_t(1) << 48;

/// The join of two facts is what holds of the elements of both.
struct Fact {
  /// The one value of all the elements, if there is one.
  mlir::TypedAttr constant = {};
  /// For integers: bounds, and how many of the low bits are zero. Only powers
  /// of two still divide a result that has wrapped around.
  std::optional<mlir::ConstantIntRanges> range = {};
  unsigned trailingZeros = 0;
  /// Whether more might be known: the value depends on an op that the analysis
  /// cannot follow, or on a loop that it cut short. Otherwise what is unknown
  /// comes from outside.
  bool gaveUp = false;

  static Fact getUnknown(mlir::Type type, bool gaveUp);
  static Fact join(const Fact &lhs, const Fact &rhs);
  bool operator==(const Fact &other) const = default;
  void print(llvm::raw_ostream &os) const;
};

class Facts {
public:
  /// Analyzes the regions of `root`, in linear time. Its context must have the
  /// interfaces of registerElementFlows for facts to pass through tensors.
  explicit Facts(mlir::Operation *root);

  /// Knows nothing of a value that was made after the analysis.
  Fact get(mlir::Value value) const;

  /// These are for integers and tensors of them.
  mlir::ConstantIntRanges getRange(mlir::Value value) const {
    return *get(value).range;
  }
  bool isNonNegative(mlir::Value value) const {
    return getRange(value).smin().isNonNegative();
  }

private:
  mlir::DataFlowSolver solver;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_FACTS_H
