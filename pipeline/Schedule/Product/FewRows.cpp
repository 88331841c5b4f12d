//===- FewRows.cpp - The schedule of products with few rows ---------------===//
//
// Each warp sums over its share of k (FewRowsLoop.cpp). The warps of a block
// then add their sums in shared memory. If blocks share columns, a second
// kernel adds theirs. FewRowsLayout.h has an example.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/Product/FewRows.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Product/FewRowsLoop.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

namespace {
class FewRowsSchedule {
public:
  FewRowsSchedule(const FewRowsPlan &plan, Team &team)
      : plan(plan), layout(plan.layout), emitter(plan.emitter),
        builder(emitter.builder), loc(emitter.loc), index(emitter.index),
        team(team), flow(builder, loc, index) {}

  void run();

private:
  Values addParts(Value memory, const LinearForm &first,
                  const LinearForm &stride, int64_t parts);
  void finish(const LinearForm &batch, const LinearForm &row,
              const LinearForm &column, ValueRange sums);
  void emitParts(Value partials);
  void emitMerge(Value partials);

  const FewRowsPlan &plan;
  const FewRowsLayout &layout;
  ElementEmitter &emitter;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
};
} // namespace

/// Adds up `parts` runs of neighbours.
Values FewRowsSchedule::addParts(Value memory, const LinearForm &first,
                                 const LinearForm &stride, int64_t parts) {
  Values sums(plan.outputWidth,
              arith::ConstantOp::create(builder, loc,
                                        builder.getZeroAttr(plan.sumType)));
  return flow.loop(
      0, parts, 1, /*unroll=*/16, sums,
      [&](const LinearForm &part, ValueRange current) {
        Indices addresses;
        for (int64_t lane : llvm::seq(plan.outputWidth))
          addresses.push_back(first + index.multiply(part, stride) + lane);
        Values next = createLoads(builder, loc, index, memory, addresses);
        for (auto [value, sum] : llvm::zip_equal(next, current))
          value = plan.add(sum, value);
        return next;
      });
}

/// Runs the rest of the fusion on the `sums` of neighbouring columns.
void FewRowsSchedule::finish(const LinearForm &batch, const LinearForm &row,
                             const LinearForm &column, ValueRange sums) {
  linalg::GenericOp op = plan.product.contraction.op;
  OpOperand &init = *op.getDpsInitOperand(0);
  SmallVector<Point, 0> points, elements;
  for (unsigned lane : llvm::seq<unsigned>(sums.size())) {
    points.emplace_back(plan.getPoint(batch, row, column + lane, 0)).row = lane;
    elements.push_back(
        emitter.applyMap(op.getMatchingIndexingMap(&init), points.back()));
  }
  Lanes results;
  for (auto [initial, sum] :
       llvm::zip_equal(emitter.evaluate(init, points), sums))
    llvm::append_range(
        results, Combiner::match(op)->merge(
                     builder, loc, initial,
                     convertScalarToDtype(builder, loc, sum, initial.getType(),
                                          /*isUnsignedCast=*/false),
                     /*lhsIsInitial=*/true));
  emitter.provide(op.getResult(0), results);
  emitter.store(
      llvm::to_vector(llvm::seq<int64_t>(emitter.fusion.getOutputs().size())),
      elements, emitter.getExtents(op.getResult(0)));
}

/// With no `partials`, this is the only kernel.
void FewRowsSchedule::emitParts(Value partials) {
  LinearForm tiles = index.ceilDivide(plan.columns.size, layout.getColumns());
  int64_t threads = layout.warps * GpuTarget::kWarpSize;
  team.forEachTile(
      "few_rows", index.product({plan.batches.size, layout.splits, tiles}),
      threads, [&](const LinearForm &block, const LinearForm &thread) {
        team.setResidentBlocks(getResidentWarps(plan.problem, layout) /
                               layout.warps);
        int64_t part =
            plan.getRowStart(plan.problem.getTileRows()).getConstant();
        Value shared = team.allocateShared(plan.sumType, layout.warps * part);
        FewRowsTile tile = emitFewRowsLoop(plan, block, thread, shared);
        gpu::BarrierOp::create(builder, loc);

        int64_t runs = layout.getColumns() / plan.outputWidth;
        auto finishRun = [&](const LinearForm &item, ValueRange) {
          Indices place = index.delinearize(item, {plan.rows.size, runs});
          LinearForm offset = place[1] * plan.outputWidth;
          LinearForm column = tile.firstColumn + offset;
          flow.branch(index.lessThan(column, plan.columns.size), [&] {
            Values sums = addParts(shared, plan.getRowStart(place[0]) + offset,
                                   part, layout.warps);
            if (!partials)
              return finish(tile.batch, place[0], column, sums);
            Indices addresses;
            for (int64_t lane : llvm::seq(plan.outputWidth))
              addresses.push_back(index.linearize(
                  {tile.split, tile.batch, place[0], column + lane},
                  {layout.splits, plan.batches.size, plan.rows.size,
                   plan.columns.size}));
            createStores(builder, loc, index, partials, addresses, sums);
          });
          return Values();
        };
        flow.loop(thread, plan.rows.size * runs, threads, /*unroll=*/1, {},
                  finishRun);
      });
}

void FewRowsSchedule::emitMerge(Value partials) {
  Indices runs{plan.batches.size, plan.rows.size,
               index.divide(plan.columns.size, plan.outputWidth)};
  LinearForm count = index.product(runs);
  team.forEachItem("few_rows_merge", count, [&](const LinearForm &item) {
    Indices place = index.delinearize(item, runs);
    finish(place[0], place[1], place[2] * plan.outputWidth,
           addParts(partials, item * plan.outputWidth, count * plan.outputWidth,
                    layout.splits));
  });
}

void FewRowsSchedule::run() {
  if (layout.splits == 1)
    return emitParts(nullptr);

  LinearForm count = index.product(
      {layout.splits, plan.batches.size, plan.rows.size, plan.columns.size});
  Value partials = createScratch(builder, loc, index, plan.sumType, count);
  emitParts(partials);
  emitMerge(partials);
  memref::DeallocOp::create(builder, loc, partials);
}

LogicalResult raddle::scheduleFewRows(ElementEmitter &emitter, Team &team,
                                      const FewRowProduct &product) {
  std::optional<FewRowsPlan> plan = FewRowsPlan::choose(emitter, product);
  if (plan)
    FewRowsSchedule(*plan, team).run();
  return success(plan.has_value());
}
