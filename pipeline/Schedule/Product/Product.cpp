//===- Product.cpp - A contraction, cut into tasks ------------------------===//

#include "pipeline/Schedule/Product/Product.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Schedules.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

/// Tasks go down this many rows of the result before they go right, so that
/// those which run together share their operands in L2.
static constexpr int64_t kPanelRows = 2048;

Product::Product(ElementEmitter &emitter, Team &team,
                 const Contraction &contraction)
    : emitter(emitter), team(team), contraction(contraction),
      coreType(contraction.getTensorCoreType()),
      sumType(!coreType              ? contraction.lhsFactor.getType()
              : coreType.isInteger() ? Type(emitter.builder.getI32Type())
                                     : emitter.builder.getF32Type()),
      lhs(makeTile(/*isLhs=*/true)), rhs(makeTile(/*isLhs=*/false)),
      result{linalg::GenericOp(contraction.op).getDpsInitOperand(0),
             llvm::to_vector<4>(contraction.batch),
             llvm::to_vector<4>(contraction.m),
             llvm::to_vector<4>(contraction.n)},
      batches(result.getSize(emitter, contraction.batch)),
      m(result.getSize(emitter, contraction.m)),
      n(result.getSize(emitter, contraction.n)),
      k(result.getSize(emitter, contraction.k)) {}

OperandTile Product::makeTile(bool isLhs) {
  Matrix matrix{isLhs ? contraction.lhs : contraction.rhs,
                llvm::to_vector<4>(contraction.batch),
                llvm::to_vector<4>(isLhs ? contraction.m : contraction.n),
                llvm::to_vector<4>(contraction.k)};
  if (!coreType)
    return {emitter, matrix};
  Value factor = isLhs ? contraction.lhsFactor : contraction.rhsFactor;
  OperandTile::Converter convert;
  if (!Contraction::isElement(factor, coreType))
    convert = [this, factor](Value element) {
      return Contraction::castElement(emitter.builder, element, factor,
                                      coreType);
    };
  return {emitter, matrix, /*needsAlongK=*/coreType.isInteger(), coreType,
          convert};
}

//===----------------------------------------------------------------------===//
// Tasks
//===----------------------------------------------------------------------===//

LinearForm Product::countRows() {
  return emitter.index.ceilDivide(m, tile.m * tile.cluster);
}

LinearForm Product::countTasks() {
  IndexAlgebra &index = emitter.index;
  return index.product(
      {batches, countRows(), index.ceilDivide(n, tile.n), tile.splits});
}

Product::Task Product::getTask(const LinearForm &number, const LinearForm &rank,
                               bool isClamped) {
  IndexAlgebra &index = emitter.index;
  LinearForm rows = countRows(), columns = index.ceilDivide(n, tile.n);
  int64_t height = kPanelRows / std::max<int64_t>(tile.m * tile.cluster, 128);
  Indices inBatch = index.delinearize(
      number, {batches, tile.splits, index.multiply(rows, columns)});
  Indices inPanel = index.delinearize(
      inBatch[2], {index.ceilDivide(rows, height), columns * height});
  LinearForm top = inPanel[0] * height;
  bool isRagged = !index.isKnownMultiple(rows, height);
  Indices place = index.delinearize(
      inPanel[1], {columns, isRagged ? index.min(rows - top, height) : height});

  LinearForm row = index.rename((top + place[1]) * tile.cluster + rank);
  LinearForm lastRow = index.ceilDivide(m, tile.m) - 1;
  if (isClamped && lastRow + 1 != rows * tile.cluster)
    row = index.min(row, lastRow);
  Task task{inBatch[0],
            row * tile.m,
            index.rename(place[0]) * tile.n,
            index.rename(inBatch[1]),
            0,
            index.ceilDivide(k, tile.k)};
  if (tile.splits > 1) {
    LinearForm all = task.steps;
    task.steps = index.ceilDivide(all, tile.splits);
    task.firstStep = index.rename(index.multiply(task.split, task.steps));
    if (task.steps * tile.splits != all)
      task.steps = index.max(index.min(all - task.firstStep, task.steps), 0);
  }
  return task;
}

std::array<OperandTile::Origin, 2>
Product::getOrigins(const Task &task, const LinearForm &step) const {
  LinearForm depth = (task.firstStep + step) * tile.k;
  return {{{task.batch, task.row, depth}, {task.batch, task.column, depth}}};
}

Value Product::hasRow(const Task &task, const LinearForm &row) {
  bool isRagged = m.asConstant().value_or(1) % (tile.m * tile.cluster) != 0;
  return isRagged ? emitter.index.lessThan(task.row + row, m) : Value();
}

Value Product::hasColumn(const Task &task, const LinearForm &column) {
  bool isRagged = n.asConstant().value_or(1) % tile.n != 0;
  return isRagged ? emitter.index.lessThan(task.column + column, n) : Value();
}

