//===- SettleBuffers.h - Allocates ahead for device code --------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_SETTLEBUFFERS_H
#define RADDLE_PIPELINE_MAP_SETTLEBUFFERS_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Map/Outlook.h"

namespace raddle::control {

/// Moves every allocation and deallocation out of the outlook's scope, which
/// remains a valid program for the host. If that cannot be done it changes
/// nothing, and returns why.
llvm::StringRef settleBuffers(Outlook &outlook);

/// Returns true if each buffer that `scope` allocates or frees is born and dies
/// in one of its blocks.
bool hasOnlyLocalBuffers(mlir::Operation *scope);

/// Makes the outlook's scope, an allocation, a view of one that is as large as
/// it can get. Returns false if it has no bound.
bool allocateForBound(Outlook &outlook);

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_SETTLEBUFFERS_H
