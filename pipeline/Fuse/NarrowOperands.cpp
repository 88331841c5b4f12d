//===- NarrowOperands.cpp - Read tensors before they are widened ----------===//
//
// Needs:  constants that stand in the payloads which use them.
// Method: exporters widen whole tensors ahead of an op, which hides that the
//         tensor cores could multiply them. This follows an operand back to
//         where it was narrow, makes the same views of that, and widens each
//         element in the payload:
//
//           matmul(transpose(extf(a)), ...)  ->  extf(transpose(a)[m, k]) * ...
//
//         An attention's queries and keys also lose their scales, to its
//         scores. A comparison in f64 of a narrower float is made in its type.
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Attention.h"
#include "pipeline/Analysis/AttentionSteps.h"
#include "pipeline/Analysis/Contraction.h"
#include "pipeline/Analysis/Zeros.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Fuse/TensorOps.h"
#include "pipeline/Simplify/Rewrites.h"

namespace raddle {
#define GEN_PASS_DEF_NARROWOPERANDSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// Keeps the search from each operand short.
static constexpr size_t kMaxOps = 16;

namespace {
/// A tensor whose elements are `scale * widening(an element of source)`.
struct Origin {
  Value source;
  /// The uses by which it gets from the source, the last first.
  SmallVector<OpOperand *> path = {};
  /// Null if the elements keep their type.
  Operation *widening = nullptr;
  double scale = 1;

  Type getType() const { return getElementTypeOrSelf(source); }
};
} // namespace

static bool isWidening(Operation *op) {
  return isa<arith::ExtFOp>(op) ||
         (isa<arith::ExtSIOp, arith::SIToFPOp, arith::UIToFPOp>(op) &&
          op->getOperand(0).getType().isInteger(8));
}

static Value getYielded(linalg::GenericOp op) {
  return op.getBody()->getTerminator()->getOperand(0);
}

/// Returns the input whose elements `op` yields, and notes what it does to
/// them.
static OpOperand *followPayload(linalg::GenericOp op, bool mayScale,
                                Origin &origin) {
  if (op.getNumResults() != 1 || isReduction(op) || !isMemoryEffectFree(op) ||
      !op.getOutputs().front().getDefiningOp<tensor::EmptyOp>())
    return nullptr;
  Value scalar = getYielded(op);
  while (Operation *step = scalar.getDefiningOp()) {
    if (origin.widening || step->getNumOperands() == 0)
      return nullptr;
    std::optional<double> scale = getStepScale(step->getOpOperand(0));
    if (isWidening(step))
      origin.widening = step;
    else if (mayScale && scale && scalar.getType().isF32())
      origin.scale *= *scale;
    else
      return nullptr;
    scalar = step->getOperand(0);
  }
  if (scalar.getParentBlock() != op.getBody())
    return nullptr;
  OpOperand *input = op.getMatchingOpOperand(cast<BlockArgument>(scalar));
  return op.isDpsInput(input) ? input : nullptr;
}

/// Returns the earliest origin that saves a widening or a scale.
static Origin findOrigin(Value tensor, bool mayScale = false) {
  Origin best{tensor}, origin{tensor};
  while (!origin.widening && origin.path.size() < kMaxOps) {
    Operation *op = origin.source.getDefiningOp();
    auto pad = dyn_cast_if_present<tensor::PadOp>(op);
    OpOperand *use = nullptr;
    if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
      use = followPayload(generic, mayScale, origin);
    else if (isView(op) || (pad && isZeroBits(pad.getConstantPaddingValue())) ||
             isReshape(op))
      use = &op->getOpOperand(0);
    if (!use)
      break;
    origin.path.push_back(use);
    origin.source = use->get();
    if (origin.widening || origin.scale != best.scale)
      best = origin;
  }
  return best;
}

/// Moves the elements of `source` as the owner of `use` moves those of that.
static Value moveLike(OpOperand &use, Value source) {
  Operation *op = use.getOwner();
  auto generic = dyn_cast<linalg::GenericOp>(op);
  Type element = getElementTypeOrSelf(source);
  Type type = cast<ShapedType>(op->getResult(0).getType()).clone(element);
  if (generic && type == source.getType() && generic.getNumDpsInputs() == 1 &&
      llvm::all_equal(generic.getIndexingMapsArray()))
    return source;

  ImplicitLocOpBuilder b(op->getLoc(), op);
  Operation *move = b.clone(*op);
  move->setOperand(use.getOperandNumber(), source);
  move->getResult(0).setType(type);
  if (move->getNumRegions() == 0)
    return move->getResult(0);

  Block &body = move->getRegion(0).front();
  body.clear();
  b.setInsertionPoint(move);
  if (generic) {
    auto empty = generic.getOutputs().front().getDefiningOp<tensor::EmptyOp>();
    move->getOpOperands().back().set(
        tensor::EmptyOp::create(b, type, empty.getDynamicSizes()));
    BlockArgument read = body.getArgument(use.getOperandNumber());
    read.setType(element);
    body.getArguments().back().setType(element);
    b.setInsertionPointToStart(&body);
    linalg::YieldOp::create(b, read);
  } else {
    Value zero = arith::ConstantOp::create(b, b.getZeroAttr(element));
    b.setInsertionPointToStart(&body);
    tensor::YieldOp::create(b, zero);
  }
  return move->getResult(0);
}

namespace {
class Narrower {
public:
  void visitComparison(arith::CmpFOp compare);
  void visitAttention(Attention &attention);
  void visitContraction(const Contraction &contraction);

