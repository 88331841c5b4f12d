//===- WarpAttention.cpp - Attention by the products of single warps ------===//
//
// After Dao, "FlashAttention-2" (2023). Each warp has its own rows, so warps
// share only the tiles in shared memory. A tile of values arrives during the
// first product, and the next tile of keys during the second:
//
//   wait for the keys; barrier; start to copy the values
//   scores = queries x keys
//   wait for the values; barrier; start to copy the next keys
//   weights = softmax(scores);  o += weights x values
//
// A product of f16, bf16 or TF32 uses `mma.sync`. Any other uses FMA, with the
// same layout of its sums.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Attention/AttentionKernel.h"
#include "pipeline/Schedule/Attention/OnlineSoftmax.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Tiles/Mma.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
static constexpr int64_t kQuad = OnlineSoftmax::kQuad,
                         kSquare = OnlineSoftmax::kSquare;
static constexpr int64_t kRun = AttentionEmitter::kRun;
static constexpr int64_t kStep = OnlineSoftmax::kStep;
/// The registers that a thread may spend on scores, sums and queries.
static constexpr int64_t kRegisters = 192;
static constexpr int64_t kMostKeys = 64;

namespace {

class WarpAttention final : public AttentionKernel {
public:
  explicit WarpAttention(AttentionEmitter &program)
      : AttentionKernel(program), builder(emitter.builder), loc(emitter.loc),
        index(emitter.index), flow(builder, loc, index) {}

  SmallVector<AttentionTile> getTiles() const override;
  void emit(Team &team, const AttentionTile &tile) override;

private:
  int64_t getRegisters(const AttentionTile &candidate) const;
  int64_t getRegisterLimit() const;
  LinearForm conceal(const LinearForm &counter);
  Values loadQueries(OnlineSoftmax &softmax, int64_t k);
  void addProduct(const OperandTile &rhs, int64_t k, ArrayRef<Value> lhs,
                  MutableArrayRef<Value> sums);
  Values loadFloats(const OperandTile &operand, ArrayRef<LinearForm> addresses);
  Values scoreByFma(OnlineSoftmax &softmax);
  Values weighByFma(OnlineSoftmax &softmax, MutableArrayRef<Value> weights,
                    ValueRange sums);
  void weighInTf32(OnlineSoftmax &softmax, MutableArrayRef<Value> weights,
                   MutableArrayRef<Value> sums);
  void emitBlock(AttentionGrid &grid, const AttentionGrid::Job &job,
                 const LinearForm &thread);

  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  FlowBuilder flow;
  AttentionTile tile{};
  LinearForm lane;
};

} // namespace

int64_t WarpAttention::getRegisters(const AttentionTile &candidate) const {
  bool needsMore =
      program.isAdjustedHeavily() ||
      (program.weighsOnTensorCores() && values.getElementType().isF32());
  int64_t scores = candidate.keys * (needsMore ? 2 : 1);
  return candidate.rows / candidate.warps * (scores + columns) / kWarp;
}

int64_t WarpAttention::getRegisterLimit() const {
  bool isLean = !index.getType().isIndex() && keys.isAsynchronous() &&
                values.isAsynchronous() && program.scoresOnTensorCores() &&
                program.weighsOnTensorCores();
  // The last tile of keys needs predicates for its copies.
  bool isRagged = program.keys.asConstant().value_or(1) % kMostKeys != 0;
  return isLean ? kRegisters - (isRagged ? 16 : 0) : kRegisters * 2 / 3;
}

