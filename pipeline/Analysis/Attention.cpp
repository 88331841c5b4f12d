//===- Attention.cpp - Recognizes attention by its dataflow ---------------===//
//
// Visits the users of the first product in order, and notes for each tensor and
// each scalar of a payload what it depends on. A reduction is taken if the
// steps that lead to it fit Attention.h; pointwise ops are taken as they come.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Analysis/Attention.h"

#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/AttentionSteps.h"

#include <set>

using namespace mlir;
using namespace raddle;

using Steps = Attention::Steps;

/// Keeps the search from each product short.
static constexpr size_t kMaxOps = 96;
/// Anything less would fill too little of a tile.
static constexpr int64_t kMinHeadSize = 8, kMinKeys = 8;

static bool fitsF32(Type type) {
  return type.isF32() || type.isF16() || type.isBF16();
}

static Value stripExtensions(Value scalar) {
  while (auto extension = scalar.getDefiningOp<arith::ExtFOp>())
    scalar = extension.getIn();
  return scalar;
}

/// Returns the op that folds an element into the one accumulator of `op`, and
/// that element.
static std::pair<Operation *, Value> getCombiner(linalg::GenericOp op) {
  Operation *combiner =
      op.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  Value accumulator = op.getRegionOutputArgs().front();
  if (op.getNumDpsInits() != 1 || !combiner || !accumulator.hasOneUse() ||
      *accumulator.user_begin() != combiner || combiner->getNumOperands() != 2)
    return {};
  return {combiner,
          combiner->getOperand(combiner->getOperand(0) == accumulator)};
}

/// Returns the multiplication whose results `op` sums, if it does.
static arith::MulFOp getSummedProduct(linalg::GenericOp op) {
  auto [combiner, element] = getCombiner(op);
  if (!isa_and_present<arith::AddFOp>(combiner) || !fitsF32(element.getType()))
    return nullptr;
  return stripExtensions(element).getDefiningOp<arith::MulFOp>();
}

/// Returns the input of `op` whose element `factor` is.
static OpOperand *getInput(linalg::GenericOp op, Value factor) {
  auto element = dyn_cast<BlockArgument>(stripExtensions(factor));
  if (!element || element.getOwner() != op.getBody() ||
      !fitsF32(element.getType()))
    return nullptr;
  OpOperand *operand = op.getMatchingOpOperand(element);
  return op.isDpsInput(operand) ? operand : nullptr;
}

static bool variesWith(OpOperand *operand, unsigned loop) {
  return cast<linalg::GenericOp>(operand->getOwner())
      .getMatchingIndexingMap(operand)
      .isFunctionOfDim(loop);
}

static bool isHeadSize(int64_t size) {
  return size >= kMinHeadSize && size <= Attention::kMaxHeadSize;
}

static bool covers(const Attention &attention, const LoopTracker::Axes &axes,
                   ArrayRef<int64_t> shape, ArrayRef<unsigned> others) {
  std::optional<llvm::SmallBitVector> cover =
      LoopTracker::getCover(axes, shape);
  SmallVector<unsigned> wanted(others);
  for (unsigned loop :
       llvm::concat<const unsigned>(attention.batchLoops, attention.rowLoops))
    if (!attention.loops.getLoops(attention.scores)[loop].empty())
      wanted.push_back(loop);
  return cover && cover->count() == wanted.size() &&
         llvm::all_of(wanted, [&](unsigned loop) {
           return loop < cover->size() && cover->test(loop);
         });
}

bool Attention::hasRows(Value tensor) const {
  return covers(*this, loops.getAxes(tensor),
                cast<ShapedType>(tensor.getType()).getShape(), {});
}

bool Attention::hasColumns(Value tensor) const {
  return covers(*this, loops.getAxes(tensor),
                cast<ShapedType>(tensor.getType()).getShape(), columnLoop);
}

namespace {

/// The latest stage that a value depends on. Reductions hide the scores.
enum class Stage { None, Statistics, Context, Scores };

class Matcher {
public:
  explicit Matcher(linalg::GenericOp scores) : attention(scores) {}

