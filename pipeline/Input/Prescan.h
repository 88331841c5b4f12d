//===- Prescan.h - Text that the parser must not be given -------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_INPUT_PRESCAN_H
#define RADDLE_PIPELINE_INPUT_PRESCAN_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/SMLoc.h"

#include <optional>
#include <string>

namespace raddle {

struct TextFault {
  llvm::SMLoc place;
  std::string message;
};

/// Finds the first place where MLIR's parser would recurse beyond the limits,
/// or would stumble over a character without saying why. A null byte must
/// follow `text`.
std::optional<TextFault> prescan(llvm::StringRef text);

} // namespace raddle

#endif // RADDLE_PIPELINE_INPUT_PRESCAN_H
