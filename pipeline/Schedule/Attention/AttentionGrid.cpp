//===- AttentionGrid.cpp - Divides an attention among blocks --------------===//

#include "pipeline/Schedule/Attention/AttentionGrid.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/BoundExtents.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
static constexpr int64_t kRun = AttentionEmitter::kRun;
/// A split takes at least this many keys, and eight for each row, and there are
/// none unless there could be four.
static constexpr int64_t kSplitKeys = 128, kSplitKeysPerRow = 8, kMinSplits = 4;
/// The keys and values that may be in use at once, so that they stay in L2.
static constexpr double kCachedBytes = 16 << 20;

AttentionGrid::AttentionGrid(AttentionEmitter &program, Team &team,
                             const AttentionTile &tile, int64_t resident)
    : program(program), tile(tile), team(team),
      builder(program.emitter.builder), loc(program.emitter.loc),
      index(program.emitter.index),
      rowTiles(index.ceilDivide(program.rows, tile.rows)),
      splits(chooseSplits(resident)),
      paddedColumns(llvm::alignTo(program.columns, kRun)),
      recordLength(paddedColumns + kRun) {}

LinearForm AttentionGrid::chooseSplits(int64_t resident) {
  FusionOp fusion = program.emitter.fusion;
  int64_t room = GpuTarget::of(fusion).multiprocessors * resident;
  std::optional<int64_t> rows = program.mostRows;
  if (!rows)
    return 1;
  int64_t length =
      std::max(kSplitKeys, kSplitKeysPerRow * std::min(*rows, tile.rows));
  LinearForm blocks = index.multiply(program.batches, rowTiles);
  std::optional<int64_t> count = blocks.asConstant(),
                         keys = program.keys.asConstant();
  if (!count || !keys) {
    // The merging is launched whatever the call, which only decoding repays.
    if (*rows > tile.rows / tile.warps * 2 || 2 * count.value_or(0) > room ||
        getConstantBound(program.keys).value_or(INT64_MAX) <
            kMinSplits * length)
      return 1;
    return index.max(index.min(index.divide(program.keys, length),
                               index.divide(room, index.max(blocks, 1))),
                     1);
  }

  int64_t pick = 1;
  if (*keys >= kMinSplits * length)
    pick = std::clamp<int64_t>(room / std::max<int64_t>(*count, 1), 1,
                               *keys / length);
  SmallVector<int64_t> candidates{pick};
  for (int64_t other : {pick * 2, pick / 2, int64_t{1}})
    if (other >= 1 && (other - 1) * tile.keys < *keys && *count < room &&
        !llvm::is_contained(candidates, other))
      candidates.push_back(other);
  return choose(fusion, "attention_split", candidates,
                [](int64_t blocks) { return Parameters{{"blocks", blocks}}; });
}

/// Under a causal mask the last rows have the most keys, so they start first,
/// for as many batches as L2 can serve.
int64_t AttentionGrid::chooseBatchesAtOnce() const {
  double bytes = estimateCount(program.keys) *
                 (program.depth + program.columns) *
                 getElementBytes(program.attention.key->get().getType());
  std::optional<int64_t> batches = program.batches.asConstant();
  if (!batches || !program.hasEnds)
    return 1;
  auto count = static_cast<int64_t>(
      std::max(1.0, std::min<double>(kCachedBytes / bytes, *batches)));
  while (*batches % count != 0)
    --count;
  return count;
}

LinearForm AttentionGrid::reduceInWarp(ArrayRef<LinearForm> tiles,
                                       bool greatest) {
  LinearForm own = tiles.front();
  if (own.asConstant())
    return own;
  for (const LinearForm &other : tiles.drop_front())
    own = greatest ? index.max(own, other) : index.min(own, other);
  Type word = builder.getI32Type();
  Value value = getValueOrCreateCastToIndexLike(builder, loc, word,
                                                index.materialize(own));
  value = NVVM::ReduxOp::create(
      builder, loc, word, value,
      greatest ? NVVM::ReduxKind::MAX : NVVM::ReduxKind::MIN,
      arith::ConstantIntOp::create(builder, loc, -1, 32));
  return index.declare(
      getValueOrCreateCastToIndexLike(builder, loc, index.getType(), value));
}