  std::optional<Attention> run();

private:
  LogicalResult matchScores();
  void readPayload(linalg::GenericOp op);
  std::optional<unsigned> findKeyLoop(linalg::GenericOp op) const;
  bool hasAllScores(linalg::GenericOp op) const;
  std::optional<Steps> trace(Value scalar) const;
  std::optional<Steps> traceFromX(Value scalar) const;
  bool usesOnlyItsRow(OpOperand &step) const;
  LogicalResult matchWeighting(ArrayRef<OpOperand *> steps);
  LogicalResult matchMaximum(linalg::GenericOp op);
  LogicalResult matchStatistic(linalg::GenericOp op);
  LogicalResult matchContext(linalg::GenericOp op);
  LogicalResult visit(Operation *op);
  void explore();

  Attention attention;
  DenseMap<Value, Stage> stages;
  /// For a tensor, or an element that a payload is given: the scalar that
  /// computes it.
  DenseMap<Value, Value> origins;
  std::optional<double> slope;
};

} // namespace

LogicalResult Matcher::matchScores() {
  linalg::GenericOp op = attention.scores;
  arith::MulFOp product = getSummedProduct(op);
  if (!product)
    return failure();
  attention.query = getInput(op, product.getLhs());
  attention.key = getInput(op, product.getRhs());
  op.getReductionDims(attention.depthLoops);
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  int64_t depth = 1;
  for (unsigned loop : attention.depthLoops)
    depth *= std::max<int64_t>(extents[loop], 0);
  return success(attention.query && attention.key && isHeadSize(depth));
}

void Matcher::readPayload(linalg::GenericOp op) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (Stage stage = stages.lookup(operand.get()); stage != Stage::None) {
      stages[op.getMatchingBlockArgument(&operand)] = stage;
      Value origin = origins.lookup(operand.get());
      origins[op.getMatchingBlockArgument(&operand)] = origin;
    }
  }
  for (Operation &top : *op.getBody()) {
    Stage stage = Stage::None;
    top.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        stage = std::max(stage, stages.lookup(operand));
    });
    for (Value result : top.getResults())
      stages[result] = stage;
  }
}

std::optional<unsigned> Matcher::findKeyLoop(linalg::GenericOp op) const {
  const LoopTracker::Axes &loops = attention.loops.getLoops(op);
  const auto *found = llvm::find(loops, LoopTracker::Axis{{attention.keyLoop}});
  if (found == loops.end())
    return std::nullopt;
  return found - loops.begin();
}

/// Returns true if `op` has one point for each score, or, if it is the second
/// product, for each score and column.
bool Matcher::hasAllScores(linalg::GenericOp op) const {
  SmallVector<unsigned> others{attention.keyLoop};
  if (op == attention.context)
    others.push_back(attention.columnLoop);
  return findKeyLoop(op) && covers(attention, attention.loops.getLoops(op),
                                   op.getStaticLoopRanges(), others);
}

/// Returns the steps from the first product to `scalar`.
std::optional<Steps> Matcher::trace(Value scalar) const {
  Steps steps;
  while (stages.lookup(scalar) == Stage::Scores) {
    scalar = origins.lookup_or(scalar, scalar);
    Operation *op = scalar.getDefiningOp();
    if (op == attention.scores)
      return llvm::to_vector(llvm::reverse(steps));
    auto running =
        llvm::make_filter_range(op->getOpOperands(), [&](OpOperand &operand) {
          return stages.lookup(operand.get()) == Stage::Scores;
        });
    if (op->getNumRegions() != 0 || op->getNumResults() != 1 ||
        !llvm::hasSingleElement(running) || scalar.getType().isF64() ||
        !hasAllScores(cast<linalg::GenericOp>(op->getParentOp())))
      break;
    if (!isa<arith::ExtFOp>(op))
      steps.push_back(&*running.begin());
    scalar = running.begin()->get();
  }
  return std::nullopt;
}

std::optional<Steps> Matcher::traceFromX(Value scalar) const {
  std::optional<Steps> steps = trace(scalar);
  size_t count = attention.scoring.size();
  if (!steps || !llvm::equal(ArrayRef(*steps).take_front(count),
                             attention.scoring, areEqualSteps))
    return std::nullopt;
  return Steps(ArrayRef(*steps).drop_front(count));
}

