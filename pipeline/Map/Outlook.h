//===- Outlook.h - What the host knows before an op runs --------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_OUTLOOK_H
#define RADDLE_PIPELINE_MAP_OUTLOOK_H

#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Intervals.h"

namespace raddle::control {

/// What the host can compute ahead of an op that the device will run.
class Outlook {
public:
  /// `isOnDevice` tells which values from before `scope` the host lacks.
  Outlook(mlir::Operation *scope,
          llvm::function_ref<bool(mlir::Value)> isOnDevice)
      : scope(scope), isOnDevice(isOnDevice) {}

  bool isKnown(mlir::Value value) const;

  /// Moves out of the scope the arithmetic and the views that are known.
  void hoist();

  /// Builds, before the scope, an index that `value` is not expected to exceed,
  /// or returns null. It takes no arithmetic to wrap around, so whoever relies
  /// on the bound must check it.
  mlir::Value getBound(mlir::Value value);

  mlir::Operation *const scope;

private:
  Interval getInterval(mlir::Value value, unsigned depth);
  Interval derive(mlir::Value value, unsigned depth);

  llvm::function_ref<bool(mlir::Value)> isOnDevice;
  llvm::DenseMap<mlir::Value, Interval> intervals;
};

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_OUTLOOK_H
