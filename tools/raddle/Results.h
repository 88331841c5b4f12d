//===- Results.h - Showing and comparing results ----------------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_RESULTS_H
#define RADDLE_TOOLS_RADDLE_RESULTS_H

#include "reference/Array.h"

#include "mlir/IR/Operation.h"
#include "mlir/Support/LLVM.h"

namespace raddle::tool {

/// Prints one line: the type with its extents, and the elements in row-major
/// order, or the first and last few of many.
void printResult(llvm::raw_ostream &os, size_t number, mlir::Type type,
                 const reference::Array &array);

/// The relative error that rounding may cause in `program`, going by the
/// coarsest float type in it.
double getDefaultTolerance(mlir::Operation *program);

/// Says whether result `number` agrees with the reference. Integers must be
/// equal, and floats within tolerance x (|wanted| + root mean square of all
/// that are wanted). NaN matches NaN.
mlir::LogicalResult verifyResult(llvm::raw_ostream &os, size_t number,
                                 const reference::Array &got,
                                 const reference::Array &wanted,
                                 double tolerance);

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_RESULTS_H