bool Matcher::usesOnlyItsRow(OpOperand &step) const {
  auto op = cast<linalg::GenericOp>(step.getOwner()->getParentOp());
  return llvm::all_of(step.getOwner()->getOpOperands(), [&](OpOperand &other) {
    int budget = 64;
    return &other == &step ||
           (stages.lookup(other.get()) <= Stage::Statistics &&
            !mayVaryWith(op, other.get(), *findKeyLoop(op), budget) &&
            (op != attention.context ||
             !mayVaryWith(op, other.get(), attention.contextColumnLoop,
                          budget)));
  });
}

LogicalResult Matcher::matchWeighting(ArrayRef<OpOperand *> steps) {
  std::optional<double> own = getWeightingSlope(steps);
  if (!own || slope.value_or(*own) != own ||
      !llvm::all_of(steps,
                    [&](OpOperand *step) { return usesOnlyItsRow(*step); }))
    return failure();
  slope = own;
  return success();
}

/// The first maximum tells the keys from the rows, and says what x is.
LogicalResult Matcher::matchMaximum(linalg::GenericOp op) {
  auto [combiner, element] = getCombiner(op);
  if (!isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(combiner))
    return failure();
  SmallVector<unsigned> reduced;
  op.getReductionDims(reduced);
  const LoopTracker::Axis &keys = attention.loops.getLoops(op)[reduced.back()];
  if (keys.size() != 1)
    return failure();
  attention.keyLoop = keys.front().loop;
  if (variesWith(attention.query, attention.keyLoop))
    std::swap(attention.query, attention.key);
  int64_t count = attention.scores.getStaticLoopRanges()[attention.keyLoop];
  if (variesWith(attention.query, attention.keyLoop) ||
      (ShapedType::isStatic(count) && count < kMinKeys))
    return failure();

  attention.batchLoops.clear();
  attention.rowLoops.clear();
  SmallVector<unsigned> parallel;
  attention.scores.getParallelDims(parallel);
  for (unsigned loop : parallel)
    if (loop != attention.keyLoop)
      (variesWith(attention.key, loop) ? attention.batchLoops
                                       : attention.rowLoops)
          .push_back(loop);

  std::optional<Steps> steps = trace(element);
  auto isFree = [&](OpOperand *step) {
    return llvm::all_of(step->getOwner()->getOperands(), [&](Value operand) {
      return operand == step->get() || stages.lookup(operand) == Stage::None;
    });
  };
  if (!steps || !llvm::all_of(*steps, isFree))
    return failure();
  attention.scoring = *steps;
  attention.maximum = combiner;
  return success();
}

LogicalResult Matcher::matchStatistic(linalg::GenericOp op) {
  auto [combiner, element] = getCombiner(op);
  if (!combiner || element.getType().isF64() || !hasAllScores(op) ||
      !attention.hasRows(op.getResult(0)))
    return failure();
  std::optional<Steps> steps = traceFromX(element);
  if (!steps)
    return failure();
  bool fits = false;
  if (isa<arith::MaximumFOp, arith::MaxNumFOp>(combiner))
    fits = steps->empty();
  else if (isa<arith::AddFOp>(combiner))
    fits = succeeded(matchWeighting(*steps));
  else if (isa<arith::AndIOp, arith::OrIOp>(combiner))
    fits = testsForMasked(*steps) == isa<arith::AndIOp>(combiner);
  if (fits)
    attention.statistics.push_back({op, *steps, combiner});
  return success(fits);
}

