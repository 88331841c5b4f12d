//===- OnlineSoftmax.cpp - The rows of an attention in registers ----------===//

#include "pipeline/Schedule/Attention/OnlineSoftmax.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Emit/WarpOps.h"

using namespace mlir;
using namespace raddle;

using Values = OnlineSoftmax::Values;

static constexpr int64_t kRun = AttentionEmitter::kRun;

OnlineSoftmax::OnlineSoftmax(AttentionGrid &grid, const AttentionGrid::Job &job,
                             const LinearForm &warp, const LinearForm &lane)
    : firstRow(warp * (grid.tile.rows / grid.tile.warps)),
      strips(grid.tile.rows / grid.tile.warps / kStripRows), grid(grid),
      program(grid.program), job(job), lane(lane),
      builder(program.emitter.builder), loc(program.emitter.loc),
      index(program.emitter.index),
      isRagged(program.keys.asConstant().value_or(1) % grid.tile.keys != 0) {
  Indices begins, ends;
  for (int64_t row : llvm::seq(getRows())) {
    rows.push_back(program.getRow(job.batch, job.firstRow + getRow(row)));
    spans.push_back(program.getSpan(rows.back()));
    begins.push_back(index.ceilDivide(spans.back().begin, grid.tile.keys));
    ends.push_back(index.divide(spans.back().end, grid.tile.keys));
  }
  firstWhole = grid.reduceInWarp(begins, /*greatest=*/true);
  endWhole =
      program.hasEnds ? grid.reduceInWarp(ends, /*greatest=*/false) : ends[0];
}

LinearForm OnlineSoftmax::getRow(int64_t row) {
  return firstRow + index.divide(lane, kQuad) + row * (kStripRows / 2);
}

LinearForm OnlineSoftmax::getColumn(int64_t i) {
  return index.digit(lane, 1, kQuad) * 2 + (i / 2 * kSquareColumns + i % 2);
}

Value &OnlineSoftmax::get(MutableArrayRef<Value> matrix, int64_t row,
                          int64_t i) const {
  return matrix[row / 2 * (matrix.size() / strips) + i / 2 * kSquare +
                row % 2 * 2 + i % 2];
}

Values OnlineSoftmax::getZeros(int64_t columns) {
  return Values(getRows() * columns / kQuad, program.getFloat(0));
}

Values OnlineSoftmax::getInitialState() {
  Values state(getRows(), program.getFloat(-INFINITY));
  state.append(getRows(), program.getFloat(0));
  return state;
}

void OnlineSoftmax::fetch(const LinearForm &tile) {
  // Keys past the end are masked later, but nothing may be read for them.
  bool hasPairs = index.isKnownMultiple(program.keys, 2);
  Indices keys;
  for (int64_t i : llvm::seq(grid.tile.keys / kQuad)) {
    LinearForm key = tile * grid.tile.keys + getColumn(i);
    if (isRagged && hasPairs)
      key = index.min(index.divide(key, 2), index.divide(program.keys, 2) - 1) *
                2 +
            i % 2;
    else if (isRagged)
      key = index.min(key, program.keys - 1);
    keys.push_back(key);
  }
  fetched.clear();
  for (const AttentionEmitter::Row &row : rows)
    fetched.push_back(program.fetch(row, keys));
}

void OnlineSoftmax::adjust(MutableArrayRef<Value> scores) {
  for (auto [row, operands] : llvm::enumerate(fetched)) {
    Values values;
    for (int64_t i : llvm::seq(grid.tile.keys / kQuad))
      values.push_back(get(scores, row, i));
    program.adjust(operands, values);
    for (auto [i, value] : llvm::enumerate(values))
      get(scores, row, i) = value;
  }
}

void OnlineSoftmax::mask(const LinearForm &tile,
                         MutableArrayRef<Value> scores) {
  Value isWhole = index.lessThan(tile, endWhole);
  if (program.hasBegins)
    isWhole = index.both(isWhole, index.lessThan(firstWhole - 1, tile));
  if (!isWhole || !(isRagged || program.hasBegins || program.hasEnds))
    return;
  Value isPartial = arith::XOrIOp::create(
      builder, loc, isWhole, arith::ConstantIntOp::create(builder, loc, 1, 1));
  Values masked =
      FlowBuilder(builder, loc, index).guard(isPartial, scores, [&] {
        Values values(scores);
        Value hidden = program.getFloat(-INFINITY);
        for (auto [row, span] : llvm::enumerate(spans)) {
          for (int64_t i : llvm::seq(grid.tile.keys / kQuad)) {
            LinearForm key = tile * grid.tile.keys + getColumn(i);
            Value isSeen = index.lessThan(key, span.end);
            if (program.hasBegins)
              isSeen = index.both(isSeen, index.lessThan(span.begin - 1, key));
            if (Value &value = get(values, row, i); isSeen)
              value =
                  arith::SelectOp::create(builder, loc, isSeen, value, hidden);
          }
        }
        return values;
      });
  llvm::copy(masked, scores.begin());
}