AttentionGrid::Job AttentionGrid::getJob(const LinearForm &block,
                                         const LinearForm &lane) {
  int64_t atOnce = chooseBatchesAtOnce();
  Indices place = index.delinearize(
      block, {index.divide(program.batches, atOnce), splits, rowTiles, atOnce});
  LinearForm rowTile = program.hasEnds ? rowTiles - 1 - place[2] : place[2];
  std::optional<int64_t> last = (rowTiles - 1).asConstant();
  Job job{index.rename(place[0] * atOnce + place[3]),
          index.declare(index.materialize(rowTile), last) * tile.rows,
          index.rename(place[1]), 0, index.ceilDivide(program.keys, tile.keys)};

  // Each warp looks at all rows, so that none has to wait for another.
  if (program.hasBegins || program.hasEnds) {
    Indices begins, ends;
    for (int64_t first = 0; first < tile.rows; first += kWarp) {
      AttentionEmitter::Span span = program.getSpan(program.getRow(
          job.batch, job.firstRow + index.digit(lane + first, 1, tile.rows)));
      begins.push_back(index.divide(span.begin, tile.keys));
      ends.push_back(index.ceilDivide(span.end, tile.keys));
    }
    job.begin = reduceInWarp(begins, /*greatest=*/false);
    if (program.hasEnds)
      job.end = reduceInWarp(ends, /*greatest=*/true);
  }
  if (splits != 1) {
    LinearForm share =
        index.divide(index.max(job.end - job.begin, 0) + splits - 1, splits);
    job.begin = index.rename(job.begin + index.multiply(job.split, share));
    job.end = index.min(job.begin + share, job.end);
  }
  return job;
}

void AttentionGrid::launch(
    int64_t threads, function_ref<void(const Job &, const LinearForm &)> body) {
  if (splits != 1) {
    LinearForm count =
        index.product({program.batches, program.rows, splits}) * recordLength;
    partials = createScratch(builder, loc, index, builder.getF32Type(), count);
  }
  team.forEachTile(partials ? "attention_parts" : "attention",
                   index.product({program.batches, splits, rowTiles}), threads,
                   [&](const LinearForm &block, const LinearForm &thread) {
                     body(getJob(block, index.digit(thread, 1, kWarp)), thread);
                   });
  if (!partials)
    return;
  merge();
  memref::DeallocOp::create(builder, loc, partials);
}

void AttentionGrid::copyQueries(const Job &job, const OperandTile &queries,
                                const LinearForm &firstRow, int64_t rows,
                                const LinearForm &thread, int64_t threads) {
  FlowBuilder flow(builder, loc, index);
  Type type = queries.getElementType();
  int64_t width = std::gcd(program.depth, queries.getChunk());
  int64_t runs = queries.getLayout().length / width;
  Values zeros(width, program.convert(program.getFloat(0), type));
  flow.loop(
      thread, rows * runs, threads, /*unroll=*/16, {},
      [&](const LinearForm &run, ValueRange) {
        LinearForm row = firstRow + index.divide(run, runs);
        LinearForm first = index.digit(run, 1, runs) * width;
        Values elements =
            flow.guard(index.lessThan(first, program.depth), zeros, [&] {
              return Values(program.getQuery(
                  program.getRow(job.batch, job.firstRow + row), first, width));
            });
        Indices addresses;
        for (int64_t i : llvm::seq(width))
          addresses.push_back(queries.getAddress(0, row, first + i));
        createStores(builder, loc, index, queries.getMemory(), addresses,
                     elements);
        return Values();
      });
}

Value AttentionGrid::getShift(Value maximum) {
  Value seesNothing =
      arith::CmpFOp::create(builder, loc, arith::CmpFPredicate::OEQ, maximum,
                            program.getFloat(-INFINITY));
  return arith::SelectOp::create(builder, loc, seesNothing, program.getFloat(0),
                                 maximum);
}

Value AttentionGrid::createExp2(Value exponent) {
  return math::Exp2Op::create(builder, loc, exponent,
                              arith::FastMathFlags::afn);
}

Value AttentionGrid::getWeight(Value score, Value shift) {
  Value gap = arith::SubFOp::create(builder, loc, score, shift);
  return createExp2(arith::MulFOp::create(
      builder, loc, gap, program.getFloat(program.getSlope())));
}

