//===- AttentionEmitter.cpp - What an attention's program says ------------===//

#include "pipeline/Schedule/Attention/AttentionEmitter.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/AttentionSteps.h"
#include "pipeline/Analysis/Contraction.h"
#include "pipeline/Schedule/Attention/KeyBounds.h"

#include <numbers>
#include <numeric>

using namespace mlir;
using namespace raddle;

/// Heads with fewer rows than this share a block, if they share their keys.
static constexpr int64_t kFewRows = 128;
/// Beside a finite score this low, any real one takes all the weight. And no
/// real score changes an addend as low as the second.
static constexpr double kLowFill = -1e9, kLowAddend = -1e18;

static Indices select(ArrayRef<LinearForm> all, ArrayRef<unsigned> loops) {
  return llvm::map_to_vector<4>(loops,
                                [&](unsigned loop) { return all[loop]; });
}

static linalg::GenericOp getGeneric(OpOperand &step) {
  return cast<linalg::GenericOp>(step.getOwner()->getParentOp());
}

/// Returns the operand that an addition or a `select` has beside `step`.
static OpOperand &getOther(OpOperand &step) {
  Operation *op = step.getOwner();
  return op->getOpOperand((isa<arith::SelectOp>(op) ? 3 : 1) -
                          step.getOperandNumber());
}

static bool isSelected(OpOperand &step) {
  return isa<arith::SelectOp>(step.getOwner()) && step.getOperandNumber() != 0;
}

//===----------------------------------------------------------------------===//
// Positions
//===----------------------------------------------------------------------===//

AttentionEmitter::AttentionEmitter(ElementEmitter &emitter,
                                   const Attention &attention,
                                   std::optional<int64_t> rowBound)
    : emitter(emitter), attention(attention), scores(attention.scores),
      context(attention.context), builder(emitter.builder), loc(emitter.loc),
      index(emitter.index) {
  Indices extents = emitter.getLoopExtents(scores);
  batches = index.product(select(extents, attention.batchLoops));
  rows = index.product(select(extents, attention.rowLoops));
  keys = extents[attention.keyLoop];
  depth = index.product(select(extents, attention.depthLoops)).getConstant();
  columns = emitter.getLoopExtents(context)[attention.contextColumnLoop]
                .getConstant();

  keyMatrix = {attention.key,
               attention.batchLoops,
               {attention.keyLoop},
               attention.depthLoops};
  queryMatrix = keyMatrix;
  queryMatrix.operand = attention.query;
  // A matrix needs some loop for its side, even if it has only one query.
  if (!attention.rowLoops.empty())
    queryMatrix.side = attention.rowLoops;
  valueMatrix = {attention.value,
                 {},
                 {attention.contextColumnLoop},
                 {attention.contextKeyLoop}};
  for (unsigned loop : llvm::seq(context.getNumLoops()))
    if (loop != attention.contextColumnLoop &&
        loop != attention.contextKeyLoop &&
        context.getMatchingIndexingMap(attention.value).isFunctionOfDim(loop))
      valueMatrix.batch.push_back(loop);

  if (rows.asConstant().value_or(rowBound.value_or(kFewRows)) < kFewRows) {
    group = findGroup();
    batches = index.divide(batches, group);
    rows = rows * group;
  }
  mostRows = rows.asConstant() ? rows.asConstant() : rowBound;
  emitter.rehearse([&](ElementEmitter &trial) { planScoring(trial); });
}

static bool fitsTensorCores(OpOperand &operand, Type other) {
  Type type = getElementTypeOrSelf(operand.get());
  return type == other &&
         (!type.isF32() ||
          Contraction::allowsTf32(cast<linalg::GenericOp>(operand.getOwner())));
}

bool AttentionEmitter::scoresOnTensorCores() const {
  return fitsTensorCores(*attention.key,
                         getElementTypeOrSelf(attention.query->get()));
}

bool AttentionEmitter::weighsOnTensorCores() const {
  return fitsTensorCores(*attention.value, attention.weightType);
}

Point AttentionEmitter::place(ElementEmitter &at, const LoopTracker::Axes &axes,
                              ArrayRef<LinearForm> loops) const {
  Indices extents = at.getLoopExtents(scores);
  extents.resize(attention.columnLoop + 1, columns);
  Point point;
  for (const LoopTracker::Axis &axis : axes) {
    LinearForm &i = point.indices.emplace_back();
    for (const LoopTracker::Digit &digit : axis) {
      Indices radices = at.index.liftAll(digit.radices);
      if (radices.empty())
        radices = {extents[digit.loop]};
      i = at.index.multiply(i, radices[digit.place]) +
          at.index.delinearize(loops[digit.loop], radices)[digit.place];
    }
  }
  return point;
}

