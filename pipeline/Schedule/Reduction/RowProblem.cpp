//===- RowProblem.cpp - A fusion's reductions as rows ---------------------===//

#include "pipeline/Schedule/Reduction/RowProblem.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Scan.h"

using namespace mlir;
using namespace raddle;

RowSpace::RowSpace(ElementEmitter &emitter, linalg::GenericOp op)
    : emitter(emitter), loops(emitter.getLoopExtents(op)) {
  op.getReductionDims(positionLoops);
  for (AffineExpr expr : getRowMap(op).getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      rowLoops.push_back(dim.getPosition());
  for (unsigned loop : rowLoops)
    rowExtents.push_back(loops[loop]);
  for (unsigned loop : positionLoops)
    positionExtents.push_back(loops[loop]);
  rows = emitter.index.product(rowExtents);
  length = emitter.index.product(positionExtents);
}

Point RowSpace::getPoint(const LinearForm &row,
                         const LinearForm &position) const {
  IndexAlgebra &index = emitter.index;
  Point point{Indices(loops.size())};
  for (auto [loop, i] :
       llvm::zip_equal(rowLoops, index.delinearize(row, rowExtents)))
    point.indices[loop] = i;
  for (auto [loop, i] : llvm::zip_equal(
           positionLoops, index.delinearize(position, positionExtents)))
    point.indices[loop] = i;
  return point;
}

LinearForm RowSpace::getHead(const LinearForm &row, int64_t width) const {
  IndexAlgebra &index = emitter.index;
  // An input with the shape of the loops may be a window of something wider.
  Point first = getPoint(row, 0);
  LinearForm start = index.linearize(first.indices, loops);
  for (BlockArgument input : emitter.fusion.getBody()->getArguments()) {
    if (emitter.getExtents(input) == loops) {
      start = emitter.getAddress(input, first);
      break;
    }
  }
  if (index.isKnownMultiple(start, width))
    return 0;
  return index.ceilDivide(start, width) * width - start;
}

/// Rehearses the reads of `reductions` at some points.
static Traffic
readInputs(const RowSpace &space, ArrayRef<linalg::GenericOp> reductions,
           function_ref<SmallVector<Point, 0>(RowSpace &)> getPoints) {
  return space.emitter.rehearse([&](ElementEmitter &trial) {
    RowSpace trialSpace(trial, reductions.front());
    SmallVector<Point, 0> points = getPoints(trialSpace);
    for (linalg::GenericOp op : reductions) {
      llvm::SmallDenseMap<OpOperand *, Lanes> known;
      for (OpOperand &init : op.getDpsInitsMutable())
        known[&init].assign(
            points.size(),
            ub::PoisonOp::create(trial.builder, trial.loc,
                                 getElementTypeOrSelf(init.get())));
      trial.evaluatePayload(op, points, known);
    }
  });
}

/// Returns how two neighbours along the last of `loops` read the inputs.
static Traffic probe(const RowSpace &space,
                     ArrayRef<linalg::GenericOp> reductions,
                     ArrayRef<unsigned> loops) {
  for (unsigned loop : llvm::reverse(loops))
    if (space.loops[loop] != 1)
      return readInputs(space, reductions, [&](RowSpace &trial) {
        return trial.emitter.getNeighbours(trial.loops, loop);
      });
  return {};
}

/// Decides how a row is cut into vectors. Peeling takes no assumption, so it
/// comes first unless the host is checking some anyway.
static void chooseVectors(RowProblem &problem, const RowSpace &space,
                          ArrayRef<linalg::GenericOp> reductions,
                          bool mayPeel) {
  IndexAlgebra &index = space.emitter.index;
  int64_t &width = problem.width = problem.fullWidth;
  auto isMostlyVectors = [&](bool peels) {
    Traffic traffic = readInputs(space, reductions, [&](RowSpace &trial) {
      LinearForm row = trial.rows == 1 ? 0 : trial.emitter.getUnknown();
      LinearForm first = trial.emitter.getUnknown() * width;
      first += peels ? trial.getHead(row, width) : 0;
      SmallVector<Point, 0> points;
      for (int64_t lane : llvm::seq(width))
        points.push_back(trial.getPoint(row, first + lane));
      return points;
    });
    return traffic.vectorBytes > traffic.singleBytes;
  };
  bool isAligned = index.mayAssume()
                       ? index.requireMultiple(space.length, width)
                       : index.isKnownMultiple(space.length, width);
  if (width == 1 || (isAligned && isMostlyVectors(/*peels=*/false)))
    return;
  problem.peels = mayPeel && estimateCount(space.length) >= 8.0 * width &&
                  isMostlyVectors(/*peels=*/true);
  if (problem.peels)
    return;
  width = index.requireWidth(space.length, width);
  while (width > 1 && !isMostlyVectors(/*peels=*/false))
    width /= 2;
}

RowProblem raddle::describeRows(const RowSpace &space, const Team &team,
                                ArrayRef<linalg::GenericOp> reductions,
                                bool mayPeel) {
  Traffic along = probe(space, reductions, space.positionLoops);
  Traffic across = probe(space, reductions, space.rowLoops);
  RowProblem problem{.rows = space.rows,
                     .length = space.length,
                     .maySplit = true,
                     .likelyLength = team.isGrid() ? kDynamicExtent : 128};
  problem.alongRow = along.adjacentBytes > across.adjacentBytes ||
                     (across.adjacentBytes == 0 &&
                      estimateCount(space.length) >= GpuTarget::kWarpSize);
  problem.keepsOrder = llvm::any_of(
      reductions, [](linalg::GenericOp op) { return op.getNumResults() > 1; });
  const Traffic &traffic = problem.alongRow ? along : across;
  problem.fullWidth = std::clamp<int64_t>(traffic.vectorWidth, 1, 8);
  if (problem.alongRow)
    chooseVectors(problem, space, reductions, mayPeel && team.isGrid());
  for (const auto &[input, use] : traffic.inputs)
    if (use.isLarge)
      problem.heldWords +=
          llvm::divideCeil(getElementBytes(input.getType()), 4);
  problem.heldWords = std::max<int64_t>(problem.heldWords, 1);
  return problem;
}
