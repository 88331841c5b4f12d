//===- Conditionals.h - Control flow as nodes of a CUDA graph ---*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_CONDITIONALS_H
#define RADDLE_PIPELINE_MAP_CONDITIONALS_H

#include "pipeline/Map/DeviceState.h"
#include "pipeline/Map/Outlook.h"

namespace raddle::control {

/// Cells for values that the outlook's scope passes on.
class Cells {
public:
  Cells(mlir::ValueRange values, Outlook &outlook, DeviceState &state);

  void store(IndexBuilder &builder, mlir::ValueRange values) const;
  llvm::SmallVector<mlir::Value> load(IndexBuilder &builder) const;

private:
  llvm::SmallVector<std::pair<Parcel, llvm::SmallVector<mlir::Value, 1>>, 0>
      parcels;
};

/// Makes some results of the outlook's scope, a branch, pass through cells.
void passThroughCells(llvm::ArrayRef<mlir::OpResult> results, Outlook &outlook,
                      DeviceState &state);

/// Gives each heavy launch in the outlook's scope a grid and tensor maps that
/// the host knows. Returns why a graph cannot hold the scope, if it cannot.
llvm::StringRef prepareForGraph(Outlook &outlook, DeviceState &state);

/// Replaces the outlook's scope, a loop or a branch, by a raddle.conditional,
/// and what it passes on by loads and stores of cells.
void makeConditional(Outlook &outlook, DeviceState &state);

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_CONDITIONALS_H
