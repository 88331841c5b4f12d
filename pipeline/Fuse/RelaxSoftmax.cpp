//===- RelaxSoftmax.cpp - Cheaper arithmetic inside softmax ---------------===//
//
//   e = exp(x - max-reduction)      e / sum-reduction(e), or the sum's log
//
// The exponent is not positive and the sum is at least 1, so the hardware's
// approximate exponential, and one reciprocal for a row, lose only a few ulps
// of the row's total.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Analysis/Softmax.h"
#include "pipeline/Fuse/Passes.h"

namespace raddle {
#define GEN_PASS_DEF_RELAXSOFTMAXPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// Lets the powers be approximate if `sum` is a sum of them. Returns their op.
static math::ExpOp relaxPowers(Value sum) {
  std::optional<SumOfPowers> match = SumOfPowers::match(findDefinition(sum));
  if (!match || sum.getType().isF64())
    return nullptr;
  match->power.setFastmath(match->power.getFastmath() |
                           arith::FastMathFlags::afn);
  return match->power;
}

static void relax(arith::DivFOp quotient) {
  Operation *power = findDefinition(quotient.getLhs());
  // In a narrower type, the reciprocal of a long row's sum would be subnormal.
  if (!isa_and_present<math::ExpOp>(power) ||
      relaxPowers(quotient.getRhs()) != power || !quotient.getType().isF32())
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
  void runOnOperation() override {
    getOperation().walk(relax);
    getOperation().walk([](math::LogOp log) { relaxPowers(log.getOperand()); });
  }
};
} // namespace