  bool changed = false;

private:
  /// Leaves the scale to the caller.
  void readOrigin(OpOperand &operand, const Origin &origin);

  /// For a use on a path and what takes the place of its tensor: the result.
  DenseMap<std::pair<OpOperand *, Value>, Value> moved;
};
} // namespace

void Narrower::readOrigin(OpOperand &operand, const Origin &origin) {
  if (origin.path.empty())
    return;
  changed = true;
  Value tensor = origin.source;
  for (OpOperand *use : llvm::reverse(origin.path)) {
    Value &result = moved[{use, tensor}];
    tensor = result = result ? result : moveLike(*use, tensor);
  }
  operand.set(tensor);
  if (!origin.widening)
    return;
  auto op = cast<linalg::GenericOp>(operand.getOwner());
  BlockArgument element = op.getMatchingBlockArgument(&operand);
  Operation *widening =
      OpBuilder::atBlockBegin(op.getBody()).clone(*origin.widening);
  element.replaceAllUsesWith(widening->getResult(0));
  element.setType(origin.getType());
  widening->setOperand(0, element);
}

void Narrower::visitComparison(arith::CmpFOp compare) {
  APFloat bound(0.0);
  if (!compare.getLhs().getType().isF64() ||
      !matchPattern(compare.getRhs(), m_ConstantFloat(&bound)))
    return;
  auto op = dyn_cast<linalg::GenericOp>(compare->getParentOp());
  if (auto element = dyn_cast<BlockArgument>(compare.getLhs());
      op && element && element.getOwner() == op.getBody())
    if (OpOperand *operand = op.getMatchingOpOperand(element);
        op.isDpsInput(operand))
      readOrigin(*operand, findOrigin(operand->get()));

  auto widening = compare.getLhs().getDefiningOp<arith::ExtFOp>();
  if (!widening)
    return;
  auto type = cast<FloatType>(widening.getIn().getType());
  bool isInexact = false;
  bound.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                &isInexact);
  if (isInexact)
    return;
  changed = true;
  OpBuilder builder(compare);
  compare->setOperands(
      {widening.getIn(),
       arith::ConstantFloatOp::create(builder, compare.getLoc(), type, bound)});
}

void Narrower::visitAttention(Attention &attention) {
  linalg::GenericOp op = attention.scores;
  Value scores = op.getResult(0);
  auto fill = op.getOutputs().front().getDefiningOp<linalg::GenericOp>();
  bool mayScale = fill && fill.getNumResults() == 1 && !isReduction(fill) &&
                  isZeroBits(getYielded(fill)) &&
                  getElementTypeOrSelf(scores).isF32();
  double scale = 1;
  for (OpOperand *operand : {attention.query, attention.key, attention.value}) {
    Origin origin =
        findOrigin(operand->get(), mayScale && operand != attention.value);
    // A large scale may have kept small factors from underflowing.
    if (!isa<FloatType>(origin.getType()) || origin.scale < 1e-3 ||
        origin.scale > 1e3)
      continue;
    readOrigin(*operand, origin);
    scale *= origin.scale;
  }
  if (scale == 1)
    return;

  ImplicitLocOpBuilder b(op.getLoc(), op->getNextNode());
  Value factor = arith::ConstantOp::create(b, b.getF32FloatAttr(scale));
  int64_t rank = op.getRank(op.getDpsInitOperand(0));
  auto scaled = linalg::GenericOp::create(
      b, scores.getType(), scores, op.getOutputs(),
      SmallVector(2, b.getMultiDimIdentityMap(rank)),
      SmallVector(rank, utils::IteratorType::parallel),
      [&](OpBuilder &inner, Location loc, ValueRange elements) {
        Value product = arith::MulFOp::create(inner, loc, elements[0], factor);
        linalg::YieldOp::create(inner, loc, product);
      });
  scores.replaceAllUsesExcept(scaled.getResult(0), scaled);
}

/// Without tensor cores, an operand is better widened once than for each tile.
void Narrower::visitContraction(const Contraction &contraction) {
  Origin lhs = findOrigin(contraction.lhs->get());
  Origin rhs = findOrigin(contraction.rhs->get());
  Type left = lhs.getType(), right = rhs.getType();
  Type product = contraction.lhsFactor.getType();
  if (left.isInteger(8))
    std::swap(left, right);
  bool fits = left.isF16() || left.isBF16()
                  ? right == left || right.isInteger(8)
                  : left.isInteger(8) && right == left && product.isInteger();
  if (!fits || product.getIntOrFloatBitWidth() > 32)
    return;
  readOrigin(*contraction.lhs, lhs);
  if (contraction.rhs != contraction.lhs)
    readOrigin(*contraction.rhs, rhs);
}

namespace {
struct NarrowOperands : raddle::impl::NarrowOperandsPassBase<NarrowOperands> {
  void runOnOperation() override {
    Narrower narrower;
    getOperation().walk(
        [&](arith::CmpFOp compare) { narrower.visitComparison(compare); });
    if (narrower.changed)
      eraseDeadCode(getOperation());

    narrower = {};
    getOperation().walk([&](linalg::GenericOp op) {
      if (std::optional<Attention> attention = Attention::match(op))
        narrower.visitAttention(*attention);
      else if (std::optional<Contraction> product =
                   Contraction::matchAnySize(op))
        narrower.visitContraction(*product);
    });
    if (narrower.changed)
      eraseDeadCode(getOperation());
  }
};
} // namespace
