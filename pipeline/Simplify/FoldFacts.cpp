//===- FoldFacts.cpp - Uses what the sparse facts prove -------------------===//
//
// Needs:      nothing. Facts pass through tensors and the bodies of their ops.
// Guarantees: no scalar that is provably constant is computed, nor any check or
//             branch that it decides. Signed division of what cannot be
//             negative is unsigned.
// Method:     solve once (Analysis/Facts.h), then rewrite each op on its own.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "pipeline/Analysis/ElementFlow.h"
#include "pipeline/Analysis/Facts.h"
#include "pipeline/Simplify/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_FOLDFACTSPASS
#define GEN_PASS_DEF_NARROWDIVISIONSPASS
#define GEN_PASS_DEF_PRINTFACTSPASS
#include "pipeline/Simplify/Passes.h.inc"
} // namespace raddle

/// Returns the operand that `op` always returns, if it has one.
static Value findChosenOperand(Operation *op, const Facts &facts) {
  if (!isa<arith::MinSIOp, arith::MaxSIOp, arith::MinUIOp, arith::MaxUIOp,
           arith::RemUIOp, arith::RemSIOp>(op))
    return {};
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  ConstantIntRanges left = facts.getRange(lhs), right = facts.getRange(rhs);
  if (isa<arith::RemUIOp, arith::RemSIOp>(op))
    return left.umax().ult(right.umin()) && facts.isNonNegative(rhs) ? lhs
                                                                     : Value();
  bool isSigned = isa<arith::MinSIOp, arith::MaxSIOp>(op);
  bool isMin = isa<arith::MinSIOp, arith::MinUIOp>(op);
  auto isAtMost = [&](const ConstantIntRanges &a, const ConstantIntRanges &b) {
    return isSigned ? a.smax().sle(b.smin()) : a.umax().ule(b.umin());
  };
  if (isAtMost(left, right))
    return isMin ? lhs : rhs;
  if (isAtMost(right, left))
    return isMin ? rhs : lhs;
  return {};
}

/// Returns the name of the unsigned op that does what `op` does, if any.
static StringRef findUnsignedForm(Operation *op, const Facts &facts) {
  StringRef name = TypeSwitch<Operation *, StringRef>(op)
                       .Case<arith::DivSIOp, arith::FloorDivSIOp>([](auto) {
                         return arith::DivUIOp::getOperationName();
                       })
                       .Case([](arith::CeilDivSIOp) {
                         return arith::CeilDivUIOp::getOperationName();
                       })
                       .Case([](arith::RemSIOp) {
                         return arith::RemUIOp::getOperationName();
                       })
                       .Default(StringRef());
  return !name.empty() && facts.isNonNegative(op->getOperand(0)) &&
                 facts.isNonNegative(op->getOperand(1))
             ? name
             : StringRef();
}

static Value buildLike(OpBuilder &builder, Operation *op, StringRef name,
                       ValueRange operands) {
  return builder
      .create(op->getLoc(), builder.getStringAttr(name), operands,
              operands.front().getType())
      ->getResult(0);
}

namespace {
template <typename Base>
struct WithElementFlows : Base {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerElementFlows(registry);
  }
};

struct FoldFactsPass
    : WithElementFlows<raddle::impl::FoldFactsPassBase<FoldFactsPass>> {
  void runOnOperation() override {
    Facts facts(getOperation());
    OpBuilder builder(&getContext());
    // The facts are those of the old values, so no use changes until the end.
    SmallVector<std::pair<Value, Value>> replacements;
    auto foldConstant = [&](Value value) {
      TypedAttr constant = facts.get(value).constant;
      if (!constant || constant.getType() != value.getType() ||
          value.use_empty() || matchPattern(value, m_Constant()))
        return false;
      builder.setInsertionPointAfterValue(value);
      replacements.emplace_back(
          value, arith::ConstantOp::create(builder, value.getLoc(), constant));
      return true;
    };

    getOperation()->walk([&](Operation *op) {
      for (Region &region : op->getRegions())
        for (Block &block : region)
          llvm::for_each(block.getArguments(), foldConstant);
      if (llvm::count_if(op->getResults(), foldConstant))
        return;
      builder.setInsertionPoint(op);
      if (Value chosen = findChosenOperand(op, facts))
        replacements.emplace_back(op->getResult(0), chosen);
      else if (StringRef name = findUnsignedForm(op, facts); !name.empty())
        replacements.emplace_back(
            op->getResult(0), buildLike(builder, op, name, op->getOperands()));
    });

    DenseMap<Value, Value> replaced;
    for (auto [value, replacement] : replacements)
      value.replaceAllUsesWith(
          replaced[value] = replaced.lookup_or(replacement, replacement));
    getOperation()->walk([](cf::AssertOp check) {
      if (matchPattern(check.getArg(), m_One()))
        check.erase();
    });
    simplify(getOperation());
  }
};

struct NarrowDivisionsPass
    : WithElementFlows<
          raddle::impl::NarrowDivisionsPassBase<NarrowDivisionsPass>> {
  void runOnOperation() override {
    SmallVector<Operation *> divisions;
    getOperation()->walk([&](Operation *op) {
      if (isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(op) &&
          (op->getResult(0).getType().isIndex() ||
           op->getResult(0).getType().isInteger(64)))
        divisions.push_back(op);
    });
    if (divisions.empty())
      return markAllAnalysesPreserved();

    Facts facts(getOperation());
    llvm::erase_if(divisions, [&](Operation *op) {
      return llvm::any_of(op->getOperands(), [&](Value operand) {
        return !facts.getRange(operand).umax().isIntN(32);
      });
    });
    for (Operation *op : divisions) {
      IRRewriter rewriter(op);
      Type wide = op->getResult(0).getType();

      auto narrow = [&](Value value) -> Value {
        if (!wide.isIndex())
          return rewriter.createOrFold<arith::TruncIOp>(
              op->getLoc(), rewriter.getI32Type(), value);
        return rewriter.createOrFold<arith::IndexCastUIOp>(
            op->getLoc(), rewriter.getI32Type(), value);
      };
      Value result = buildLike(rewriter, op, op->getName().getStringRef(),
                               llvm::map_to_vector(op->getOperands(), narrow));
      if (wide.isIndex())
        rewriter.replaceOpWithNewOp<arith::IndexCastUIOp>(op, wide, result);
      else
        rewriter.replaceOpWithNewOp<arith::ExtUIOp>(op, wide, result);
    }
  }
};

struct PrintFactsPass
    : WithElementFlows<raddle::impl::PrintFactsPassBase<PrintFactsPass>> {
  void runOnOperation() override {
    Facts facts(getOperation());
    getOperation()->walk([&](Operation *op) {
      if (!op->hasAttr("show"))
        return;
      for (Value result : op->getResults()) {
        std::string text;
        llvm::raw_string_ostream os(text);
        facts.get(result).print(os);
        emitRemark(op->getLoc(), text);
      }
    });
  }
};
} // namespace