//===----------------------------------------------------------------------===//
// Finishing
//===----------------------------------------------------------------------===//

SmallVector<Point, 0> Product::provide(Matrix::Position first,
                                       ValueRange sums) {
  linalg::GenericOp op = contraction.op;
  SmallVector<Point, 0> loops(sums.size()), elements;
  for (auto [lane, point] : llvm::enumerate(loops)) {
    point = result.getPoint(emitter, first);
    point.row = lane;
    elements.push_back(
        emitter.applyMap(op.getMatchingIndexingMap(result.operand), point));
    first.k += 1;
  }
  Lanes results;
  for (auto [initial, sum] :
       llvm::zip_equal(emitter.evaluate(*result.operand, loops), sums)) {
    Value narrowed =
        convertScalarToDtype(emitter.builder, emitter.loc, sum,
                             initial.getType(), /*isUnsignedCast=*/false);
    // The sums began at zero as well.
    if (matchPattern(initial, m_AnyZeroFloat()))
      results.push_back(narrowed);
    else
      llvm::append_range(results, Combiner::match(op)->merge(
                                      emitter.builder, emitter.loc, initial,
                                      narrowed, /*lhsIsInitial=*/true));
  }
  emitter.provide(op.getResult(0), results);
  return elements;
}

void Product::finishWhole(const Matrix::Position &first, ValueRange sums) {
  auto outputs =
      llvm::to_vector(llvm::seq<int64_t>(emitter.fusion.getOutputs().size()));
  emitter.store(outputs, provide(first, sums),
                emitter.getExtents(contraction.op->getResult(0)));
}

/// Returns where a split keeps the sums of some adjacent elements.
Indices Product::getPartials(const LinearForm &split,
                             const Matrix::Position &first, int64_t count) {
  Indices addresses(
      count, emitter.index.linearize({split, first.batch, first.side, first.k},
                                     {tile.splits, batches, m, n}));
  for (auto [lane, address] : llvm::enumerate(addresses))
    address += lane;
  return addresses;
}

void Product::finish(const Task &task, const LinearForm &row,
                     const LinearForm &column, ValueRange sums) {
  Matrix::Position first{task.batch, task.row + row, task.column + column};
  if (!partials)
    return finishWhole(first, sums);
  createStores(emitter.builder, emitter.loc, emitter.index, partials,
               getPartials(task.split, first, sums.size()), Values(sums));
}

/// Adds the splits in their order, so that every run gives the same bits.
void Product::mergeSplits() {
  OpBuilder &builder = emitter.builder;
  IndexAlgebra &index = emitter.index;
  // A thread for each element has most loads in flight, where those are few.
  LinearForm count = index.product({batches, m, n});
  int64_t width =
      tile.splits > 8
          ? 1
          : index.requireWidth(
                n, GpuTarget::kVectorBytes /
                       std::max<int64_t>(4, getElementBytes(sumType)));
  team.forEachItem(
      "product_merge", index.divide(count, width), [&](const LinearForm &item) {
        Indices at = index.delinearize(item * width, {batches, m, n});
        Matrix::Position first{at[0], at[1], at[2]};
        Values sums;
        for (int64_t split : llvm::seq(tile.splits)) {
          Values more = createLoads(builder, emitter.loc, index, partials,
                                    getPartials(split, first, width));
          for (auto [next, sum] : llvm::zip(more, sums))
            next = sumType.isInteger()
                       ? Value(arith::AddIOp::create(builder, emitter.loc, sum,
                                                     next))
                       : arith::AddFOp::create(builder, emitter.loc, sum, next);
          sums = more;
        }
        finishWhole(first, sums);
      });
}

void Product::emit(const ProductTile &chosen, function_ref<void()> emitKernel) {
  tile = chosen;
  lhs.setShape(tile.m, tile.k);
  rhs.setShape(tile.n, tile.k);
  if (tile.splits == 1)
    return emitKernel();

  partials = createScratch(emitter.builder, emitter.loc, emitter.index, sumType,
                           emitter.index.product({batches, m, n, tile.splits}));
  emitKernel();
  mergeSplits();
  memref::DeallocOp::create(emitter.builder, emitter.loc, partials);
}

void raddle::scheduleContraction(ElementEmitter &emitter, Team &team,
                                 const Contraction &contraction) {
  Product product(emitter, team, contraction);
  std::unique_ptr<ProductKernel> block = createBlockKernel(product);
  std::unique_ptr<ProductKernel> warpgroup = createWarpgroupKernel(product);
  SmallVector<ProductTile> tiles = block->getTiles();
  if (warpgroup)
    llvm::append_range(tiles, warpgroup->getTiles());
  ProductTile tile = chooseTile(product, tiles);
  product.emit(tile, [&] { (tile.turns ? warpgroup : block)->emit(); });
}
