//===- Stack.h - Room for deep recursion ------------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_LIMITS_STACK_H
#define RADDLE_PIPELINE_LIMITS_STACK_H

#include "mlir/IR/Diagnostics.h"
#include "pipeline/Options.h"
#include "llvm/Support/Error.h"

namespace raddle {

/// Runs `body` with `bytes` of stack left: on this thread if it has that much,
/// and else on a new one, for which it waits. Fails if there can be none.
llvm::Error runWithStack(size_t bytes, llvm::function_ref<void()> body);

/// Returns the LogicalResult or FailureOr that `body` does, with kStackBytes.
template <typename Body>
auto runWithDeepStack(mlir::MLIRContext *context, Body body) {
  decltype(body()) result = mlir::failure();
  if (llvm::Error error = runWithStack(kStackBytes, [&] { result = body(); }))
    emitError(mlir::UnknownLoc::get(context), toString(std::move(error)));
  return result;
}

} // namespace raddle

#endif // RADDLE_PIPELINE_LIMITS_STACK_H