LogicalResult Matcher::matchContext(linalg::GenericOp op) {
  arith::MulFOp product = getSummedProduct(op);
  if (!product || attention.context)
    return failure();
  Value weight = product.getLhs(), element = product.getRhs();
  if (stages.lookup(weight) != Stage::Scores)
    std::swap(weight, element);
  OpOperand *value = getInput(op, element);
  std::optional<unsigned> keys = findKeyLoop(op);
  if (!value || !keys || stages.lookup(element) != Stage::None)
    return failure();

  // The one long loop that the scores lack.
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  auto columns =
      llvm::make_filter_range(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
        return attention.loops.getLoops(op)[loop].empty() && extents[loop] != 1;
      });
  if (!llvm::hasSingleElement(columns) ||
      !isHeadSize(extents[*columns.begin()]))
    return failure();
  attention.contextKeyLoop = *keys;
  attention.contextColumnLoop = *columns.begin();
  for (auto [loop, axis] : llvm::enumerate(attention.loops.getLoops(op)))
    for (const LoopTracker::Digit &digit : axis)
      if (variesWith(value, loop) &&
          llvm::is_contained(attention.rowLoops, digit.loop))
        return failure();

  attention.context = op;
  attention.columnLoop = attention.loops.adopt(op, attention.contextColumnLoop);
  std::optional<Steps> steps = traceFromX(weight);
  if (!steps || !hasAllScores(op) || !attention.hasColumns(op.getResult(0)) ||
      failed(matchWeighting(*steps))) {
    attention.context = nullptr;
    return failure();
  }
  attention.value = value;
  attention.weighting = *steps;
  attention.weightType = steps->back()->getOwner()->getResult(0).getType();
  return success();
}

LogicalResult Matcher::visit(Operation *op) {
  if (!isMemoryEffectFree(op) || failed(attention.loops.follow(op)))
    return failure();
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic) {
    Stage stage = stages.lookup(op->getOperand(0));
    Value origin = origins.lookup(op->getOperand(0));
    stages[op->getResult(0)] = stage;
    origins[op->getResult(0)] = origin;
    return success();
  }

  readPayload(generic);
  if (generic.getNumReductionLoops() == 0) {
    // An emitter that wanted one of its results would need the scores too.
    if (op->getNumResults() > 1 &&
        llvm::any_of(op->getOperands(), [&](Value tensor) {
          return stages.lookup(tensor) == Stage::Scores;
        }))
      return failure();
    for (auto [result, element] :
         llvm::zip_equal(op->getResults(),
                         generic.getBody()->getTerminator()->getOperands())) {
      Stage stage = stages.lookup(element);
      Value origin = origins.lookup_or(element, element);
      stages[result] = stage;
      origins[result] = origin;
    }
    return success();
  }
  if (stages.lookup(generic.getOutputs().front()) != Stage::None)
    return failure();
  if (!attention.maximum)
    return matchMaximum(generic);
  if (succeeded(matchStatistic(generic)))
    stages[op->getResult(0)] = Stage::Statistics;
  else if (succeeded(matchContext(generic)))
    stages[op->getResult(0)] = Stage::Context;
  else
    return failure();
  return success();
}

/// Visits the users of the first product, or if the maximum is not yet known,
/// those up to it.
void Matcher::explore() {
  Operation *known = attention.maximum;
  attention.ops.clear();
  attention.loops = LoopTracker(attention.scores);
  stages.clear();
  auto isBefore = [](Operation *lhs, Operation *rhs) {
    return lhs->isBeforeInBlock(rhs);
  };
  std::set<Operation *, decltype(isBefore)> pending;
  auto take = [&](Operation *op) {
    attention.ops.push_back(op);
    for (OpOperand &use : op->getUses()) {
      auto reader = dyn_cast<linalg::GenericOp>(use.getOwner());
      if (use.getOwner()->getBlock() == op->getBlock() &&
          (!reader || reader.payloadUsesValueFromOperand(&use)))
        pending.insert(use.getOwner());
    }
  };

  Value scores = attention.scores.getResult(0);
  stages[scores] = Stage::Scores;
  origins[scores] = scores;
  take(attention.scores);
  while (!pending.empty() && attention.ops.size() < kMaxOps &&
         attention.maximum == known) {
    Operation *op = pending.extract(pending.begin()).value();
    if (succeeded(visit(op)))
      take(op);
    else
      attention.loops.forget(op);
  }
}

std::optional<Attention> Matcher::run() {
  if (failed(matchScores()))
    return std::nullopt;
  explore();
  if (attention.maximum)
    explore();
  if (!attention.context)
    return std::nullopt;
  attention.slope = *slope;
  return std::move(attention);
}

std::optional<Attention> Attention::match(linalg::GenericOp op) {
  if (op.getNumReductionLoops() == 0 || !isMemoryEffectFree(op) ||
      !getSummedProduct(op))
    return std::nullopt;
  return Matcher(op).run();
}