/// A warp with two strips reads each key from shared memory half as often. With
/// few rows memory is the limit, and many small blocks keep it busy.
SmallVector<AttentionTile> WarpAttention::getTiles() const {
  bool isUnrolled = !program.scoresOnTensorCores() ||
                    !program.weighsOnTensorCores() || !keys.isAsynchronous() ||
                    !values.isAsynchronous();
  SmallVector<AttentionTile> tiles;
  for (auto [rows, warps] : {std::pair{128, 4}, {64, 4}, {32, 2}, {16, 1}}) {
    size_t end = tiles.size() + 2;
    int64_t most = isUnrolled ? kMostKeys / 2 : kMostKeys,
            least = rows == 128 ? 2 * kStep : kStep;
    for (int64_t count = most; count >= least && tiles.size() < end;
         count /= 2) {
      AttentionTile candidate{rows, count, warps, 1};
      if (getSharedBytes(candidate) <=
              GpuTarget::of(emitter.fusion).sharedBytesPerBlock &&
          (getRegisters(candidate) <= getRegisterLimit() || count == kStep))
        tiles.push_back(candidate);
    }
  }
  return tiles;
}

/// Keeps LLVM from carrying 64-bit pointers through the loop in place of its
/// counter, as it would where there is no mask. There are no registers for
/// them.
LinearForm WarpAttention::conceal(const LinearForm &counter) {
  if (index.getType().isIndex())
    return counter;
  return index.declare(LLVM::InlineAsmOp::create(
                           builder, loc, index.getType(),
                           index.materialize(counter), "mov.b32 $0, $1;",
                           "=r,r",
                           /*has_side_effects=*/false, /*is_align_stack=*/false,
                           LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
                           /*operand_attrs=*/nullptr)
                           .getRes());
}

Values WarpAttention::loadQueries(OnlineSoftmax &softmax, int64_t k) {
  Mma mma(emitter, queries.getElementType());
  Values registers;
  for (int64_t strip : llvm::seq(softmax.strips))
    llvm::append_range(registers,
                       mma.loadSquare(queries, /*isLhs=*/true, 0,
                                      softmax.firstRow + strip * Mma::kRows, k,
                                      lane));
  return registers;
}

/// Adds one step of a product, for which `lhs` has four registers of each
/// strip.
void WarpAttention::addProduct(const OperandTile &rhs, int64_t k,
                               ArrayRef<Value> lhs,
                               MutableArrayRef<Value> sums) {
  Mma mma(emitter, rhs.getElementType());
  size_t strips = lhs.size() / 4, squares = sums.size() / strips / kSquare;
  for (size_t square = 0; square < squares; square += 2) {
    Values registers = mma.loadSquare(rhs, /*isLhs=*/false, 0,
                                      square * Mma::kColumns, k, lane);
    for (size_t strip : llvm::seq(strips))
      for (size_t half : {0, 1})
        mma.accumulate(
            lhs.slice(4 * strip, 4), ArrayRef(registers).slice(2 * half, 2),
            sums.slice((strip * squares + square + half) * kSquare, kSquare));
  }
}

Values WarpAttention::loadFloats(const OperandTile &operand,
                                 ArrayRef<LinearForm> addresses) {
  Values elements =
      createLoads(builder, loc, index, operand.getMemory(), addresses);
  for (Value &element : elements)
    element = program.convert(element, builder.getF32Type());
  return elements;
}

Values WarpAttention::scoreByFma(OnlineSoftmax &softmax) {
  int64_t rows = 2 * softmax.strips, count = tile.keys / kQuad;
  return flow.loop(
      0, depth / kStep, 1, /*unroll=*/0, softmax.getZeros(tile.keys),
      [&](const LinearForm &step, ValueRange current) {
        Values sums(current);
        for (int64_t first = 0; first < kStep; first += kRun) {
          Indices left, right;
          for (int64_t k : llvm::seq(first, first + kRun)) {
            for (int64_t row : llvm::seq(rows))
              left.push_back(
                  queries.getAddress(0, softmax.getRow(row), step * kStep + k));
            for (int64_t i : llvm::seq(count))
              right.push_back(
                  keys.getAddress(0, softmax.getColumn(i), step * kStep + k));
          }
          Values lhs = loadFloats(queries, left), rhs = loadFloats(keys, right);
          for (int64_t k : llvm::seq(kRun)) {
            for (int64_t row : llvm::seq(rows)) {
              for (int64_t i : llvm::seq(count)) {
                Value &sum = softmax.get(sums, row, i);
                sum = math::FmaOp::create(builder, loc, lhs[k * rows + row],
                                          rhs[k * count + i], sum);
              }
            }
          }
        }
        return sums;
      });
}

