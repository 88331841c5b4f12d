//===- Softmax.cpp - Finds the parts of a softmax -------------------------===//

#include "pipeline/Analysis/Softmax.h"

using namespace mlir;
using namespace raddle;

Operation *raddle::findDefinition(Value scalar) {
  // Bounded, since generics that only pass elements on can form long chains.
  for (int step = 0; step < 8; ++step) {
    auto element = dyn_cast<BlockArgument>(scalar);
    if (!element)
      return scalar.getDefiningOp();
    auto reader =
        dyn_cast<linalg::GenericOp>(element.getOwner()->getParentOp());
    if (!reader)
      break;
    Value tensor = reader.getMatchingOpOperand(element)->get();
    while (isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                           tensor::ExpandShapeOp>(tensor.getDefiningOp()))
      tensor = tensor.getDefiningOp()->getOperand(0);
    auto writer = tensor.getDefiningOp<linalg::GenericOp>();
    if (!writer)
      break;
    scalar = writer.getBody()->getTerminator()->getOperand(
        cast<OpResult>(tensor).getResultNumber());
  }
  return nullptr;
}

/// Returns what `step` folds into an accumulator, if it is a reduction's.
static Value getReducedElement(Operation *step) {
  auto generic = dyn_cast<linalg::GenericOp>(step->getParentOp());
  if (!generic || generic.getNumReductionLoops() == 0)
    return {};
  for (unsigned side : {0, 1})
    if (llvm::is_contained(generic.getRegionOutputArgs(),
                           step->getOperand(side)))
      return step->getOperand(1 - side);
  return {};
}

/// Returns true if two payloads have equal scalars at equal points of their
/// loops.
static bool isSameElement(Value lhs, Value rhs, int depth = 0) {
  if (lhs == rhs)
    return true;
  if (isa<BlockArgument>(lhs) && isa<BlockArgument>(rhs)) {
    auto describe = [](Value element) -> std::pair<Value, AffineMap> {
      auto op =
          dyn_cast<linalg::GenericOp>(element.getParentBlock()->getParentOp());
      if (!op)
        return {element, {}};
      OpOperand *source = op.getMatchingOpOperand(cast<BlockArgument>(element));
      return {source->get(), op.getMatchingIndexingMap(source)};
    };
    return describe(lhs) == describe(rhs);
  }
  Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  return left && right && depth < 4 && left->getNumResults() == 1 &&
         OperationEquivalence::isEquivalentTo(
             left, right,
             [&](Value first, Value second) {
               return success(isSameElement(first, second, depth + 1));
             },
             nullptr, OperationEquivalence::IgnoreLocations);
}

std::optional<SumOfPowers> SumOfPowers::match(Operation *step) {
  Value term =
      isa_and_present<arith::AddFOp>(step) ? getReducedElement(step) : nullptr;
  auto power =
      dyn_cast_if_present<math::ExpOp>(term ? findDefinition(term) : nullptr);
  auto shift = dyn_cast_if_present<arith::SubFOp>(
      power ? findDefinition(power.getOperand()) : nullptr);
  Operation *raise = shift ? findDefinition(shift.getRhs()) : nullptr;
  Value element = isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(raise)
                      ? getReducedElement(raise)
                      : nullptr;
  if (!element)
    return std::nullopt;
  for (OpOperand &use : raise->getUses())
    if (isa<linalg::YieldOp>(use.getOwner()))
      return SumOfPowers{
          power, raise->getParentOp()->getResult(use.getOperandNumber()),
          isSameElement(shift.getLhs(), element)};
  return std::nullopt;
}
