//===- Steps.cpp - Straight code for a thread's share of a tile -----------===//

#include "pipeline/Schedule/Emit/Steps.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace raddle;

/// Builds a branch whose else side gives `fallback`, and then poison for the
/// rest of `types`. Its then side is left empty.
static scf::IfOp createGuard(OpBuilder &builder, Location loc, Value condition,
                             TypeRange types, ValueRange fallback) {
  auto guard = scf::IfOp::create(builder, loc, types, condition,
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  auto otherwise = OpBuilder::atBlockEnd(guard.elseBlock());
  SmallVector<Value> values(fallback);
  for (Type type : types.drop_front(fallback.size()))
    values.push_back(ub::PoisonOp::create(otherwise, loc, type));
  scf::YieldOp::create(otherwise, loc, values);
  return guard;
}

static bool isMovable(Operation *op) {
  // Indices are divided by extents, and none that a kernel meets is zero.
  return op->getNumRegions() == 0 && (isPure(op) || isa<arith::DivUIOp>(op));
}

/// Returns true if the operands of `op` are now defined before `start`, and
/// whatever the conditions. Moves up the ops that it takes.
bool Steps::lift(Operation *op, Operation *start) {
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    Operation *source = operand.getDefiningOp();
    if (!source || source->getBlock() != start->getBlock())
      return operand.getParentRegion()->isAncestor(start->getParentRegion());
    if (source->isBeforeInBlock(start))
      return !guards.contains(source);
    if (!isMovable(source) || !lift(source, start))
      return false;
    source->moveBefore(start);
    return true;
  });
}

/// Moves what does not depend on a step's condition from `block` to before
/// `start`. Returns the loads that could go there too.
SmallVector<Operation *> Steps::liftFrom(Block &block, Operation *start) {
  SmallVector<Operation *> loads;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    // What follows a check may rely on it.
    if (op.walk([](cf::AssertOp) {
            return WalkResult::interrupt();
          }).wasInterrupted())
      break;
    if (isa<memref::LoadOp, vector::LoadOp>(op) && isFirstPass &&
        lift(&op, start))
      loads.push_back(&op);
    else if (isMovable(&op) && lift(&op, start))
      op.moveBefore(start);
  }
  return loads;
}

/// Moves `loads` to a branch of their own before `start`. `held` are values
/// that may be theirs.
static scf::IfOp loadEarly(ArrayRef<Operation *> loads, Value condition,
                           Operation *start, MutableArrayRef<Value> held) {
  SmallVector<Value> values;
  for (Operation *load : loads)
    values.push_back(load->getResult(0));
  OpBuilder builder(start);
  scf::IfOp guard = createGuard(builder, start->getLoc(), condition,
                                ValueRange(values).getTypes(), {});
  Block *block = guard.thenBlock();
  for (auto [value, result] : llvm::zip_equal(values, guard.getResults())) {
    value.replaceAllUsesWith(result);
    std::ranges::replace(held, value, Value(result));
    value.getDefiningOp()->moveBefore(block, block->end());
  }
  builder.setInsertionPointToEnd(block);
  scf::YieldOp::create(builder, start->getLoc(), values);
  return guard;
}

Steps::Values Steps::run(ValueRange initial, Body body) {
  OpBuilder &builder = emitter.builder;
  Location loc = emitter.loc;
  ScopedMemo &elements = emitter.getElements();
  Operation *start = ub::PoisonOp::create(builder, loc, builder.getI1Type());
  Values state(initial);
  for (auto [number, step] : llvm::enumerate(steps)) {
    if (!step.condition) {
      state = body(number, step.points, state);
      continue;
    }

    // The branch's results are known only when its body has been built.
    auto draft = scf::ExecuteRegionOp::create(builder, loc, TypeRange());
    Block *block = builder.createBlock(&draft.getRegion());
    for (const auto &[key, value] : step.kept)
      elements.insert(key, value);
    Values results = body(number, step.points, state);
    for (const auto &[key, value] : step.kept)
      elements.erase(key);

    SmallVector<Operation *> loads = liftFrom(*block, start);
    ScopedMemo::Entries fresh = elements.extract(draft.getRegion());
    llvm::append_range(results, llvm::make_second_range(fresh));
    if (!loads.empty())
      guards.insert(loadEarly(loads, step.condition, start, results));
    scf::YieldOp::create(builder, loc, results);

    builder.setInsertionPointAfter(draft);
    scf::IfOp guard = createGuard(builder, loc, step.condition,
                                  ValueRange(results).getTypes(), state);
    guard.getThenRegion().takeBody(draft.getRegion());
    draft.erase();
    guards.insert(guard);
    ValueRange kept = guard.getResults().drop_front(state.size());
    for (auto [entry, value] : llvm::zip_equal(fresh, kept))
      step.kept.emplace_back(std::move(entry.first), value);
    state = ValueRange(guard.getResults()).take_front(state.size());
  }
  start->erase();
  isFirstPass = false;
  return state;
}
