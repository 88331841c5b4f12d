//===- Pointwise.cpp - The schedule of fusions with no reduction ----------===//
//
// The outputs are taken as flat, and a thread computes 16-byte vectors of them:
// one, or several that lie a warp's worth apart, to have more loads in flight.
// Further threads take one each of the elements that are left. Of 1001 f32
// elements, thread t has 4t to 4t + 3, and thread 250 the last.
//
// Where most accesses could not be vectors, as in a window at an odd offset,
// the vectors are narrower, down to single elements.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Elementwise/Transpose.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Schedules.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// With fewer, it is better to have more threads than more for each to do.
static constexpr int64_t kManyElements = 1 << 18;
/// What a thread should load at once. Memory is kept busy by about 32 KiB on
/// each multiprocessor, which may hold as few as 1,024 threads.
static constexpr int64_t kBytesInFlight = 64;

static const Indices &getShape(ElementEmitter &emitter) {
  return emitter.getExtents(emitter.fusion.getYielded().front());
}

/// Computes `repeats` vectors, a warp's worth apart, from position `first` on.
static void storeVectors(ElementEmitter &emitter, const LinearForm &first,
                         int64_t width, int64_t repeats) {
  const Indices &shape = getShape(emitter);
  // Rows that are whole vectors spare a division for each lane.
  if (!shape.empty() && emitter.index.product(ArrayRef(shape).drop_back()) != 1)
    emitter.index.requireMultiple(shape.back(), width);
  SmallVector<Point, 0> points;
  for (int64_t repeat : llvm::seq(repeats))
    for (int64_t lane : llvm::seq(width))
      points.push_back({emitter.index.delinearize(
          first + (repeat * kWarp * width + lane), shape)});
  emitter.storeAll(points);
}

static void emitFlat(ElementEmitter &emitter, Team &team, int64_t width,
                     int64_t repeats) {
  IndexAlgebra &index = emitter.index;
  FlowBuilder flow(emitter.builder, emitter.loc, index);
  LinearForm count = index.product(getShape(emitter));
  // A group of threads takes a span of elements.
  int64_t group = repeats == 1 ? 1 : kWarp, span = group * width * repeats;
  LinearForm spans = index.divide(count, span), tail = count - spans * span;
  if (repeats == 1 && index.isKnownMultiple(count, width))
    tail = 0;

  LinearForm whole = spans * group;
  team.forEachItem("pointwise", whole + tail, [&](const LinearForm &item) {
    flow.branch(
        tail == 0 ? Value() : index.lessThan(item, whole),
        [&] {
          LinearForm first = index.divide(item, group) * span;
          storeVectors(emitter, first + index.digit(item, 1, group) * width,
                       width, repeats);
        },
        [&] {
          storeVectors(emitter, index.rename(item - whole + spans * span), 1,
                       1);
        });
  });
}

/// Returns true if an element takes so many instructions that they hide the
/// wait for memory, and would be long to repeat.
static bool isCostly(FusionOp fusion) {
  int64_t cost = 0;
  fusion.walk([&](Operation *op) {
    if (isa<linalg::GenericOp>(op->getParentOp()) || op->getNumRegions() == 0)
      cost += isa<math::MathDialect>(op->getDialect()) ? 16 : 1;
  });
  return cost > 64;
}

void raddle::schedulePointwise(ElementEmitter &emitter, Team &team) {
  const Indices &shape = getShape(emitter);
  double count = estimateCount(shape);
  if (count <= 1)
    return emitFlat(emitter, team, 1, 1);

  // Two vectors side by side would leave gaps in each of a warp's accesses.
  int64_t outputBytes = 1;
  for (Value output : emitter.fusion.getOutputs())
    outputBytes = std::max(outputBytes, getElementBytes(output.getType()));
  int64_t fullWidth = GpuTarget::kVectorBytes / outputBytes;
  Traffic along = probeOutputs(emitter, shape.size() - 1);
  int64_t width =
      std::min(fullWidth, along.vectorWidth ? along.vectorWidth : fullWidth);
  if (team.isGrid() && along.scatteredBytes >= count * outputBytes / 4 &&
      succeeded(scheduleTranspose(emitter, team, along, width)))
    return;

  Traffic vector;
  for (;; width /= 2) {
    vector = emitter.rehearse([&](ElementEmitter &trial) {
      storeVectors(trial, trial.getUnknown() * width, width, 1);
    });
    if (width == 1 || vector.vectorBytes > vector.singleBytes)
      break;
  }
  if (!team.isGrid())
    return emitFlat(emitter, team, width, 1);

  int64_t repeats = 1, most = std::clamp<int64_t>(2 * fullWidth / width, 2, 8);
  int64_t wanted = kBytesInFlight / (isCostly(emitter.fusion) ? 4 : 1);
  if (emitter.index.product(shape).asConstant().value_or(kManyElements) >=
      kManyElements)
    while (repeats < most && repeats * width < 16 &&
           repeats * vector.loadedBytes < wanted)
      repeats *= 2;
  SmallVector<int64_t> candidates{repeats};
  for (int64_t other = 1; other <= std::max<int64_t>(most, 4); other *= 2)
    if (other != repeats && other * width <= 32)
      candidates.push_back(other);
  emitFlat(emitter, team, width,
           choose(emitter.fusion, "pointwise", candidates, [](int64_t vectors) {
             return Parameters{{"vectors", vectors}};
           }));
}
