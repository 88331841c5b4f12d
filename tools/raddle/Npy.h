//===- Npy.h - NumPy's .npy files -------------------------------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_NPY_H
#define RADDLE_TOOLS_RADDLE_NPY_H

#include "reference/Array.h"

#include "mlir/IR/MLIRContext.h"
#include "llvm/Support/Error.h"

#include <string>

namespace raddle::tool {

/// NumPy's name for the arrays that stand for `elementType`, such as "float32"
/// or, for index, "int64". Empty if there are none.
llvm::StringRef getNumpyName(mlir::Type elementType);

/// Reads versions 1 to 3, in either axis order and either byte order. The
/// array is dense and row major.
llvm::Expected<reference::Array> parseNpy(llvm::StringRef bytes,
                                          mlir::MLIRContext *context);

/// The file for a dense array whose element type has a NumPy name.
std::string formatNpy(const reference::Array &array);

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_NPY_H
