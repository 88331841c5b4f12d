//===- FlowBuilder.h - Branches and loops for emitters ----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_EMIT_FLOWBUILDER_H
#define RADDLE_PIPELINE_SCHEDULE_EMIT_FLOWBUILDER_H

#include "pipeline/Schedule/Emit/IndexAlgebra.h"

namespace raddle {

/// Builds structured control flow around what a callback builds. Regions are
/// attached before they are filled, as ScopedMemo needs.
class FlowBuilder {
public:
  using Values = llvm::SmallVector<mlir::Value>;

  FlowBuilder(mlir::OpBuilder &builder, mlir::Location loc, IndexAlgebra &index)
      : builder(builder), loc(loc), index(index) {}

  /// Runs `body` if `condition` holds or is null, and else `otherwise`.
  void branch(mlir::Value condition, llvm::function_ref<void()> body,
              llvm::function_ref<void()> otherwise = {});

  /// Returns what `body` gives if `condition` holds or is null, else
  /// `fallback`.
  Values guard(mlir::Value condition, mlir::ValueRange fallback,
               llvm::function_ref<Values()> body);

  /// Threads `state` through `body` for `first`, `first + step`, ... below
  /// `end`, where `first` is below `step`. Up to `unroll` trips whose number is
  /// known are straight code, whose values stay in scope.
  Values
  loop(const LinearForm &first, const LinearForm &end, const LinearForm &step,
       int64_t unroll, mlir::ValueRange state,
       llvm::function_ref<Values(const LinearForm &, mlir::ValueRange)> body);

  /// Runs `body` for 0, 1, ... below `count`.
  void repeat(const LinearForm &count, int64_t unroll,
              llvm::function_ref<void(const LinearForm &)> body);

private:
  mlir::OpBuilder &builder;
  mlir::Location loc;
  IndexAlgebra &index;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_EMIT_FLOWBUILDER_H
