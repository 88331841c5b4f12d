//===- InPlace.h - Arguments that a call overwrites -------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_INPLACE_H
#define RADDLE_PIPELINE_ANALYSIS_INPLACE_H

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace raddle {

/// Returns true if a call may overwrite the argument at `position`.
inline bool isWritableArgument(mlir::func::FuncOp function, unsigned position) {
  auto writable = function.getArgAttrOfType<mlir::BoolAttr>(
      position, mlir::bufferization::BufferizationDialect::kWritableAttrName);
  return writable && writable.getValue();
}

/// On a result of the entry: the position of the writable argument that holds
/// it after the call.
inline constexpr llvm::StringLiteral kInPlaceAttrName = "raddle.in_place";

/// Returns the argument that `returned`, an operand of a `func.return`, has to
/// end up in, if there is one.
inline mlir::BlockArgument getReplacedArgument(mlir::OpOperand &returned) {
  auto function = returned.getOwner()->getParentOfType<mlir::func::FuncOp>();
  auto position = function.getResultAttrOfType<mlir::IntegerAttr>(
      returned.getOperandNumber(), kInPlaceAttrName);
  if (!position || position.getValue().uge(function.getNumArguments()))
    return {};
  return function.getArgument(position.getValue().getZExtValue());
}

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_INPLACE_H