/// Returns an operand of a step's op at some indices of the loops.
Lanes AttentionEmitter::evaluate(ElementEmitter &at, OpOperand &operand,
                                 ArrayRef<Indices> loops) const {
  linalg::GenericOp op = getGeneric(operand);
  return at.evaluateScalar(
      op, operand.get(), llvm::map_to_vector<1>(loops, [&](const Indices &one) {
        return place(at, attention.loops.getLoops(op), one);
      }));
}

/// Finds how many successive batches read the very same keys and values.
int64_t AttentionEmitter::findGroup() {
  Indices extents = emitter.getLoopExtents(scores);
  auto loops = llvm::reverse(attention.batchLoops);
  auto heads =
      llvm::find_if(loops, [&](unsigned loop) { return extents[loop] != 1; });
  if (heads == loops.end())
    return 1;
  int64_t count = extents[*heads].getConstant();
  for (const LinearForm::Term &term : extents[*heads].getTerms())
    count = std::gcd(count, term.coefficient);

  auto isShared = [&](ElementEmitter &trial, int64_t size) {
    Indices at(attention.columnLoop + 1);
    for (unsigned loop : attention.batchLoops)
      at[loop] = extents[loop] == 1 ? 0 : trial.getUnknown();
    at[*heads] = at[*heads] * size;
    return llvm::all_of(
        ArrayRef{attention.key, attention.value}, [&](OpOperand *operand) {
          auto locate = [&](int64_t member) {
            Indices own = at;
            own[*heads] += member;
            return trial.locate(
                *operand,
                place(trial, attention.loops.getLoops(operand->getOwner()),
                      own));
          };
          std::optional<ElementEmitter::Place> first = locate(0);
          return first &&
                 llvm::all_of(llvm::seq<int64_t>(1, size), [&](int64_t member) {
                   return locate(member)->address == first->address;
                 });
        });
  };
  int64_t size = std::clamp<int64_t>(count, 1, kFewRows);
  emitter.rehearse([&](ElementEmitter &trial) {
    while (size > 1 && (count % size != 0 || !isShared(trial, size)))
      --size;
  });
  return size;
}

AttentionEmitter::Row AttentionEmitter::getRow(const LinearForm &batch,
                                               const LinearForm &row) {
  Row result{Indices(attention.columnLoop + 1), index.lessThan(row, rows)};
  Indices extents = emitter.getLoopExtents(scores);
  Indices inGroup = index.delinearize(
      result.exists ? index.min(row, rows - 1) : row,
      {group, index.product(select(extents, attention.rowLoops))});
  auto spread = [&](const LinearForm &position, ArrayRef<unsigned> loops) {
    for (auto [loop, i] : llvm::zip_equal(
             loops, index.delinearize(position, select(extents, loops))))
      result.loops[loop] = i;
  };
  spread(batch * group + inGroup[0], attention.batchLoops);
  spread(inGroup[1], attention.rowLoops);
  return result;
}

LinearForm AttentionEmitter::getValueBatch(const LinearForm &batch) {
  Point point =
      place(emitter, attention.loops.getLoops(context), getRow(batch, 0).loops);
  return index.linearize(
      select(point.indices, valueMatrix.batch),
      select(emitter.getLoopExtents(context), valueMatrix.batch));
}

Lanes AttentionEmitter::getQuery(const Row &row, const LinearForm &first,
                                 int64_t count) {
  Indices extents = emitter.getLoopExtents(scores);
  SmallVector<Point, 0> points;
  for (int64_t i : llvm::seq(count)) {
    Point &point = points.emplace_back(Point{row.loops});
    point.indices.resize(extents.size());
    for (auto [loop, at] :
         llvm::zip_equal(attention.depthLoops,
                         index.delinearize(
                             first + i, select(extents, attention.depthLoops))))
      point.indices[loop] = at;
  }
  Lanes elements = emitter.evaluate(*attention.query, points);
  // A query of zeros gives all keys the same score.
  if (Value isLevel = std::isinf(fill) ? nullptr : getSpan(row).isLevel) {
    Value zero = convert(getFloat(0), elements.front().getType());
    for (Value &element : elements)
      element = arith::SelectOp::create(builder, loc, isLevel, zero, element);
  }
  return elements;
}

