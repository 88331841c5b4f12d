//===- Arguments.h - The arguments of `raddle run` --------------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_ARGUMENTS_H
#define RADDLE_TOOLS_RADDLE_ARGUMENTS_H

#include "reference/Array.h"

#include "mlir/IR/Types.h"
#include "mlir/Support/LLVM.h"

#include <random>

namespace raddle::tool {

/// Reads argument `number`, of type `type`, from the .npy file `input`. For a
/// scalar, `input` may be the value itself.
mlir::FailureOr<reference::Array> readArgument(size_t number, mlir::Type type,
                                               llvm::StringRef input);

/// Makes up arguments. Floats are standard normal. Integers are 1 to 7, which
/// also serves for divisors, indices and trip counts.
class RandomArguments {
public:
  /// Dynamic extents are taken from `extents` in turn; its last one repeats.
  RandomArguments(uint64_t seed, llvm::ArrayRef<int64_t> extents)
      : engine(seed), extents(extents) {}

  mlir::FailureOr<reference::Array> draw(mlir::Type type);

private:
  std::mt19937_64 engine;
  llvm::ArrayRef<int64_t> extents;
};

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_ARGUMENTS_H
