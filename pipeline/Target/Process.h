//===- Process.h - A tool that never outlives its caller --------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_TARGET_PROCESS_H
#define RADDLE_PIPELINE_TARGET_PROCESS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <atomic>
#include <string>

namespace raddle::target {

struct ProcessResult {
  /// How it failed, or "" if it did not.
  std::string failure;
  /// Its standard output and error.
  std::string log;
};

/// Runs the program `words[0]`, and fails only if it cannot be started. It is
/// killed when this process dies, and when `stop`, if there is one, turns true.
llvm::Expected<ProcessResult> runProcess(llvm::ArrayRef<const char *> words,
                                         const std::atomic<bool> *stop);

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_PROCESS_H
