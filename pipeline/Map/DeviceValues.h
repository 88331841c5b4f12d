//===- DeviceValues.h - The values that the host does not have --*- C++ -*-===//
//
// What the host would load, and whatever follows from that, is a *device
// value*. Its op stays in the host's code, but only as a recipe: each kernel
// that needs the value computes it again from the loads, and the op is dead in
// the end. Checks and stores of such values wait for the next kernel.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_MAP_DEVICEVALUES_H
#define RADDLE_PIPELINE_MAP_DEVICEVALUES_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Map/DeviceState.h"

namespace raddle::control {

/// Takes the ops of the host in the order of the text.
class DeviceValues {
public:
  explicit DeviceValues(DeviceState &state) : state(state) {}

  bool contains(mlir::Value value) const { return values.contains(value); }
  bool containsAny(mlir::ValueRange range) const;
  /// Returns true if `op`, or an op in it, uses a device value.
  bool isUsedIn(mlir::Operation *op) const;

  /// Makes device values of the results of a load, or of an op with no effects.
  void add(mlir::Operation *op);
  /// Takes a check, a store to a cell or a count of copies out of the host's
  /// code, for the next kernel to do.
  void defer(mlir::Operation *op);
  /// Launches one thread for what is deferred, if anything is.
  void flush(mlir::Operation *before);

  /// Closes `kernel`, which then does what is deferred and computes its own
  /// device values.
  void feed(Kernel kernel);
  /// Has the host wait for the operands of `user`, and notes the `cause` on
  /// each load. The deferred checks go back to the host.
  void fetch(mlir::Operation *user, const llvm::Twine &cause);

  /// From now on, kernels do nothing once a check in `kernel` has failed.
  void watch(Kernel kernel);
  /// From now on, kernels look for the alarm.
  void arm() { armed = true; }
  bool isArmed() const { return armed; }

  /// Makes a closed kernel look for the alarm, unless it does.
  void guard(Kernel kernel);

  void finish();

private:
  struct Check {
    mlir::Value condition;
    mlir::StringAttr message;
    mlir::Location loc;
  };
  /// A range of `checks`.
  struct Span {
    size_t begin, end;
  };
  struct Importer;

  Kernel addScalarKernel(IndexBuilder &host);
  void close(Kernel kernel, Span span, bool isScalar, bool maySave = true);
  mlir::Value save(mlir::Value value);
  bool isCostly(mlir::Value value) const;
  bool isIntact(mlir::memref::LoadOp load, mlir::Operation *user);
  mlir::Value bring(mlir::Value value, mlir::Operation *user,
                    mlir::StringAttr cause);

  DeviceState &state;
  /// For each, the checks that were deferred when it was defined.
  llvm::DenseMap<mlir::Value, Span> values;
  /// The cells that some were saved in, and the host's copies of others.
  llvm::DenseMap<mlir::Value, mlir::Value> homes, hostCopies;
  llvm::SmallVector<mlir::memref::LoadOp> recentLoads;

  llvm::SmallVector<Check, 0> checks;
  size_t firstDeferred = 0;
  llvm::SmallVector<std::pair<mlir::Value, mlir::Value>> stores;
  llvm::SmallVector<mlir::Value> counts;
  /// Deallocations that must move behind the op that is being served.
  llvm::SetVector<mlir::Operation *> lateFrees;

  bool armed = false;
  llvm::SetVector<mlir::Operation *> watched;
  llvm::DenseSet<mlir::Operation *> guarded;
};

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_DEVICEVALUES_H
