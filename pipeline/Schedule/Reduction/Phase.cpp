//===- Phase.cpp - The reductions that share a sweep ----------------------===//

#include "pipeline/Schedule/Reduction/Phase.h"

#include "pipeline/Analysis/Softmax.h"

using namespace mlir;
using namespace raddle;

using Values = Phase::Values;

void raddle::prefetch(ElementEmitter &emitter, linalg::GenericOp op,
                      ArrayRef<Point> points) {
  for (OpOperand *input : op.getDpsInputOperands())
    if (op.payloadUsesValueFromOperand(input))
      emitter.evaluate(*input, points);

  // A read must not pass the check of its index, nor need an accumulator.
  DenseSet<Value> late(llvm::from_range, op.getRegionOutputArgs());
  for (Operation &inner : *op.getBody()) {
    if (!isMemoryEffectFree(&inner))
      return;
    if (inner.getNumRegions() != 0 ||
        llvm::any_of(inner.getOperands(),
                     [&](Value operand) { return late.contains(operand); }))
      late.insert_range(inner.getResults());
    else if (auto read = dyn_cast<tensor::ExtractOp>(inner))
      emitter.evaluateScalar(op, read, points);
  }
}

void Phase::add(linalg::GenericOp op) {
  ops.push_back(op);
  llvm::append_range(results, op.getResults());
  if (std::optional<Combiner> combiner = Combiner::match(op))
    combiners.push_back(*combiner);
}

LogicalResult Phase::absorbOnline(const Phase &next) {
  linalg::GenericOp op = next.ops.front();
  Value total = op.getBody()->getTerminator()->getOperand(0);
  std::optional<SumOfPowers> sum = SumOfPowers::match(total.getDefiningOp());
  // In a narrower type, each rescaling would cost too much accuracy.
  if (next.results.size() != 1 || !sum || !sum->isOwnPeak ||
      !llvm::is_contained(results, sum->peak) ||
      total.getType().getIntOrFloatBitWidth() < 32)
    return failure();
  peak = llvm::find(results, sum->peak) - results.begin();
  powerFlags = sum->power.getFastmath();
  add(op);
  return success();
}

Lanes Phase::select(ValueRange state, size_t result) const {
  Lanes lanes;
  for (size_t i = result; i < state.size(); i += results.size())
    lanes.push_back(state[i]);
  return lanes;
}

void Phase::provide(ValueRange state) const {
  for (auto [i, result] : llvm::enumerate(results))
    emitter->provide(result, select(state, i));
}

Values Phase::getIdentities(int64_t rows) const {
  Values row, state;
  for (const Combiner &combiner : combiners)
    llvm::append_range(row,
                       combiner.getIdentities(emitter->builder, emitter->loc));
  while (rows--)
    llvm::append_range(state, row);
  return state;
}

Values Phase::getInitialValues(ArrayRef<Point> starts) const {
  Values state(starts.size() * results.size());
  size_t result = 0;
  for (linalg::GenericOp op : ops) {
    for (OpOperand &init : op.getDpsInitsMutable()) {
      for (auto [row, value] : llvm::enumerate(emitter->evaluate(init, starts)))
        state[row * results.size() + result] = value;
      ++result;
    }
  }
  return state;
}

/// Returns what powers are relative to while `peak` is the greatest element.
/// It is finite from the start, so that masked elements give zero.
Value Phase::getReference(Value peak) const {
  ImplicitLocOpBuilder b(emitter->loc, emitter->builder);
  auto type = cast<FloatType>(peak.getType());
  Value lowest = arith::ConstantFloatOp::create(
      b, type,
      APFloat::getLargest(type.getFloatSemantics(), /*Negative=*/true));
  return arith::MaxNumFOp::create(b, peak, lowest);
}

/// Returns the sum in one row's state, relative to `reference` instead.
Value Phase::rescale(ValueRange row, Value reference) const {
  ImplicitLocOpBuilder b(emitter->loc, emitter->builder);
  Value drop = arith::SubFOp::create(b, getReference(row[*peak]), reference);
  return arith::MulFOp::create(b, row.back(),
                               math::ExpOp::create(b, drop, powerFlags));
}

Values Phase::accumulate(ArrayRef<Point> points, ValueRange before) const {
  Values state(before);
  size_t rows = state.size() / results.size(), first = 0;
  for (linalg::GenericOp op : ops) {
    if (peak && op == ops.back()) {
      Lanes references;
      for (size_t at = 0; at < state.size(); at += results.size()) {
        references.push_back(getReference(state[at + *peak]));
        state[at + first] =
            rescale(before.slice(at, results.size()), references.back());
      }
      emitter->provide(results[*peak], references);
    }

    prefetch(*emitter, op, points);
    for (size_t at = 0; at < points.size(); at += rows) {
      llvm::SmallDenseMap<OpOperand *, Lanes> known;
      for (auto [i, init] : llvm::enumerate(op.getDpsInitsMutable()))
        known[&init] = select(state, first + i);
      for (auto [i, lanes] : llvm::enumerate(
               emitter->evaluatePayload(op, points.slice(at, rows), known)))
        for (auto [row, value] : llvm::enumerate(lanes))
          state[row * results.size() + first + i] = value;
    }
    first += op.getNumResults();
  }
  return state;
}

/// Merges each result by itself.
Values Phase::combine(ValueRange lhs, ValueRange rhs, bool lhsIsInitial) const {
  Values merged;
  while (merged.size() < lhs.size()) {
    for (auto [op, combiner] : llvm::zip_equal(ops, combiners)) {
      size_t first = merged.size(), count = op->getNumResults();
      llvm::append_range(merged,
                         combiner.merge(emitter->builder, emitter->loc,
                                        lhs.slice(first, count),
                                        rhs.slice(first, count), lhsIsInitial));
    }
  }
  return merged;
}

Values Phase::merge(ValueRange lhs, ValueRange rhs) const {
  Values merged = combine(lhs, rhs, /*lhsIsInitial=*/false);
  size_t size = results.size();
  for (size_t at = 0; peak && at < merged.size(); at += size) {
    Value reference = getReference(merged[at + *peak]);
    Value left = rescale(lhs.slice(at, size), reference);
    merged[at + size - 1] =
        arith::AddFOp::create(emitter->builder, emitter->loc, left,
                              rescale(rhs.slice(at, size), reference));
  }
  return merged;
}

Values Phase::finish(ValueRange initial, ValueRange total,
                     const LinearForm &length) const {
  Values merged = combine(initial, total, /*lhsIsInitial=*/true);
  size_t size = results.size();
  for (size_t at = 0; peak && at < merged.size(); at += size) {
    // A row that is all masked gets its NaN here, but an empty one must not.
    ImplicitLocOpBuilder b(emitter->loc, emitter->builder);
    Value start = initial[at + size - 1], &sum = merged[at + size - 1];
    sum = arith::AddFOp::create(
        b, start, rescale(total.slice(at, size), merged[at + *peak]));
    if (Value hasElements = emitter->index.lessThan(0, length))
      sum = arith::SelectOp::create(b, hasElements, sum, start);
  }
  return merged;
}
