//===- Candidates.h - A schedule's parameters as data -----------*- C++ -*-===//
//
// Where an emitter could go several ways, it lists them, its cost model's pick
// first, and asks which to take:
//
//   Tile tile = choose(fusion, "product", tiles, [](const Tile &tile) {
//     return Parameters{{"m", tile.m}, {"n", tile.n}};
//   });
//
// The answer is the first, unless the fusion's `raddle.schedule` names another:
//
//   raddle.schedule = {product = {m = 64, n = 128}}
//
// `raddle tune` runs every candidate, so each must be valid. Tuning records
// store the names of decisions and parameters, so those must not change.
//
// A decision may be made again for another version of the kernel, with other
// candidates, and which decisions follow may depend on the answer.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_CANDIDATES_H
#define RADDLE_PIPELINE_SCHEDULE_CANDIDATES_H

#include "dialects/Raddle.h"
#include "pipeline/Schedule/TuningRecord.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace raddle {

/// Returns the position of the candidate to take.
size_t choose(FusionOp fusion, llvm::StringRef decision,
              llvm::ArrayRef<Parameters> candidates);

/// Returns the candidate to take. `describe` gives each one's Parameters.
template <typename Range, typename Describe>
auto choose(FusionOp fusion, llvm::StringRef decision, const Range &candidates,
            Describe describe) {
  return candidates[choose(fusion, decision,
                           llvm::map_to_vector(candidates, describe))];
}

/// Runs `emit`, which schedules `fusion`, with the choices that `tuning` has
/// for it.
void scheduleAsTuned(FusionOp fusion, const Tuning &tuning,
                     llvm::function_ref<void()> emit);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_CANDIDATES_H
