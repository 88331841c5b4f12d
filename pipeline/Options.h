//===- Options.h - What a compilation can be told ---------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_OPTIONS_H
#define RADDLE_PIPELINE_OPTIONS_H

#include <cstdint>
#include <filesystem>
#include <string>

namespace raddle {

struct Tuning;

/// Options.def describes each field.
struct CompileOptions {
#define RADDLE_OPTION(Type, field, flag, initial, valueName, help)             \
  Type field = initial;
#include "pipeline/Options.def"

  /// For a tuner: the choices to try, in place of those in `tuning`.
  const Tuning *trial = nullptr;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_OPTIONS_H