/// The lanes of a row take turns to show their weights. The sums are in runs.
Values WarpAttention::weighByFma(OnlineSoftmax &softmax,
                                 MutableArrayRef<Value> weights,
                                 ValueRange sums) {
  return flow.loop(
      0, kQuad, 1, /*unroll=*/0, sums,
      [&](const LinearForm &turn, ValueRange current) {
        Values next(current);
        Value source = builder.createOrFold<arith::IndexCastOp>(
            loc, builder.getI32Type(),
            index.toIndex(index.divide(lane, kQuad) * kQuad + turn));
        Value width = arith::ConstantIntOp::create(builder, loc, kWarp, 32);
        for (int64_t i : llvm::seq(tile.keys / kQuad)) {
          LinearForm key =
              turn * 2 + (i / 2 * OnlineSoftmax::kSquareColumns + i % 2);
          Indices addresses;
          for (int64_t j : llvm::seq(columns / kQuad))
            addresses.push_back(values.getAddress(
                0, softmax.getRunColumn(j / kRun) + j % kRun, key));
          Values elements = loadFloats(values, addresses);
          for (int64_t row : llvm::seq(2 * softmax.strips)) {
            Value weight = gpu::ShuffleOp::create(
                               builder, loc, softmax.get(weights, row, i),
                               source, width, gpu::ShuffleMode::IDX)
                               .getShuffleResult();
            for (auto [j, element] : llvm::enumerate(elements)) {
              Value &sum = softmax.get(next, row, j);
              sum = math::FmaOp::create(builder, loc, weight, element, sum);
            }
          }
        }
        return next;
      });
}

/// A product of TF32 wants keys l % 4 and l % 4 + 4 from lane l. It gets the
/// lane's own two instead, of the weights and of the values alike.
void WarpAttention::weighInTf32(OnlineSoftmax &softmax,
                                MutableArrayRef<Value> weights,
                                MutableArrayRef<Value> sums) {
  Mma mma(emitter, builder.getF32Type());
  auto round = [&](ArrayRef<Value> floats) {
    return llvm::map_to_vector(floats, [&](Value value) -> Value {
      return NVVM::ConvertFloatToTF32Op::create(
          builder, loc, builder.getI32Type(), value, NVVM::FPRoundingMode::RNA);
    });
  };
  int64_t squares = columns / Mma::kColumns;
  for (int64_t i = 0; i < tile.keys / kQuad; i += 2) {
    SmallVector<Values> lhs;
    for (int64_t row = 0; row < 2 * softmax.strips; row += 2)
      lhs.push_back(
          round({softmax.get(weights, row, i), softmax.get(weights, row + 1, i),
                 softmax.get(weights, row, i + 1),
                 softmax.get(weights, row + 1, i + 1)}));
    for (int64_t square : llvm::seq(squares)) {
      LinearForm column = index.divide(lane, kQuad) + square * Mma::kColumns;
      Values rhs = round(loadFloats(
          values, {values.getAddress(0, column, softmax.getColumn(i)),
                   values.getAddress(0, column, softmax.getColumn(i + 1))}));
      for (auto [strip, own] : llvm::enumerate(lhs))
        mma.accumulate(
            own, rhs,
            sums.slice((strip * squares + square) * kSquare, kSquare));
    }
  }
}

