//===- AttentionSteps.cpp - What scalar steps compute ---------------------===//

#include "pipeline/Analysis/AttentionSteps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace raddle;

std::optional<double> raddle::getStepScale(OpOperand &step) {
  Operation *op = step.getOwner();
  bool divides = isa<arith::DivFOp>(op) && step.getOperandNumber() == 0;
  FloatAttr constant;
  if ((!divides && !isa<arith::MulFOp>(op)) ||
      !matchPattern(op->getOperand(1 - step.getOperandNumber()),
                    m_Constant(&constant)))
    return std::nullopt;
  double scale = constant.getValueAsDouble();
  if (!(scale > 1e-9 && scale < 1e9))
    return std::nullopt;
  return divides ? 1 / scale : scale;
}

bool raddle::areEqualSteps(OpOperand *lhs, OpOperand *rhs) {
  Operation *first = lhs->getOwner(), *second = rhs->getOwner();
  return lhs->getOperandNumber() == rhs->getOperandNumber() &&
         first->getName() == second->getName() &&
         first->getResultTypes() == second->getResultTypes() &&
         llvm::all_of(first->getOpOperands(), [&](OpOperand &operand) {
           return &operand == lhs ||
                  operand.get() ==
                      second->getOperand(operand.getOperandNumber());
         });
}

std::optional<double> raddle::getWeightingSlope(ArrayRef<OpOperand *> steps) {
  double slope = 1;
  bool isPower = false;
  for (OpOperand *step : steps) {
    Operation *op = step->getOwner();
    bool isFirst = step->getOperandNumber() == 0;
    if (isa<arith::TruncFOp>(op))
      continue;
    if (isPower) {
      auto select = dyn_cast<arith::SelectOp>(op);
      if (!isa<arith::MulFOp>(op) && !(isa<arith::DivFOp>(op) && isFirst) &&
          !(select && matchPattern(op->getOperand(3 - step->getOperandNumber()),
                                   m_AnyZeroFloat())))
        return std::nullopt;
    } else if (isa<math::ExpOp, math::Exp2Op>(op)) {
      isPower = true;
      slope *= isa<math::ExpOp>(op) ? 1 : std::numbers::ln2;
    } else if (std::optional<double> scale = getStepScale(*step)) {
      slope *= *scale;
    } else if (!isa<arith::AddFOp>(op) &&
               !(isa<arith::SubFOp>(op) && isFirst)) {
      return std::nullopt;
    }
  }
  return isPower ? std::optional(slope) : std::nullopt;
}

std::optional<bool> raddle::testsForMasked(ArrayRef<OpOperand *> steps) {
  auto compare =
      steps.empty() ? nullptr : dyn_cast<arith::CmpFOp>(steps[0]->getOwner());
  APFloat bound(0.0);
  if (!compare || !matchPattern(compare.getRhs(), m_ConstantFloat(&bound)) ||
      !bound.isNegInfinity())
    return std::nullopt;
  using Predicate = arith::CmpFPredicate;
  bool result = compare.getPredicate() == Predicate::OEQ;
  if (!result &&
      !llvm::is_contained({Predicate::UNE, Predicate::ONE, Predicate::OGT},
                          compare.getPredicate()))
    return std::nullopt;
  for (OpOperand *step : steps.drop_front()) {
    auto negation = dyn_cast<arith::XOrIOp>(step->getOwner());
    if (!negation || !matchPattern(negation.getRhs(), m_One()))
      return std::nullopt;
    result = !result;
  }
  return result;
}

bool raddle::mayVaryWith(linalg::GenericOp op, Value scalar, unsigned loop,
                         int &budget) {
  if (scalar.getParentBlock() != op.getBody())
    return false;
  if (--budget < 0)
    return true;
  if (Operation *def = scalar.getDefiningOp()) {
    if (auto index = dyn_cast<linalg::IndexOp>(def))
      return index.getDim() == loop;
    return def->getNumRegions() != 0 ||
           llvm::any_of(def->getOperands(), [&](Value operand) {
             return mayVaryWith(op, operand, loop, budget);
           });
  }

  // It may be a broadcast that gave the tensor that axis.
  OpOperand *operand = op.getMatchingOpOperand(cast<BlockArgument>(scalar));
  auto result = dyn_cast<OpResult>(operand->get());
  auto writer = operand->get().getDefiningOp<linalg::GenericOp>();
  for (auto [axis, expr] :
       llvm::enumerate(op.getMatchingIndexingMap(operand).getResults())) {
    if (!expr.isFunctionOfDim(loop))
      continue;
    if (!writer || writer.getNumReductionLoops() != 0)
      return true;
    auto dim = dyn_cast<AffineDimExpr>(
        writer.getIndexingMapMatchingResult(result).getResult(axis));
    Value element =
        writer.getBody()->getTerminator()->getOperand(result.getResultNumber());
    if (dim && mayVaryWith(writer, element, dim.getPosition(), budget))
      return true;
  }
  return false;
}
