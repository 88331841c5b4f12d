//===- KeyBounds.h - The run of keys that a mask leaves ---------*- C++ -*-===//
//
// A causal mask, a window and a length all say `begin <= key < end`, where the
// bounds may be any function of the row, loaded values included. This finds the
// bounds in the code that an emitter made for one unknown key, so it does not
// matter how the program spelled its indices.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ATTENTION_KEYBOUNDS_H
#define RADDLE_PIPELINE_SCHEDULE_ATTENTION_KEYBOUNDS_H

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <optional>

namespace raddle {

class KeyBounds {
public:
  /// `key` is the unknown key. The bounds are right once zero has replaced it.
  KeyBounds(mlir::OpBuilder &builder, mlir::Value key)
      : builder(builder), loc(key.getLoc()), key(key) {}

  /// Adds bounds outside of which `condition` is not `holds`. Returns true if
  /// it is `holds` everywhere inside of them.
  bool readCondition(mlir::Value condition, bool holds);

  /// Adds bounds outside of which `addend` is `fill`. Returns true if it is
  /// zero everywhere inside of them.
  bool readAddend(mlir::Value addend, double fill);

  /// Of type i64.
  llvm::SmallVector<mlir::Value> begins, ends;

private:
  std::optional<int64_t> getSlope(mlir::Value value);
  bool isKeyOrMore(mlir::Value value) const;
  bool readComparison(mlir::arith::CmpIPredicate predicate, mlir::Value lhs,
                      mlir::Value rhs);
  mlir::Value widen(mlir::Value value, bool isSigned);

  mlir::OpBuilder &builder;
  mlir::Location loc;
  mlir::Value key;
};

/// Returns the value of a float constant, perhaps after conversions that are
/// exact.
std::optional<double> getFloatConstant(mlir::Value value);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ATTENTION_KEYBOUNDS_H