void WarpAttention::emitBlock(AttentionGrid &grid,
                              const AttentionGrid::Job &job,
                              const LinearForm &thread) {
  int64_t threads = tile.warps * kWarp;
  lane = index.digit(thread, 1, kWarp);
  LinearForm keyBatch = program.getKeyBatch(job.batch),
             valueBatch = program.getValueBatch(job.batch);
  auto copyKeys = [&](const LinearForm &step) {
    flow.branch(index.lessThan(step, job.end), [&] {
      keys.copy({keyBatch, step * tile.keys, 0}, 0, thread, threads);
    });
    NVVM::CpAsyncCommitGroupOp::create(builder, loc);
  };
  auto waitForCopies = [&] {
    NVVM::CpAsyncWaitGroupOp::create(builder, loc, 0);
    gpu::BarrierOp::create(builder, loc);
  };

  copyKeys(job.begin);
  grid.copyQueries(job, queries, 0, tile.rows, thread, threads);
  OnlineSoftmax softmax(grid, job, index.divide(thread, kWarp), lane);
  SmallVector<Values> heldQueries;
  int64_t stride = Mma(emitter, keys.getElementType()).getDepth();
  if (program.scoresOnTensorCores() &&
      getRegisters(tile) + softmax.strips * depth / stride * 4 <=
          getRegisterLimit()) {
    gpu::BarrierOp::create(builder, loc);
    for (int64_t k = 0; k < depth; k += stride)
      heldQueries.push_back(loadQueries(softmax, k));
  }

  Values state = softmax.getInitialState();
  size_t split = state.size();
  llvm::append_range(state, softmax.getZeros(columns));
  state = flow.loop(
      job.begin, job.end, 1, /*unroll=*/0, state,
      [&](const LinearForm &counter, ValueRange current) {
        LinearForm step = program.hasEnds ? counter : conceal(counter);
        Values statistics(current.take_front(split)),
            sums(current.drop_front(split));
        waitForCopies();
        values.copy({valueBatch, 0, step * tile.keys}, 0, thread, threads);
        NVVM::CpAsyncCommitGroupOp::create(builder, loc);
        softmax.fetch(step);
        Values scores = softmax.getZeros(tile.keys);
        if (!program.scoresOnTensorCores())
          scores = scoreByFma(softmax);
        else
          for (int64_t k = 0; k < depth; k += stride)
            addProduct(keys, k,
                       heldQueries.empty() ? loadQueries(softmax, k)
                                           : heldQueries[k / stride],
                       scores);

        waitForCopies();
        copyKeys(step + 1);
        softmax.correct(sums, softmax.update(step, scores, statistics));
        if (!program.weighsOnTensorCores())
          sums = weighByFma(softmax, scores, sums);
        else if (values.getElementType().isF32())
          weighInTf32(softmax, scores, sums);
        else
          for (int64_t k = 0; k < tile.keys; k += kStep)
            addProduct(values, k,
                       softmax.pack(scores, k, values.getElementType()), sums);
        llvm::append_range(statistics, sums);
        return statistics;
      });

  MutableArrayRef<Value> sums = MutableArrayRef(state).drop_front(split);
  if (program.weighsOnTensorCores())
    softmax.formRuns(sums);
  softmax.store(ArrayRef(state).take_front(split), sums);
}

void WarpAttention::emit(Team &team, const AttentionTile &chosen) {
  tile = chosen;
  setShapes(tile);
  // An A100's shared memory, and eight warps that use all their registers.
  int64_t resident = std::clamp<int64_t>((160 << 10) / getSharedBytes(tile), 1,
                                         8 / tile.warps);
  AttentionGrid grid(program, team, tile, resident);
  grid.launch(tile.warps * kWarp,
              [&](const AttentionGrid::Job &job, const LinearForm &thread) {
                for (OperandTile *operand : {&queries, &keys, &values}) {
                  Type type = operand->getElementType();
                  operand->setMemory(team.allocateShared(
                      type, operand->getBytes() / getElementBytes(type)));
                }
                emitBlock(grid, job, thread);
              });
}

std::unique_ptr<AttentionKernel>
raddle::createWarpAttention(AttentionEmitter &program) {
  return std::make_unique<WarpAttention>(program);
}