//===----------------------------------------------------------------------===//
// Scores
//===----------------------------------------------------------------------===//

/// Adds the bounds outside of which `step` gives `hidden`. Returns true if it
/// changes no score inside of them.
bool AttentionEmitter::readMask(ElementEmitter &at, OpOperand &step,
                                const Indices &loops, double hidden,
                                KeyBounds &bounds) const {
  Operation *op = step.getOwner();
  if (!isSelected(step) && !isa<arith::AddFOp>(op))
    return false;
  Value other = evaluate(at, getOther(step), loops).front();
  if (isa<arith::AddFOp>(op))
    return bounds.readAddend(other, hidden);
  return getFloatConstant(other) == hidden &&
         bounds.readCondition(evaluate(at, op->getOpOperand(0), loops).front(),
                              step.getOperandNumber() == 1);
}

/// Returns the finite value by which the last step hides keys, if that is as
/// good as -inf in every row that sees a key.
std::optional<double> AttentionEmitter::findFill(ElementEmitter &at,
                                                 const Indices &loops) {
  ArrayRef<OpOperand *> all = attention.scoring;
  auto keepsZero = [](OpOperand *step) {
    return isa<arith::TruncFOp>(step->getOwner()) || getStepScale(*step);
  };
  if (all.empty() || hasInitialScores ||
      !llvm::all_of(all.drop_back(), keepsZero))
    return std::nullopt;
  OpOperand &step = *all.back();
  if (!isSelected(step) && !isa<arith::AddFOp>(step.getOwner()))
    return std::nullopt;

  Value other = evaluate(at, getOther(step), loops).front();
  if (auto extension = other.getDefiningOp<arith::ExtFOp>())
    other = extension.getIn();
  double hidden = getFloatConstant(other).value_or(0);
  if (auto choice = other.getDefiningOp<arith::SelectOp>();
      choice && !isSelected(step))
    hidden = std::min(getFloatConstant(choice.getTrueValue()).value_or(0),
                      getFloatConstant(choice.getFalseValue()).value_or(0));
  KeyBounds bounds(at.builder, loops[attention.keyLoop].asAtom());
  if (hidden <= (isSelected(step) ? kLowFill : kLowAddend) &&
      readMask(at, step, loops, hidden, bounds))
    return hidden;
  return std::nullopt;
}

/// Goes back from x. A mask counts if all that follows it leaves -inf alone,
/// and a scale can wait if all that follows it commutes with it.
void AttentionEmitter::planScoring(ElementEmitter &at) {
  Indices loops(attention.columnLoop + 1);
  for (LinearForm &i : loops)
    i = at.getUnknown();
  hasInitialScores =
      getFloatConstant(
          at.evaluate(*scores.getDpsInitOperand(0),
                      place(at, attention.loops.getLoops(scores), loops))
              .front()) != 0;
  fill = findFill(at, loops).value_or(fill);

  bool keepsMasks = true, commutes = true;
  for (OpOperand *step : llvm::reverse(attention.scoring)) {
    Operation *op = step->getOwner();
    KeyBounds bounds(at.builder, loops[attention.keyLoop].asAtom());
    bool isWhole = keepsMasks && readMask(at, *step, loops, fill, bounds);
    if (!bounds.begins.empty() || !bounds.ends.empty())
      masks.push_back(step);
    hasBegins |= !bounds.begins.empty();
    hasEnds |= !bounds.ends.empty();
    if (isWhole)
      continue;
    std::optional<double> factor = getStepScale(*step);
    if (factor && commutes && op->getResult(0).getType().isF32()) {
      scale *= *factor;
      continue;
    }
    steps.insert(steps.begin(), step);
    bool hides = isSelected(*step) &&
                 getFloatConstant(
                     evaluate(at, getOther(*step), loops).front()) == -INFINITY;
    commutes &= hides;
    keepsMasks &= hides || factor || isa<arith::AddFOp, arith::TruncFOp>(op) ||
                  (isa<arith::SubFOp>(op) && step->getOperandNumber() == 0);
  }
}

