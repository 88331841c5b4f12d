//===- Stopwatch.h - Times work on the GPU ----------------------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_STOPWATCH_H
#define RADDLE_TOOLS_RADDLE_STOPWATCH_H

#include "mlir/IR/MLIRContext.h"
#include "mlir/Support/LLVM.h"
#include "llvm/Support/DynamicLibrary.h"

#include <cuda.h>
#include <memory>

namespace raddle::tool {

/// Two events around work on the default stream of the first GPU.
class Stopwatch {
public:
  static mlir::FailureOr<std::unique_ptr<Stopwatch>>
  open(mlir::MLIRContext *context);
  Stopwatch(const Stopwatch &) = delete;
  ~Stopwatch();

  /// Returns the seconds that the GPU takes for what `queue` gives it. First it
  /// overwrites its cache, which also keeps it busy while the host queues.
  mlir::FailureOr<double> time(llvm::function_ref<mlir::LogicalResult()> queue);

private:
  explicit Stopwatch(mlir::MLIRContext *context) : context(context) {}

  mlir::LogicalResult prepare();
  template <typename Function, typename... Arguments>
  bool drive(const char *name, Arguments... arguments);

  mlir::MLIRContext *context;
  llvm::sys::DynamicLibrary driver;
  CUdevice device = 0;
  CUcontext primary = nullptr;
  CUevent start = nullptr, end = nullptr;
  CUdeviceptr filler = 0;
  size_t fillerBytes = 0;
  /// Once a call of the driver has failed, no other is made.
  bool hasFailed = false;
};

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_STOPWATCH_H
