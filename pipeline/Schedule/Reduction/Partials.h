//===- Partials.h - What the blocks that share a row leave ------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_REDUCTION_PARTIALS_H
#define RADDLE_PIPELINE_SCHEDULE_REDUCTION_PARTIALS_H

#include "pipeline/Schedule/Reduction/Seat.h"

namespace raddle {

/// Global memory with a phase's state for each split of each row.
class Partials {
public:
  using Values = FlowBuilder::Values;

  /// On the host, as is `free`.
  Partials(const RowSpace &space, const Phase &phase, const LinearForm &splits);
  void free();

  /// Stores `state`, which all threads of the seat's row in its block have.
  void store(Seat &seat, mlir::ValueRange state);
  /// Gives all threads of the seat's row what its first `count` splits have
  /// together.
  Values merge(Seat &seat, const LinearForm &count);

private:
  Indices getAddresses(const Seat &seat, const LinearForm &split);

  const RowSpace &space;
  ElementEmitter &emitter;
  const Phase &phase;
  /// One for each result.
  Values memories;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_REDUCTION_PARTIALS_H
