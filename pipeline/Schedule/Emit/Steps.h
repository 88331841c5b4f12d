//===- Steps.h - Straight code for a thread's share of a tile ---*- C++ -*-===//
//
// A step is some points, which a thread has only under a condition. A branch
// around each step would wait for one load before it issues the next, and would
// lose the elements at its end. So a pass over the steps becomes
//
//   a = if (c0) load      b = if (c1) load         all loads are in flight
//   e = if (c0) exp(a)    f = if (c1) exp(b)
//
// and a later pass finds `a` and `e` again in the first step, in registers.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_EMIT_STEPS_H
#define RADDLE_PIPELINE_SCHEDULE_EMIT_STEPS_H

#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"

namespace raddle {

class Steps {
public:
  using Values = FlowBuilder::Values;
  using Body = llvm::function_ref<Values(
      size_t step, llvm::ArrayRef<Point> points, mlir::ValueRange state)>;

  explicit Steps(ElementEmitter &emitter) : emitter(emitter) {}

  /// A null `condition` always holds.
  void add(mlir::Value condition, llvm::ArrayRef<Point> points) {
    steps.push_back({condition, llvm::to_vector<0>(points), {}});
  }
  size_t size() const { return steps.size(); }

  /// Threads `state` through the steps. No step may load what another stores.
  /// Only the first pass issues its loads early: later ones have fewer
  /// registers to spare.
  Values run(mlir::ValueRange state, Body body);

private:
  struct Step {
    mlir::Value condition;
    llvm::SmallVector<Point, 0> points;
    /// The elements that earlier passes left, if the condition holds.
    ScopedMemo::Entries kept;
  };

  bool lift(mlir::Operation *op, mlir::Operation *start);
  llvm::SmallVector<mlir::Operation *> liftFrom(mlir::Block &block,
                                                mlir::Operation *start);

  ElementEmitter &emitter;
  llvm::SmallVector<Step, 0> steps;
  /// The branches whose results are defined only under their condition.
  llvm::DenseSet<mlir::Operation *> guards;
  bool isFirstPass = true;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_EMIT_STEPS_H
