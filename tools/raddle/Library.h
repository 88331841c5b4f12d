//===- Library.h - What the command and Python call -------------*- C++ -*-===//
//
// The command is a library and a `main`. In the wheel and the GPU kit, that
// library has LLVM inside and exports these functions alone. So no type of
// LLVM's appears here.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_TOOLS_RADDLE_LIBRARY_H
#define RADDLE_TOOLS_RADDLE_LIBRARY_H

#include "pipeline/Options.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace raddle::library {

/// Returns the exit status: 0 for success; 1 for a refused program, refused
/// input or failed run; and 2 for wrong usage.
int runCommand(int argc, char **argv);

const char *getVersion();

/// Returns the paths of the ptxas and the libdevice that would be used.
std::pair<std::string, std::string> findTools(const CompileOptions &options);

struct Source {
  /// What messages call it.
  std::string name;
  /// Text or bytecode, with a null byte after it.
  std::string_view contents;
};

struct Reply {
  /// None after an error.
  std::optional<std::string> output;
  /// What the command would have written to stderr.
  std::string diagnostics;
};

enum class Format { Text, Json, Html };

/// Each may run in several threads at once, and needs little of their stacks.
Reply compile(const Source &source, const CompileOptions &options);
Reply explain(const Source &source, const CompileOptions &options,
              Format format);

} // namespace raddle::library

#endif // RADDLE_TOOLS_RADDLE_LIBRARY_H
