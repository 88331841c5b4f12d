//===- Options.h - What a compilation can be told ---------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_OPTIONS_H
#define RADDLE_PIPELINE_OPTIONS_H

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string>

namespace raddle {

struct Tuning;

/// Enough stack for any program within the limits of docs/input.md.
inline constexpr unsigned kStackBytes = 1U << 30;

/// Options.def describes each field.
struct CompileOptions {
#define RADDLE_OPTION(Type, field, flag, initial, valueName, help)             \
  Type field = initial;
#include "pipeline/Options.def"

  /// For a tuner: the choices to try, in place of those in `tuning`.
  const Tuning *trial = nullptr;

  /// Another thread may set this. The compilation then fails, once the stage
  /// that is under way has ended.
  const std::atomic<bool> *stop = nullptr;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_OPTIONS_H