Value OnlineSoftmax::reduceInQuad(Value value, bool isMaximum) {
  for (int32_t bit = 1; bit < kQuad; bit *= 2) {
    Value other = createExchange(builder, loc, value, bit);
    value = isMaximum ? program.createMax(value, other)
                      : arith::AddFOp::create(builder, loc, value, other);
  }
  return value;
}

Values OnlineSoftmax::update(const LinearForm &tile,
                             MutableArrayRef<Value> scores,
                             MutableArrayRef<Value> state) {
  adjust(scores);
  mask(tile, scores);

  int64_t count = grid.tile.keys / kQuad;
  Value slope = program.getFloat(program.getSlope());
  Values corrections;
  for (int64_t row : llvm::seq(getRows())) {
    Value &maximum = state[row], &sum = state[getRows() + row];
    Value previous = maximum;
    for (int64_t i : llvm::seq(count))
      maximum = program.createMax(maximum, get(scores, row, i));
    maximum = reduceInQuad(maximum, /*isMaximum=*/true);

    Value shift = grid.getShift(maximum);
    Value offset = arith::MulFOp::create(builder, loc, shift,
                                         program.getFloat(-program.getSlope()));
    corrections.push_back(grid.getWeight(previous, shift));
    for (int64_t i : llvm::seq(count)) {
      Value &score = get(scores, row, i);
      score = program.mayBeHuge() ? grid.getWeight(score, shift)
                                  : grid.createExp2(math::FmaOp::create(
                                        builder, loc, score, slope, offset));
      sum = i == 0 ? Value(math::FmaOp::create(builder, loc, sum,
                                               corrections.back(), score))
                   : arith::AddFOp::create(builder, loc, sum, score);
    }
  }
  return corrections;
}

void OnlineSoftmax::correct(MutableArrayRef<Value> sums,
                            ArrayRef<Value> corrections) {
  for (auto [row, correction] : llvm::enumerate(corrections))
    for (int64_t i : llvm::seq<int64_t>(sums.size() / getRows()))
      get(sums, row, i) =
          arith::MulFOp::create(builder, loc, get(sums, row, i), correction);
}

Values OnlineSoftmax::pack(ArrayRef<Value> weights, int64_t firstKey,
                           Type type) {
  Values registers;
  for (int64_t next : llvm::seq(strips * 4)) {
    int64_t i = (next / 4 * grid.tile.keys + firstKey) / 2 + next % 4 * 2;
    Value pair = vector::FromElementsOp::create(
        builder, loc, VectorType::get(2, builder.getF32Type()),
        weights.slice(i, 2));
    pair =
        arith::TruncFOp::create(builder, loc, VectorType::get(2, type), pair);
    registers.push_back(
        LLVM::BitcastOp::create(builder, loc, builder.getI32Type(), pair));
  }
  return registers;
}

/// Of two squares, even lanes take the first and odd lanes the second.
LinearForm OnlineSoftmax::getRunColumn(int64_t i) {
  return index.digit(lane, 1, 2) * kSquareColumns +
         index.digit(lane, 2, 2) * kRun + i * 2 * kSquareColumns;
}

void OnlineSoftmax::formRuns(MutableArrayRef<Value> sums) {
  Value isEven = index.lessThan(index.digit(lane, 1, 2), 1);
  auto pick = [&](Value even, Value odd) -> Value {
    return arith::SelectOp::create(builder, loc, isEven, even, odd);
  };
  for (int64_t row : llvm::seq(getRows())) {
    for (int64_t i : llvm::seq<int64_t>(sums.size() / getRows())) {
      if (i % kRun >= 2)
        continue;
      Value &first = get(sums, row, i), &second = get(sums, row, i + 2);
      Value received = createExchange(builder, loc, pick(second, first), 1);
      first = pick(first, received);
      second = pick(received, second);
    }
  }
}

void OnlineSoftmax::store(ArrayRef<Value> state, MutableArrayRef<Value> sums) {
  for (int64_t row : llvm::seq(getRows())) {
    SmallVector<AttentionGrid::Run, 0> runs;
    for (int64_t i : llvm::seq<int64_t>(sums.size() / getRows())) {
      if (i % kRun == 0)
        runs.push_back({getRunColumn(i / kRun), {}});
      runs.back().sums.push_back(get(sums, row, i));
    }
    grid.store(job, job.firstRow + getRow(row), index.digit(lane, 1, kQuad),
               state[row],
               reduceInQuad(state[getRows() + row], /*isMaximum=*/false), runs);
  }
}
