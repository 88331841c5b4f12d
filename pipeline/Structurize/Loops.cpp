//===- Loops.cpp - What the passes on loops share -------------------------===//

#include "pipeline/Structurize/Loops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/LinearForm.h"

using namespace mlir;
using namespace raddle;

/// Bounds the searches up a chain of ops, which keeps the passes linear.
static constexpr int kMaxSteps = 256;

bool raddle::isScalarOp(Operation *op) {
  return op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
         llvm::none_of(op->getResultTypes(), llvm::IsaPred<ShapedType>);
}

bool raddle::writesBuffer(Operation *op) {
  return op->walk([](memref::StoreOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

static Value skipUpdatesWithin(Value tensor, int &steps) {
  if (--steps < 0)
    return tensor;
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    auto loop = dyn_cast<scf::WhileOp>(argument.getOwner()->getParentOp());
    if (!loop || argument.getOwner() != loop.getAfterBody())
      return tensor;
    return skipUpdatesWithin(
        loop.getConditionOp().getArgs()[argument.getArgNumber()], steps);
  }

  auto result = cast<OpResult>(tensor);
  unsigned index = result.getResultNumber();
  Operation *op = result.getOwner();
  if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
    return skipUpdatesWithin(update.getTiedOpOperand(result)->get(), steps);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    if (skipUpdatesWithin(loop.getYieldedValues()[index], steps) ==
        loop.getRegionIterArg(index))
      return skipUpdatesWithin(loop.getInitArgs()[index], steps);
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Value first =
        skipUpdatesWithin(branch.thenYield().getOperand(index), steps);
    if (first == skipUpdatesWithin(branch.elseYield().getOperand(index), steps))
      return first;
  }
  return tensor;
}

Value raddle::skipUpdates(Value tensor) {
  int steps = kMaxSteps;
  return skipUpdatesWithin(tensor, steps);
}

/// Returns a tensor of the same shape from outside as many loops as possible.
static Value getShapeSource(Value tensor) {
  tensor = skipUpdates(tensor);
  auto argument = dyn_cast<BlockArgument>(tensor);
  Operation *owner = argument ? argument.getOwner()->getParentOp() : nullptr;
  if (!isa_and_present<scf::ForOp, scf::WhileOp>(owner))
    return tensor;
  auto loop = cast<LoopLikeOpInterface>(owner);
  OpOperand *next = loop.getTiedLoopYieldedValue(argument);
  if (!next || skipUpdates(next->get()) != argument)
    return tensor;
  return getShapeSource(loop.getTiedLoopInit(argument)->get());
}

static bool hoistWithin(Value value, Operation *loop, int &steps) {
  if (!loop->isAncestor(value.getParentRegion()->getParentOp()))
    return true;
  Operation *op = value.getDefiningOp();
  // Upstream calls tensor.extract speculatable, but here it can fail.
  if (!op || --steps < 0 || !isScalarOp(op) || !isSpeculatable(op) ||
      isa<tensor::ExtractOp>(op))
    return false;
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    dim.getSourceMutable().assign(getShapeSource(dim.getSource()));
  for (Value operand : op->getOperands())
    if (!hoistWithin(operand, loop, steps))
      return false;
  op->moveBefore(loop);
  return true;
}

bool raddle::hoist(Value value, Operation *loop) {
  int steps = kMaxSteps;
  return hoistWithin(value, loop, steps);
}

Value raddle::createTripCount(OpBuilder &builder, scf::ForOp loop) {
  Location loc = loop.getLoc();
  Value lower = loop.getLowerBound(), upper = loop.getUpperBound();
  Value distance = builder.createOrFold<arith::SubIOp>(loc, upper, lower);
  if (!provesNonNegative(LinearForm::of(upper) - LinearForm::of(lower)))
    distance = builder.createOrFold<arith::SubIOp>(
        loc, builder.createOrFold<arith::MaxSIOp>(loc, upper, lower), lower);
  return builder.createOrFold<arith::CeilDivUIOp>(loc, distance,
                                                  loop.getStep());
}

std::optional<uint64_t> raddle::countIterations(LoopNest nest) {
  uint64_t iterations = 1;
  for (scf::ForOp loop : nest) {
    std::optional<APInt> trips = loop.getStaticTripCount();
    if (!trips)
      return std::nullopt;
    iterations = llvm::SaturatingMultiply(iterations, trips->getZExtValue());
  }
  return iterations;
}

scf::ForallOp raddle::createForall(OpBuilder &builder, LoopNest nest,
                                   ValueRange outputs) {
  SmallVector<OpFoldResult> lower, upper, steps;
  for (scf::ForOp loop : nest) {
    lower.push_back(getAsOpFoldResult(loop.getLowerBound()));
    upper.push_back(getAsOpFoldResult(loop.getUpperBound()));
    steps.push_back(getAsOpFoldResult(loop.getStep()));
  }
  return scf::ForallOp::create(builder, nest.front()->getLoc(), lower, upper,
                               steps, outputs, std::nullopt);
}

SmallVector<Value> raddle::moveBodies(LoopNest nest, Operation *position,
                                      ValueRange counters, ValueRange carried) {
  for (auto [depth, counter] : llvm::enumerate(counters)) {
    scf::ForOp loop = nest[depth];
    loop.getInductionVar().replaceAllUsesWith(counter);
    for (auto [argument, value] : llvm::zip(loop.getRegionIterArgs(), carried))
      argument.replaceAllUsesWith(value);
    for (Operation &op :
         llvm::make_early_inc_range(loop.getBody()->without_terminator()))
      if (depth + 1 == nest.size() || &op != nest[depth + 1])
        op.moveBefore(position);
  }
  return llvm::to_vector(scf::ForOp(nest.back()).getYieldedValues());
}
