//===- Arguments.h - The arguments of a call --------------------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_ARGUMENTS_H
#define RADDLE_TOOLS_RADDLE_ARGUMENTS_H

#include "reference/Array.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/Support/LLVM.h"

namespace raddle::tool {

/// Reads the first arguments of `type` from `inputs`, each a .npy file or a
/// scalar's value, and makes up the rest. Floats are standard normal. Integers
/// are 1 to 7, which also serves for divisors, indices and trip counts. Dynamic
/// extents are taken from `extents` in turn; its last one repeats.
mlir::FailureOr<llvm::SmallVector<reference::Array>>
gatherArguments(mlir::FunctionType type, llvm::ArrayRef<std::string> inputs,
                llvm::ArrayRef<int64_t> extents, uint64_t seed);

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_ARGUMENTS_H
