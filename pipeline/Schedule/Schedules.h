//===- Schedules.h - One schedule for each kind of fusion -------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_SCHEDULES_H
#define RADDLE_PIPELINE_SCHEDULE_SCHEDULES_H

#include "pipeline/Analysis/Contraction.h"
#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"

namespace raddle {

struct Attention;

/// For a fusion with no reduction.
void schedulePointwise(ElementEmitter &emitter, Team &team);

/// For any fusion with reductions, which are given in order.
void scheduleReductions(ElementEmitter &emitter, Team &team,
                        llvm::ArrayRef<mlir::linalg::GenericOp> reductions);

/// For a fusion on the host whose one reduction is `contraction`.
void scheduleContraction(ElementEmitter &emitter, Team &team,
                         const Contraction &contraction);

/// For a fusion on the host that is an attention.
void scheduleAttention(ElementEmitter &emitter, Team &team,
                       const Attention &attention);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_SCHEDULES_H
