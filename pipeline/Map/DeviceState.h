//===- DeviceState.h - What a call keeps on the device ----------*- C++ -*-===//
//
// *Cells* hold the scalars that pass from one kernel to another. The *signal*
// is one 64-bit word, cleared once for each call. Its lowest bit, the alarm,
// says that a check has failed, and its upper half counts the blocks that have
// reached a grid barrier.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_MAP_DEVICESTATE_H
#define RADDLE_PIPELINE_MAP_DEVICESTATE_H

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "pipeline/Map/HostBuffers.h"

namespace raddle::control {

/// A kernel with its only launch. Until DeviceValues::feed has closed it, the
/// body may use values of the host directly.
struct Kernel {
  mlir::gpu::LaunchFuncOp launch;
  mlir::gpu::GPUFuncOp function;

  /// Returns a builder for the end of the body.
  IndexBuilder append() { return IndexBuilder(&function.front().back()); }
  /// Returns the operands that the host encodes tensor maps from.
  Values getMapOperands();
  /// Adds a parameter for `value`, and returns it.
  mlir::Value pass(mlir::Value value);
};

class DeviceState {
public:
  DeviceState(mlir::func::FuncOp entry, mlir::gpu::GPUModuleOp kernels)
      : entry(entry), kernels(kernels) {}

  Kernel getKernel(mlir::gpu::LaunchFuncOp launch);
  /// Launches a copy of `kernel`.
  Kernel clone(IndexBuilder &host, Kernel kernel);
  /// Launches a new, empty kernel.
  Kernel addKernel(IndexBuilder &host, llvm::StringRef name, mlir::Value blocks,
                   int64_t threads, int64_t sharedBytes = 0);

  /// Returns a new cell. Nothing may write it between a load of it and the last
  /// use of that load.
  mlir::Value addCell(mlir::Type type);
  bool isCell(mlir::Value buffer) const { return cells.contains(buffer); }

  mlir::Value getSignal();
  bool hasSignal() const { return signal != nullptr; }

  // These build device code.

  /// Ends the block if the alarm has been raised.
  void buildGuard(IndexBuilder &builder);
  /// Makes `check` raise the alarm when it fails.
  void buildAlarm(mlir::cf::AssertOp check);
  /// Waits for all blocks, and makes their writes visible. If threads
  /// `mayFail`, it is also a guard.
  void buildGridBarrier(IndexBuilder &builder, bool mayFail);
  /// Adds to the call's `copy_bytes`, if anyone will read that.
  void buildCopyCount(IndexBuilder &builder, mlir::Value bytes);

private:
  mlir::func::FuncOp entry;
  mlir::SymbolTable kernels;
  mlir::Value memory, signal, copyCounter;
  llvm::DenseSet<mlir::Value> cells;
};

/// Returns true if `op` holds a `cf.assert`.
bool hasChecks(mlir::Operation *op);

/// Moves the builder into code that only runs if `condition` holds.
void enterIf(IndexBuilder &builder, mlir::Value condition);
/// Moves the builder into code that one thread of the grid runs.
void enterLeader(IndexBuilder &builder);

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_DEVICESTATE_H