/// Runs `body` for the parts of `runs` that are inside the row.
void AttentionGrid::forEachPiece(
    ArrayRef<Run> runs,
    function_ref<void(const LinearForm &, ValueRange)> body) {
  FlowBuilder flow(builder, loc, index);
  int64_t width = std::gcd(program.columns, kRun);
  for (const Run &run : runs)
    for (int64_t first = 0; first < kRun; first += width)
      if (run.column.getConstant() + first < program.columns)
        flow.branch(index.lessThan(run.column + first, program.columns), [&] {
          body(run.column + first, ArrayRef(run.sums).slice(first, width));
        });
}

void AttentionGrid::finish(const AttentionEmitter::Row &row,
                           const LinearForm &member, Value maximum, Value sum,
                           ArrayRef<Run> runs) {
  Value factor = program.finish(row, maximum, sum);
  if (program.hasRowOutputs())
    FlowBuilder(builder, loc, index).branch(index.lessThan(member, 1), [&] {
      program.storeRow(row);
    });
  forEachPiece(runs, [&](const LinearForm &column, ValueRange sums) {
    program.storeColumns(row, factor, column, sums);
  });
}

void AttentionGrid::store(const Job &job, const LinearForm &row,
                          const LinearForm &member, Value maximum, Value sum,
                          ArrayRef<Run> runs) {
  FlowBuilder flow(builder, loc, index);
  AttentionEmitter::Row place = program.getRow(job.batch, row);
  flow.branch(place.exists, [&] {
    if (!partials)
      return finish(place, member, maximum, sum, runs);
    LinearForm record =
        index.linearize({job.batch, row, job.split},
                        {program.batches, program.rows, splits}) *
        recordLength;
    auto write = [&](const LinearForm &first, ValueRange values) {
      Indices addresses;
      for (int64_t i : llvm::seq<int64_t>(values.size()))
        addresses.push_back(record + first + i);
      createStores(builder, loc, index, partials, addresses, Values(values));
    };
    flow.branch(index.lessThan(member, 1),
                [&] { write(paddedColumns, {maximum, sum}); });
    for (const Run &run : runs)
      flow.branch(index.lessThan(run.column, program.columns),
                  [&] { write(run.column, run.sums); });
  });
}

/// A thread has a run of a row's columns.
void AttentionGrid::merge() {
  FlowBuilder flow(builder, loc, index);
  int64_t runs = paddedColumns / kRun;
  team.forEachItem(
      "attention_merge", index.multiply(program.batches, program.rows) * runs,
      [&](const LinearForm &item) {
        LinearForm row = index.divide(item, runs),
                   member = index.digit(item, 1, runs);
        auto read = [&](const LinearForm &split, const LinearForm &first,
                        int64_t count) {
          Indices addresses;
          for (int64_t i : llvm::seq(count))
            addresses.push_back((index.multiply(row, splits) + split) *
                                    recordLength +
                                first + i);
          return createLoads(builder, loc, index, partials, addresses);
        };
        Value maximum =
            flow.loop(0, splits, 1, /*unroll=*/4, program.getFloat(-INFINITY),
                      [&](const LinearForm &split, ValueRange state) {
                        return Values{program.createMax(
                            state[0], read(split, paddedColumns, 1)[0])};
                      })
                .front();
        Value shift = getShift(maximum);
        Values totals = flow.loop(
            0, splits, 1, /*unroll=*/4, Values(kRun + 1, program.getFloat(0)),
            [&](const LinearForm &split, ValueRange state) {
              Values statistics = read(split, paddedColumns, 2);
              Value weight = getWeight(statistics[0], shift);
              Values parts = read(split, member * kRun, kRun);
              parts.push_back(statistics[1]);
              for (auto [part, total] : llvm::zip_equal(parts, state))
                part = math::FmaOp::create(builder, loc, part, weight, total);
              return parts;
            });
        Value sum = totals.pop_back_val();
        Indices place = index.delinearize(row, {program.batches, program.rows});
        finish(program.getRow(place[0], place[1]), member, maximum, sum,
               Run{member * kRun, {totals.begin(), totals.end()}});
      });
}