AttentionEmitter::Span AttentionEmitter::getSpan(const Row &row) {
  if (masks.empty())
    return {0, keys, nullptr};
  Indices loops = row.loops;
  Value key = (loops[attention.keyLoop] = emitter.getUnknown()).asAtom();
  KeyBounds bounds(builder, key);
  for (OpOperand *step : masks)
    readMask(emitter, *step, loops, fill, bounds);
  OpBuilder atKey(key.getDefiningOp());
  key.replaceAllUsesWith(
      arith::ConstantOp::create(atKey, loc, atKey.getZeroAttr(key.getType())));

  Value zero = arith::ConstantIntOp::create(builder, loc, 0, 64);
  Value all = getValueOrCreateCastToIndexLike(builder, loc, zero.getType(),
                                              index.materialize(keys));
  Value begin = zero, end = all;
  for (Value bound : bounds.begins)
    begin = arith::MaxSIOp::create(builder, loc, begin, bound);
  for (Value bound : bounds.ends)
    end = arith::MinSIOp::create(builder, loc, end, bound);
  begin = arith::MinSIOp::create(builder, loc, begin, all);
  end = arith::MaxSIOp::create(builder, loc, end, zero);

  Value isLevel;
  if (!std::isinf(fill)) {
    isLevel = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::sge,
                                    begin, end);
    begin = arith::SelectOp::create(builder, loc, isLevel, zero, begin);
    end = arith::SelectOp::create(builder, loc, isLevel, all, end);
  }
  auto declare = [&](Value bound) {
    return index.declare(
        getValueOrCreateCastToIndexLike(builder, loc, index.getType(), bound),
        keys.asConstant());
  };
  return {hasBegins ? declare(begin) : 0, hasEnds ? declare(end) : keys,
          isLevel};
}

SmallVector<Lanes, 0> AttentionEmitter::fetch(const Row &row,
                                              ArrayRef<LinearForm> at) {
  SmallVector<Indices, 0> loops(at.size(), row.loops);
  for (auto [own, key] : llvm::zip_equal(loops, at))
    own[attention.keyLoop] = key;

  SmallVector<Lanes, 0> fetched;
  if (hasInitialScores)
    fetched.push_back(emitter.evaluate(
        *scores.getDpsInitOperand(0),
        llvm::map_to_vector<1>(loops, [&](const Indices &one) {
          return place(emitter, attention.loops.getLoops(scores), one);
        })));
  for (OpOperand *step : steps)
    for (OpOperand &operand : step->getOwner()->getOpOperands())
      if (&operand != step)
        fetched.push_back(evaluate(emitter, operand, loops));
  return fetched;
}

void AttentionEmitter::adjust(ArrayRef<Lanes> fetched,
                              MutableArrayRef<Value> values) {
  for (auto [i, value] : llvm::enumerate(values)) {
    ArrayRef<Lanes> others = fetched;
    value = convert(value, getElementTypeOrSelf(scores.getResult(0)));
    if (hasInitialScores)
      value =
          arith::AddFOp::create(builder, loc, value, others.consume_front()[i]);
    for (OpOperand *step : steps) {
      value = convert(value, step->get().getType());
      Operation *clone = builder.clone(*step->getOwner());
      for (OpOperand &operand : clone->getOpOperands())
        operand.set(operand.getOperandNumber() == step->getOperandNumber()
                        ? value
                        : others.consume_front()[i]);
      value = clone->getResult(0);
    }
    value = convert(value, builder.getF32Type());
  }
}

bool AttentionEmitter::isAdjustedHeavily() const {
  return hasInitialScores || !llvm::all_of(steps, [](OpOperand *step) {
           return isa<arith::TruncFOp>(step->getOwner()) || getStepScale(*step);
         });
}

double AttentionEmitter::getSlope() const {
  return scale * attention.slope * std::numbers::log2e;
}

bool AttentionEmitter::mayBeHuge() const {
  return hasInitialScores || attention.weightType.isF32() ||
         !llvm::all_of(steps, [](OpOperand *step) {
           return isa<arith::TruncFOp, math::TanhOp>(step->getOwner()) ||
                  getStepScale(*step) ||
                  (isSelected(*step) &&
                   getFloatConstant(getOther(*step).get()) == -INFINITY);
         });
}

