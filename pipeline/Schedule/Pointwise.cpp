//===- Pointwise.cpp - The schedule of fusions with no reduction ----------===//
//
// The outputs are taken as flat, and each thread computes one 16-byte vector of
// them. Of 1001 f32 elements, thread t has 4t to 4t + 3, and thread 250 the one
// that is left.
//
// Where inputs are adjacent along another axis than the outputs, a thread takes
// a square of vectors instead, which it reads by one side and writes by the
// other. A warp takes 4 x 8 squares, so that both cover whole sectors, and the
// transposition needs no shared memory.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/FlowBuilder.h"
#include "pipeline/Schedule/Schedules.h"

using namespace mlir;
using namespace raddle;

namespace {

class PointwiseSchedule {
public:
  PointwiseSchedule(ElementEmitter &emitter, Team &team)
      : emitter(emitter), index(emitter.index), team(team),
        flow(emitter.builder, emitter.loc, index),
        outputs(llvm::to_vector(
            llvm::seq<int64_t>(emitter.fusion.getOutputs().size()))),
        shape(getShape(emitter)) {}

  void run();

private:
  static const Indices &getShape(ElementEmitter &emitter) {
    return emitter.getExtents(emitter.fusion.getYielded().front());
  }
  Traffic probe(size_t axis);
  void emitFlat(int64_t width);
  void emitSquares(size_t readAxis, int64_t height, int64_t width);

  ElementEmitter &emitter;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
  SmallVector<int64_t> outputs;
  Indices shape;
};

} // namespace

/// Returns how two neighbours along `axis` read the inputs.
Traffic PointwiseSchedule::probe(size_t axis) {
  return emitter.rehearse([&](ElementEmitter &trial) {
    trial.store(outputs, trial.getNeighbours(shape, axis), getShape(trial));
  });
}

void PointwiseSchedule::emitFlat(int64_t width) {
  LinearForm count = index.product(shape);
  auto compute = [&](const LinearForm &first, int64_t lanes) {
    SmallVector<Point, 0> points;
    for (int64_t lane : llvm::seq(lanes))
      points.push_back({index.delinearize(first + lane, shape)});
    emitter.store(outputs, points, shape);
  };
  // Rows that are whole vectors spare a division for each lane.
  if (!shape.empty() && index.product(ArrayRef(shape).drop_back()) != 1)
    index.requireMultiple(shape.back(), width);
  bool hasTail = !index.isKnownMultiple(count, width);

  team.forEachItem(
      "pointwise", index.ceilDivide(count, width), [&](const LinearForm &item) {
        LinearForm first = item * width;
        flow.branch(
            hasTail ? index.lessThan(first + (width - 1), count) : Value(),
            [&] { compute(first, width); },
            [&] {
              flow.repeat(count - first, /*unroll=*/0,
                          [&](const LinearForm &i) { compute(first + i, 1); });
            });
      });
}

void PointwiseSchedule::emitSquares(size_t readAxis, int64_t height,
                                    int64_t width) {
  // The side with the narrower vectors needs more threads to fill a sector.
  int64_t down = height < width ? 8 : 4, across = GpuTarget::kWarpSize / down;
  Indices warps = shape;
  warps[readAxis] = index.ceilDivide(shape[readAxis], down * height);
  warps.back() = index.ceilDivide(shape.back(), across * width);

  team.forEachItem(
      "transpose", index.product(warps) * GpuTarget::kWarpSize,
      [&](const LinearForm &item) {
        Indices corner =
            index.delinearize(index.divide(item, GpuTarget::kWarpSize), warps);
        LinearForm &row = corner[readAxis], &column = corner.back();
        row = (row * down + index.digit(item, across, down)) * height;
        column = (column * across + index.digit(item, 1, across)) * width;
        Value isInside = index.lessThan(row, shape[readAxis]);
        isInside = index.both(isInside, index.lessThan(column, shape.back()));
        flow.branch(isInside, [&] {
          SmallVector<Point, 0> points;
          for (int64_t i : llvm::seq(height * width)) {
            Indices &at = points.emplace_back(Point{corner}).indices;
            at[readAxis] += i / width;
            at.back() += i % width;
          }
          emitter.store(outputs, points, shape);
        });
      });
}

void PointwiseSchedule::run() {
  int64_t width = GpuTarget::kVectorBytes;
  for (Value output : emitter.fusion.getOutputs())
    width = std::min(width, GpuTarget::kVectorBytes /
                                getElementBytes(getElementTypeOrSelf(output)));
  if (estimateCount(shape) <= 1)
    return emitFlat(1);

  // Two vectors to a thread would leave gaps in each of a warp's accesses.
  Traffic along = probe(shape.size() - 1);
  double outputBytes = estimateCount(shape) * GpuTarget::kVectorBytes / width;
  if (along.vectorWidth != 0 && along.adjacentBytes >= outputBytes / 2)
    width = std::min(width, along.vectorWidth);

  if (team.isGrid() && along.scatteredBytes >= outputBytes / 4 &&
      estimateCount(shape.back()) >= 8) {
    for (size_t axis : llvm::reverse(llvm::seq(shape.size() - 1))) {
      Traffic other = estimateCount(shape[axis]) >= 8 ? probe(axis) : Traffic();
      if (other.adjacentBytes < along.scatteredBytes / 2)
        continue;
      int64_t height = index.requireWidth(
          shape[axis], std::min<int64_t>(other.vectorWidth, 8));
      return emitSquares(
          axis, height,
          index.requireWidth(shape.back(), std::min(width, 32 / height)));
    }
  }
  emitFlat(width);
}

void raddle::schedulePointwise(ElementEmitter &emitter, Team &team) {
  PointwiseSchedule(emitter, team).run();
}
