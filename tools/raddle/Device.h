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
#include <vector>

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

/// An entry on a device, with its arguments there. They must outlive it.
class Binding {
public:
  /// Calls, waits, and moves the results back.
  mlir::FailureOr<Outcome> call();
  /// Queues a call. Needs the results to have been given places.
  mlir::LogicalResult queue();
  /// Undoes what calls did to writable arguments.
  mlir::LogicalResult restoreArguments();

private:
  friend class Device;
  Binding(Callee callee, llvm::ArrayRef<reference::Array> arguments)
      : callee(std::move(callee)), arguments(arguments) {}

  mlir::LogicalResult place(const RaddleType &type,
                            const reference::Array &array, RaddleValue &value);
  mlir::LogicalResult invoke(const RaddleCallOptions &options);

  Callee callee;
  llvm::ArrayRef<reference::Array> arguments;
  std::shared_ptr<RaddleDevice> device;
  llvm::sys::DynamicLibrary simulator;
  std::shared_ptr<RaddleProgram> program;
  std::vector<RaddleValue> inputs, outputs;
  std::vector<std::shared_ptr<void>> memory;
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

  std::string getName() const { return raddleDeviceName(device.get()); }

  /// Loads `callee` with the flags of raddleProgramLoad, and moves its
  /// arguments over. With `blanks`, calls write their results over those.
  mlir::FailureOr<Binding> bind(const Callee &callee,
                                llvm::ArrayRef<reference::Array> arguments,
                                uint32_t loadFlags,
                                llvm::ArrayRef<reference::Array> blanks = {});

private:
  explicit Device(RaddleDevice *device) : device(device, raddleDeviceRelease) {}

  std::shared_ptr<RaddleDevice> device;
  /// Invalid on a GPU.
  llvm::sys::DynamicLibrary simulator;
};

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_DEVICE_H
