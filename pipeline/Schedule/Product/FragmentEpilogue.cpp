//===- FragmentEpilogue.cpp - Finishes sums where wgmma left them ---------===//

#include "pipeline/Schedule/Product/FragmentEpilogue.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Tiles/Wgmma.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

/// A thread has a pair in each 8 x 8 square of a strip.
static constexpr int64_t kSquare = 8;

FragmentEpilogue::FragmentEpilogue(Product &product)
    : product(product), emitter(product.emitter) {
  if (product.tile.splits > 1 || !emitter.index.requireMultiple(product.n, 2))
    return;
  linalg::GenericOp op = product.contraction.op;
  for (auto [output, yielded] : llvm::enumerate(emitter.fusion.getYielded())) {
    std::optional<TensorMap> map;
    if (getElementBytes(yielded.getType()) == kTile.elementBytes)
      map = TensorMap::find(
          emitter, product.result, /*alongK=*/true,
          [this, op, output](const Point &point) mutable {
            return emitter.locateOutput(
                output,
                emitter.applyMap(op.getIndexingMapsArray().back(), point),
                emitter.getExtents(op.getResult(0)));
          });
    if (!map || !map->fits(kTile)) {
      maps.clear();
      return;
    }
    maps.push_back(std::move(*map));
  }
}

void FragmentEpilogue::declare(Warpgroups &threads, int64_t consumers) {
  block = &threads;
  if (!maps.empty())
    memory = block->allocateTiles(emitter.builder.getI16Type(),
                                  consumers * kBytesPerWarpgroup);
  for (TensorMap &map : maps)
    map.declareStores(kTile);
}

/// The pairs of the upper 8 rows come first.
Values FragmentEpilogue::visitPairs(const Strip &strip, ValueRange otherwise,
                                    Visitor visit) {
  IndexAlgebra &index = emitter.index;
  FlowBuilder flow(emitter.builder, emitter.loc, index);
  int64_t squares = std::ssize(strip.sums) / 4;
  Values results, noRow;
  for ([[maybe_unused]] int64_t square : llvm::seq(squares))
    llvm::append_range(noRow, otherwise);
  for (int64_t half : llvm::seq(2)) {
    LinearForm row =
        strip.top + half * kSquare + index.digit(block->lane, 4, kSquare);
    LinearForm left = index.digit(block->lane, 1, 4) * 2 + strip.left;
    results.append(flow.guard(product.hasRow(strip.task, row), noRow, [&] {
      Values inRow;
      for (int64_t square : llvm::seq(squares)) {
        LinearForm column = left + square * kSquare;
        inRow.append(
            flow.guard(product.hasColumn(strip.task, column), otherwise, [&] {
              return visit(row, column,
                           strip.sums.slice(4 * square + 2 * half, 2));
            }));
      }
      return inRow;
    }));
  }
  return results;
}

void FragmentEpilogue::storeDirectly(const Strip &strip) {
  FlowBuilder flow(emitter.builder, emitter.loc, emitter.index);
  bool isEven = emitter.index.requireMultiple(product.n, 2);
  visitPairs(
      strip, {},
      [&](const LinearForm &row, const LinearForm &column, ValueRange sums) {
        product.finish(strip.task, row, column,
                       sums.take_front(isEven ? 2 : 1));
        if (!isEven)
          flow.branch(product.hasColumn(strip.task, column + 1), [&] {
            product.finish(strip.task, row, column + 1, sums.back());
          });
        return Values();
      });
}

void FragmentEpilogue::storeInBulk(const Strip &strip) {
  OpBuilder &builder = emitter.builder;
  const Product::Task &task = strip.task;
  // The copy leaves out what is not in the result.
  Values unused(maps.size(), ub::PoisonOp::create(builder, emitter.loc,
                                                  builder.getI32Type()));
  Values words = visitPairs(
      strip, unused,
      [&](const LinearForm &row, const LinearForm &column, ValueRange sums) {
        SmallVector<Point, 0> points = product.provide(
            {task.batch, task.row + row, task.column + column}, sums);
        Values packed;
        for (int64_t output : llvm::seq(std::ssize(maps))) {
          Lanes pair = emitter.evaluateOutput(
              output, points,
              emitter.getExtents(product.contraction.op->getResult(0)));
          Value vector = vector::FromElementsOp::create(
              builder, emitter.loc, VectorType::get(2, pair.front().getType()),
              pair);
          packed.push_back(LLVM::BitcastOp::create(
              builder, emitter.loc, builder.getI32Type(), vector));
        }
        return packed;
      });
  for (auto [output, map] : llvm::enumerate(maps)) {
    Values own;
    for (size_t i = output; i < words.size(); i += maps.size())
      own.push_back(words[i]);
    copyOut(strip, map, own);
  }
}

void FragmentEpilogue::waitForReads(int64_t pending) {
  NVVM::CpAsyncBulkWaitGroupOp::create(emitter.builder, emitter.loc, pending,
                                       /*read=*/emitter.builder.getUnitAttr());
}

void FragmentEpilogue::copyOut(const Strip &strip, TensorMap &map,
                               ArrayRef<Value> words) {
  OpBuilder &builder = emitter.builder;
  Location loc = emitter.loc;
  IndexAlgebra &index = emitter.index;
  auto synchronize = [&] {
    NVVM::SyncWarpOp::create(builder, loc, getInt32(emitter, -1));
  };
  LinearForm own =
      (block->group * Warpgroups::kWarps + block->warp) * kTilesPerWarp +
      copies % kTilesPerWarp;

  // A task's first copy waits for all of the task before.
  if (copies == 0 || copies >= kTilesPerWarp) {
    waitForReads(copies == 0 ? 0 : kTilesPerWarp - 1);
    synchronize();
  }
  ++copies;
  size_t squares = words.size() / 2;
  for (size_t square = 0; square < squares; square += 2) {
    LinearForm address = kTile.getAddress(
        index, own, index.digit(block->lane, 1, 2 * kSquare),
        (index.digit(block->lane, 2 * kSquare, 2) + square) * kSquare);
    NVVM::StMatrixOp::create(
        builder, loc, getSharedPointer(emitter, memory, address),
        {words[square], words[squares + square], words[square + 1],
         words[squares + square + 1]},
        NVVM::MMALayout::row,
        builder.getAttr<NVVM::LdStMatrixShapeAttr>(kSquare, kSquare),
        NVVM::LdStMatrixEltType::B16);
  }
  block->fenceSharedWrites();
  synchronize();

  const Product::Task &task = strip.task;
  block->inOneLane([&] {
    Value hasRow = product.hasRow(task, strip.top);
    FlowBuilder(builder, loc, index)
        .branch(index.both(hasRow, product.hasColumn(task, strip.left)), [&] {
          map.store(
              {task.batch, task.row + strip.top, task.column + strip.left},
              memory, own);
        });
    NVVM::CpAsyncBulkCommitGroupOp::create(builder, loc);
  });
}

void FragmentEpilogue::finish(const Product::Task &task, const LinearForm &top,
                              ArrayRef<Value> sums) {
  for (LinearForm row = top + block->warp * kTile.lines; !sums.empty();
       row += Wgmma::kRows) {
    for (int64_t left = 0; left < product.tile.n; left += kTile.length) {
      Strip strip{task, row, left, sums.take_front(kTile.length / 2)};
      maps.empty() ? storeDirectly(strip) : storeInBulk(strip);
      sums = sums.drop_front(strip.sums.size());
    }
  }
}

void FragmentEpilogue::drain() {
  if (!maps.empty())
    waitForReads(0);
}
