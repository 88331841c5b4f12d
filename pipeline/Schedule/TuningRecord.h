//===- TuningRecord.h - Schedules that measurement chose --------*- C++ -*-===//
//
// docs/tuning.md describes the stored form.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_TUNINGRECORD_H
#define RADDLE_PIPELINE_SCHEDULE_TUNINGRECORD_H

#include "mlir/IR/Location.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace raddle {

/// One way to make a decision.
using Parameters = std::map<std::string, int64_t>;
/// The way that each decision about a fusion is made.
using Choices = std::map<std::string, Parameters>;

/// Returns such as "product m=64 n=128".
std::string toString(llvm::StringRef decision, const Parameters &parameters);

struct TuningRecord {
  static constexpr int64_t kVersion = 1;

  /// An error is a phrase that can follow the file's name.
  static llvm::Expected<TuningRecord> parse(llvm::StringRef text);
  /// An error names the file.
  static llvm::Expected<TuningRecord> read(llvm::StringRef path);
  /// Equal records give equal text.
  std::string print() const;

  struct Entry {
    Choices choices;
    /// For people: the fusion's shapes, its target, and what measured it.
    std::string shapes = {}, target = {}, device = {};
  };
  /// By a digest of the fusion and its target.
  std::map<std::string, Entry> fusions;
};

struct Decision {
  std::string name;
  std::vector<Parameters> candidates;
};

/// What the emitters could have done with one fusion.
struct Offer {
  bool has(llvm::StringRef decision, const Parameters &parameters) const;

  std::string key;
  mlir::Location loc;
  std::string shapes;
  /// In the order in which they were made.
  std::vector<Decision> decisions;
};

struct Tuning {
  TuningRecord record;
  /// If set, is told of each fusion.
  std::function<void(Offer)> listener = {};
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_TUNINGRECORD_H
