//===- Device.h - Runs an artifact on host arrays ---------------*- C++ -*-===//
//
// The command's use of the runtime's C API, on a GPU or on the simulator.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_TOOLS_RADDLE_DEVICE_H
#define RADDLE_TOOLS_RADDLE_DEVICE_H

#include "reference/Array.h"
#include "runtime/raddle.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/Support/LLVM.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/JSON.h"

#include <memory>
#include <optional>
#include <string>

namespace raddle::tool {

/// One entry of an artifact.
struct Callee {
  /// Opens the artifact `bytes`. An empty `name` means its first entry.
  static mlir::FailureOr<Callee>
  open(mlir::MLIRContext *context, llvm::StringRef bytes, llvm::StringRef name);

  /// The names of the GpuTargets that it was compiled for, oldest first.
  llvm::SmallVector<std::string> getArchs() const;

  std::shared_ptr<RaddleArtifact> artifact;
  size_t number;
  mlir::FunctionType type;
};

/// What a call gave, and what it took.
struct Outcome {
  llvm::SmallVector<reference::Array> results;
  llvm::json::Object statistics;
};

class Device {
public:
  /// The first GPU, if there is one that can be used. Reports nothing.
  static std::optional<Device> findGpu();
  /// The same, but says why there is none.
  static mlir::FailureOr<Device> openGpu(mlir::MLIRContext *context);
  /// The simulator that was installed with this command, posing as `arch`.
  static mlir::FailureOr<Device> openSimulator(mlir::MLIRContext *context,
                                               const std::string &arch);

  /// The name of the GpuTarget that suits this device.
  std::string getArch() const;

  /// Moves the arguments over, calls, waits, and moves the results back.
  /// `loadFlags` are those of raddleProgramLoad.
  mlir::FailureOr<Outcome> call(const Callee &callee,
                                llvm::ArrayRef<reference::Array> arguments,
                                uint32_t loadFlags);

private:
  explicit Device(RaddleDevice *device) : device(device, raddleDeviceRelease) {}

  std::shared_ptr<RaddleDevice> device;
  /// Invalid on a GPU.
  llvm::sys::DynamicLibrary simulator;
};

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_DEVICE_H
