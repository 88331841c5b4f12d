//===- Pointwise.cpp - The schedule of fusions with no reduction ----------===//
//
// The outputs are taken as flat, and each thread computes one 16-byte vector of
// them. Of 1001 f32 elements, thread t has 4t to 4t + 3, and thread 250 the one
// that is left.
//
// Where most accesses could not be vectors, as in a window at an odd offset, a
// thread takes several single elements instead, a warp's width apart.
//
// Where inputs are adjacent along another axis than the outputs, a thread takes
// a square of vectors, which it reads by one side and writes by the other. A
// warp takes 4 x 8 squares, so that both cover whole sectors, and the
// transposition needs no shared memory.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/FlowBuilder.h"
#include "pipeline/Schedule/Schedules.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// With fewer, it is better to have more threads than more for each to do.
static constexpr double kManyElements = 1 << 18;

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
  bool isVectorizable(int64_t width);
  void emitFlat(int64_t width, int64_t repeats);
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

/// Computes `repeats` vectors, a warp's worth apart, from position `first` on.
static void storeVectors(ElementEmitter &emitter, ArrayRef<int64_t> outputs,
                         const LinearForm &first, int64_t width,
                         int64_t repeats) {
  const Indices &shape =
      emitter.getExtents(emitter.fusion.getYielded().front());
  // Rows that are whole vectors spare a division for each lane.
  if (!shape.empty() && emitter.index.product(ArrayRef(shape).drop_back()) != 1)
    emitter.index.requireMultiple(shape.back(), width);
  SmallVector<Point, 0> points;
  for (int64_t repeat : llvm::seq(repeats))
    for (int64_t lane : llvm::seq(width))
      points.push_back({emitter.index.delinearize(
          first + (repeat * kWarp * width + lane), shape)});
  emitter.store(outputs, points, shape);
}

bool PointwiseSchedule::isVectorizable(int64_t width) {
  Traffic traffic = emitter.rehearse([&](ElementEmitter &trial) {
    storeVectors(trial, outputs, trial.getUnknown() * width, width, 1);
  });
  return traffic.vectorBytes > traffic.singleBytes;
}

void PointwiseSchedule::emitFlat(int64_t width, int64_t repeats) {
  LinearForm count = index.product(shape);
  int64_t span = repeats == 1 ? width : kWarp * width * repeats;
  LinearForm items = index.ceilDivide(count, span) * (repeats == 1 ? 1 : kWarp);
  team.forEachItem("pointwise", items, [&](const LinearForm &item) {
    LinearForm lane = repeats == 1 ? 0 : index.digit(item, 1, kWarp);
    LinearForm start = (repeats == 1 ? item : index.divide(item, kWarp)) * span;

    bool hasTail = count.asConstant()
                       ? count.getConstant() % span != 0
                       : repeats != 1 || !index.isKnownMultiple(count, width);
    flow.branch(
        hasTail ? index.lessThan(start + (span - 1), count) : Value(),
        [&] {
          storeVectors(emitter, outputs, start + lane * width, width, repeats);
        },
        [&] {
          // With no bound on it, this loop would be unrolled at a cost in
          // registers.
          flow.loop(lane, index.min(count - start, span - 1),
                    repeats == 1 ? 1 : kWarp, /*unroll=*/0, {},
                    [&](const LinearForm &i, ValueRange) {
                      storeVectors(emitter, outputs, start + i, 1, 1);
                      return FlowBuilder::Values();
                    });
        });
  });
}

/// Takes the outputs as a matrix, whose rows end at `readAxis`.
void PointwiseSchedule::emitSquares(size_t readAxis, int64_t height,
                                    int64_t width) {
  ArrayRef<LinearForm> outer = ArrayRef(shape).take_front(readAxis + 1);
  ArrayRef<LinearForm> inner = ArrayRef(shape).drop_front(readAxis + 1);
  LinearForm rows = index.product(outer), columns = index.product(inner);
  int64_t down = height < width ? 8 : 4, across = kWarp / down;
  Indices warps{index.ceilDivide(rows, down * height),
                index.ceilDivide(columns, across * width)};

  team.forEachItem(
      "transpose", index.product(warps) * kWarp, [&](const LinearForm &item) {
        Indices warp = index.delinearize(index.divide(item, kWarp), warps);
        LinearForm row =
            (warp[0] * down + index.digit(item, across, down)) * height;
        LinearForm column =
            (warp[1] * across + index.digit(item, 1, across)) * width;
        Value isInside = index.lessThan(row, rows);
        flow.branch(index.both(isInside, index.lessThan(column, columns)), [&] {
          SmallVector<Point, 0> points;
          for (int64_t i : llvm::seq(height * width)) {
            Point &point = points.emplace_back(
                Point{index.delinearize(row + i / width, outer)});
            point.indices.append(index.delinearize(column + i % width, inner));
          }
          emitter.store(outputs, points, shape);
        });
      });
}

void PointwiseSchedule::run() {
  int64_t outputBytes = 1;
  for (Value output : emitter.fusion.getOutputs())
    outputBytes = std::max(outputBytes, getElementBytes(output.getType()));
  double count = estimateCount(shape);
  if (count <= 1)
    return emitFlat(1, 1);

  // Two vectors side by side would leave gaps in each of a warp's accesses.
  int64_t fullWidth = GpuTarget::kVectorBytes / outputBytes;
  Traffic along = probe(shape.size() - 1);
  int64_t width =
      std::min(fullWidth, along.vectorWidth ? along.vectorWidth : fullWidth);

  if (team.isGrid() && along.scatteredBytes >= count * outputBytes / 4 &&
      estimateCount(shape.back()) >= 8) {
    for (size_t axis : llvm::reverse(llvm::seq(shape.size() - 1))) {
      Traffic other = estimateCount(shape[axis]) >= 8 ? probe(axis) : Traffic();
      if (other.adjacentBytes < along.scatteredBytes / 2)
        continue;
      int64_t height = index.requireWidth(
          shape[axis], std::min<int64_t>(other.vectorWidth, 8));
      return emitSquares(
          axis, height,
          index.requireWidth(shape.back(), std::min(width, kWarp / height)));
    }
  }

  while (width > 1 && !isVectorizable(width))
    width /= 2;
  // Narrow accesses are repeated, to keep as many bytes in flight.
  bool isLarge = team.isGrid() && count >= kManyElements;
  emitFlat(width, isLarge ? std::min<int64_t>(fullWidth / width, 4) : 1);
}

void raddle::schedulePointwise(ElementEmitter &emitter, Team &team) {
  PointwiseSchedule(emitter, team).run();
}
