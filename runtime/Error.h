//===- Error.h - Errors as values -------------------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_ERROR_H
#define RADDLE_RUNTIME_ERROR_H

#include "runtime/raddle.h"

#include <memory>
#include <sstream>
#include <string>

struct RaddleError {
  RaddleErrorCode code;
  std::string message;
  /// The CUresult, if the driver failed.
  int driverResult = 0;
};

namespace raddle::runtime {

/// Null on success.
struct [[nodiscard]] Error : std::unique_ptr<RaddleError> {
  using unique_ptr::unique_ptr;
};

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
Error makeError(RaddleErrorCode code, const Parts &...parts) {
  return Error(new RaddleError{code, concat(parts...)});
}

template <typename... Parts>
Error invalidArgument(const Parts &...parts) {
  return makeError(RADDLE_ERROR_INVALID_ARGUMENT, parts...);
}

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_ERROR_H