Value AttentionEmitter::createMax(Value lhs, Value rhs) {
  if (isa<arith::MaximumFOp>(attention.maximum))
    return arith::MaximumFOp::create(builder, loc, lhs, rhs);
  return arith::MaxNumFOp::create(builder, loc, lhs, rhs);
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

Value AttentionEmitter::getFloat(double value) {
  return arith::ConstantOp::create(builder, loc,
                                   builder.getF32FloatAttr(value));
}

Value AttentionEmitter::convert(Value value, Type type) {
  if (value.getType() != type && !value.getType().isF32())
    value = convertScalarToDtype(builder, loc, value, builder.getF32Type(),
                                 /*isUnsignedCast=*/false);
  return convertScalarToDtype(builder, loc, value, type,
                              /*isUnsignedCast=*/false);
}

/// Runs `some` steps on a row's maximum. All is in f32, as the rounding of one
/// weight would now be that of the whole row.
Value AttentionEmitter::runOnMaximum(const Row &row, ArrayRef<OpOperand *> some,
                                     Value maximum) {
  auto widen = [&](Value value) {
    return isa<FloatType>(value.getType())
               ? convert(value, builder.getF32Type())
               : value;
  };
  Value value = maximum;
  for (OpOperand *step : some) {
    Operation *op = step->getOwner();
    if (isa<arith::TruncFOp>(op))
      continue;
    auto operands =
        llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &operand) {
          return &operand == step
                     ? value
                     : widen(evaluate(emitter, operand, row.loops).front());
        });
    Operation *clone = builder.clone(*op);
    clone->setOperands(operands);
    value = clone->getResult(0);
    if (isa<FloatType>(value.getType()))
      value.setType(builder.getF32Type());
  }
  return value;
}

Value AttentionEmitter::finish(const Row &row, Value maximum, Value sum) {
  // By an FMA that cannot be fused again, so that `m - m` is exactly zero.
  if (scale != 1)
    maximum = math::FmaOp::create(builder, loc, maximum, getFloat(scale),
                                  getFloat(0));
  if (!std::isinf(fill))
    maximum = arith::SelectOp::create(builder, loc, getSpan(row).isLevel,
                                      getFloat(fill), maximum);
  // A sum over no keys is zero, whatever its weighting makes of -inf.
  auto weigh = [&](ArrayRef<OpOperand *> weighting) -> Value {
    Value weight = runOnMaximum(row, weighting, maximum);
    Value hasKeys = index.lessThan(0, keys);
    return hasKeys ? arith::SelectOp::create(builder, loc, hasKeys, weight,
                                             getFloat(0))
                   : weight;
  };

  for (Attention::Statistic statistic : attention.statistics) {
    Value total =
        isa<arith::AddFOp>(statistic.combiner)
            ? arith::MulFOp::create(builder, loc, sum, weigh(statistic.steps))
            : runOnMaximum(row, statistic.steps, maximum);
    Point point =
        place(emitter, attention.loops.getLoops(statistic.op), row.loops);
    Value initial =
        emitter.evaluate(*statistic.op.getDpsInitOperand(0), point).front();
    total = convert(total, initial.getType());
    Operation *combiner = builder.clone(*statistic.combiner);
    combiner->setOperands({total, initial});
    emitter.provide(statistic.op.getResult(0),
                    Lanes(kRun, combiner->getResult(0)));
  }
  return weigh(attention.weighting);
}

bool AttentionEmitter::hasRowOutputs() const {
  return llvm::any_of(emitter.fusion.getYielded(),
                      [&](Value root) { return attention.hasRows(root); });
}

void AttentionEmitter::storeRow(const Row &row) {
  for (auto [i, root] : llvm::enumerate(emitter.fusion.getYielded()))
    if (attention.hasRows(root))
      emitter.store(static_cast<int64_t>(i),
                    place(emitter, attention.loops.getAxes(root), row.loops),
                    emitter.getExtents(root));
}

void AttentionEmitter::storeColumns(const Row &row, Value factor,
                                    const LinearForm &first, ValueRange sums) {
  auto placeRun = [&](const LoopTracker::Axes &axes) {
    SmallVector<Point, 0> points;
    for (unsigned lane : llvm::seq<unsigned>(sums.size())) {
      Indices loops = row.loops;
      loops[attention.columnLoop] = first + lane;
      points.emplace_back(place(emitter, axes, loops)).row = lane;
    }
    return points;
  };

  Lanes results;
  for (auto [sum, initial] : llvm::zip_equal(
           sums,
           emitter.evaluate(*context.getDpsInitOperand(0),
                            placeRun(attention.loops.getLoops(context))))) {
    Value result = arith::MulFOp::create(builder, loc, sum, factor);
    if (getFloatConstant(initial) != 0)
      result = arith::AddFOp::create(builder, loc, result,
                                     convert(initial, result.getType()));
    results.push_back(convert(result, initial.getType()));
  }
  emitter.provide(context.getResult(0), results);
  for (auto [i, root] : llvm::enumerate(emitter.fusion.getYielded()))
    if (attention.hasColumns(root))
      emitter.store(static_cast<int64_t>(i),
                    placeRun(attention.loops.getAxes(root)),
                    emitter.getExtents(root));
}
