//===- Values.h - Checking values against a signature -----------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_VALUES_H
#define RADDLE_RUNTIME_VALUES_H

#include "runtime/Error.h"

#include <cstdint>
#include <optional>
#include <span>

namespace raddle::runtime {

inline bool isTensor(const RaddleValue &value) { return value.rank >= 0; }

inline std::span<const int64_t> getShape(const RaddleValue &value) {
  return {value.shape, isTensor(value) ? size_t(value.rank) : 0};
}

/// Returns nothing if an extent is out of range or the size overflows.
std::optional<uint64_t> countBytes(uint64_t elementBytes,
                                   std::span<const int64_t> shape);

/// The size of a tensor that has been checked.
uint64_t countBytes(const RaddleValue &value);

/// Returns a shape as "3x4".
std::string printShape(std::span<const int64_t> shape);

/// Returns the type of a value as MLIR would, such as "tensor<3x4xf32>".
std::string printType(const RaddleValue &value);

/// Whether the caller put a buffer of its own in place of this result.
inline bool isSupplied(const RaddleType &type, const RaddleValue &result) {
  return type.rank != RADDLE_SCALAR && result.data;
}

/// Checks the arguments and the supplied results: their number, their types,
/// and that nothing that is written overlaps anything else.
Error checkValues(const RaddleEntry &entry,
                  std::span<const RaddleValue> arguments,
                  std::span<const RaddleValue> results);

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_VALUES_H
