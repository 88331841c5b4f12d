//===- FlowBuilder.cpp - Branches and loops for emitters ------------------===//

#include "pipeline/Schedule/Emit/FlowBuilder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace raddle;

void FlowBuilder::branch(Value condition, function_ref<void()> body,
                         function_ref<void()> otherwise) {
  if (!condition)
    return body();
  auto op = scf::IfOp::create(builder, loc, condition,
                              /*withElseRegion=*/static_cast<bool>(otherwise));
  OpBuilder::InsertionGuard restore(builder);
  builder.setInsertionPoint(op.thenYield());
  body();
  if (otherwise) {
    builder.setInsertionPoint(op.elseYield());
    otherwise();
  }
}

FlowBuilder::Values FlowBuilder::guard(Value condition, ValueRange fallback,
                                       function_ref<Values()> body) {
  if (!condition)
    return body();
  if (fallback.empty()) {
    branch(condition, [&] { body(); });
    return {};
  }
  auto op = scf::IfOp::create(builder, loc, fallback.getTypes(), condition,
                              /*withElseRegion=*/true);
  OpBuilder::InsertionGuard restore(builder);
  builder.setInsertionPointToStart(op.thenBlock());
  scf::YieldOp::create(builder, loc, body());
  builder.setInsertionPointToStart(op.elseBlock());
  scf::YieldOp::create(builder, loc, fallback);
  return op.getResults();
}

FlowBuilder::Values
FlowBuilder::loop(const LinearForm &first, const LinearForm &end,
                  const LinearForm &step, int64_t unroll, ValueRange state,
                  function_ref<Values(const LinearForm &, ValueRange)> body) {
  std::optional<int64_t> limit = end.asConstant(), stride = step.asConstant();
  if (limit && stride && *limit <= unroll * *stride) {
    Values current(state);
    for (int64_t base = 0; base < *limit; base += *stride)
      current = guard(index.lessThan(first + base, end), current,
                      [&] { return body(first + base, current); });
    return current;
  }

  Value lower = index.materialize(first), upper = index.materialize(end);
  auto op = scf::ForOp::create(builder, loc, lower, upper,
                               index.materialize(step), state);
  OpBuilder::InsertionGuard restore(builder);
  builder.setInsertionPointToStart(op.getBody());
  Values next = body(index.declare(op.getInductionVar(),
                                   limit ? std::optional(*limit - 1) : limit),
                     op.getRegionIterArgs());
  if (!state.empty())
    scf::YieldOp::create(builder, loc, next);
  return op.getResults();
}

void FlowBuilder::repeat(const LinearForm &count, int64_t unroll,
                         function_ref<void(const LinearForm &)> body) {
  loop(0, count, 1, unroll, {}, [&](const LinearForm &i, ValueRange) {
    body(i);
    return Values();
  });
}
