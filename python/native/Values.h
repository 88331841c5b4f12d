//===- Values.h - Python's objects as the runtime's values ------*- C++ -*-===//

#ifndef RADDLE_PYTHON_NATIVE_VALUES_H
#define RADDLE_PYTHON_NATIVE_VALUES_H

#include "python/native/Native.h"

#include <optional>

namespace raddle::python {

/// Reads a number; or a tensor, as `(pointer, shape)` or a raddle.Array. The
/// runtime checks a tensor against its type. None if `object` is not of the
/// kind that `type` asks for, or is a number out of its range.
std::optional<RaddleValue> toValue(nb::handle object, const RaddleType &type);

nb::object getScalar(const RaddleValue &value);

inline std::span<const int64_t> getShape(const RaddleValue &tensor) {
  return {tensor.shape, size_t(tensor.rank)};
}

} // namespace raddle::python

#endif // RADDLE_PYTHON_NATIVE_VALUES_H
