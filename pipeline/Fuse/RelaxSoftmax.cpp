//===- RelaxSoftmax.cpp - Cheaper arithmetic inside softmax ---------------===//
//
// Softmax is found by its dataflow, however it is divided among generics:
//
//   e = exp(x - max-reduction)      r = e / sum-reduction(e)
//
// The exponent is not positive and the sum is at least 1, so the hardware's
// approximate exponential, and one reciprocal for a row, lose only a few ulps
// of the row's total.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "pipeline/Fuse/Passes.h"

namespace raddle {
#define GEN_PASS_DEF_RELAXSOFTMAXPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;

/// Returns the op that computes a payload's scalar, be it in another generic.
static Operation *findDefinition(Value scalar) {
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

static void relax(arith::DivFOp quotient) {
  auto power =
      dyn_cast_if_present<math::ExpOp>(findDefinition(quotient.getLhs()));
  auto sum =
      dyn_cast_if_present<arith::AddFOp>(findDefinition(quotient.getRhs()));
  Value term = sum ? getReducedElement(sum) : nullptr;
  if (!power || !term || findDefinition(term) != power ||
      quotient.getType().isF64())
    return;
  auto shift =
      dyn_cast_if_present<arith::SubFOp>(findDefinition(power.getOperand()));
  Operation *peak = shift ? findDefinition(shift.getRhs()) : nullptr;
  if (!isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(peak) ||
      !getReducedElement(peak))
    return;

  power.setFastmath(power.getFastmath() | arith::FastMathFlags::afn);
  // In a narrower type, the reciprocal of a long row's sum would be subnormal.
  if (!quotient.getType().isF32())
    return;
  OpBuilder builder(quotient);
  Location loc = quotient.getLoc();
  Value one =
      arith::ConstantOp::create(builder, loc, builder.getF32FloatAttr(1));
  Value scale = arith::DivFOp::create(builder, loc, one, quotient.getRhs());
  quotient.replaceAllUsesWith(
      arith::MulFOp::create(builder, loc, quotient.getLhs(), scale)
          .getResult());
  quotient.erase();
}

namespace {
struct RelaxSoftmax : raddle::impl::RelaxSoftmaxPassBase<RelaxSoftmax> {
  void runOnOperation() override { getOperation().walk(relax); }
};
} // namespace
