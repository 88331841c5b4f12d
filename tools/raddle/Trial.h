//===- Trial.h - One way to schedule a program, tried -----------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_TRIAL_H
#define RADDLE_TOOLS_RADDLE_TRIAL_H

#include "pipeline/Compiler.h"
#include "pipeline/Schedule/TuningRecord.h"
#include "tools/raddle/Device.h"
#include "tools/raddle/Stopwatch.h"

namespace raddle::tool {

struct Trial {
  /// Compiles `module` with the choices in `record`.
  static mlir::FailureOr<Trial>
  compile(mlir::ModuleOp module, CompileOptions options, TuningRecord record);

  /// Without the choices that were not on offer.
  TuningRecord record;
  /// One for each kind of fusion that has a decision, in the program's order.
  std::vector<Offer> offers;
  /// Of the artifact.
  std::string bytes;

  /// Once it has run.
  std::optional<Binding> binding = {};
  llvm::json::Object statistics = {};
};

/// How a challenger did against the best so far.
struct Verdict {
  /// Seconds on a GPU. On the simulator, only their ratio means anything.
  double challenger, best;
  bool wins;
};

/// Times the two in turns, so that they meet the same clocks.
mlir::FailureOr<Verdict> race(Stopwatch &stopwatch, Trial &challenger,
                              Trial &best);

/// Weighs what the simulator counted, on a GPU of this name.
Verdict compareCounts(const Trial &challenger, const Trial &best,
                      llvm::StringRef arch);

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_TRIAL_H
