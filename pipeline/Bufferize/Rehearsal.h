//===- Rehearsal.h - Runs a program for its use of memory -------*- C++ -*-===//
//
// An interpreter for the verifier, of programs on tensors and on memrefs alike.
// It does not look into fusions: their outputs are a hash of all that they
// read, so an element that is overwritten too early changes whatever depends on
// it.
//
// It knows nothing of how places are decided, and must stay that way.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_REHEARSAL_H
#define RADDLE_PIPELINE_BUFFERIZE_REHEARSAL_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "pipeline/Analysis/Facts.h"

#include <map>
#include <optional>
#include <vector>

namespace raddle::bufferize {

/// On a fusion: a number that it has before and after bufferization.
inline constexpr llvm::StringLiteral kFusionIdAttrName = "id";

/// Returns -1 for a fusion with no number.
int64_t getId(mlir::Operation *fusion);

/// An integer, or a hash that stands for a float. Empty if undefined.
using Element = std::optional<int64_t>;

/// For each fusion's number, what is known of each of its outputs.
using FusionFacts = llvm::DenseMap<int64_t, llvm::SmallVector<Fact>>;

struct Rehearsal {
  enum Outcome {
    Finished,
    /// The inputs fail a check of the program, or take too long.
    Unsuitable,
    /// The program misused memory, which has been reported.
    Faulty
  };
  /// A run of a fusion, and the hash of what it read.
  struct Step {
    mlir::Operation *fusion;
    Element digest;
  };

  Outcome outcome = Finished;
  /// For each result, its extents and then its elements.
  std::vector<std::vector<Element>> results;
  /// By the number of the fusion.
  std::map<int64_t, std::vector<Step>> steps;
};

/// Runs `function` on arguments, and in an order of forall iterations, that
/// depend only on `seed` and on the shapes and element types of the signature.
Rehearsal rehearse(mlir::func::FuncOp function, const FusionFacts &facts,
                   unsigned seed);

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_REHEARSAL_H
