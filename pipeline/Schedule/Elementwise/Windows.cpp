//===- Windows.cpp - The schedule of sliding windows ----------------------===//
//
// For depthwise convolutions and pooling, of any layout and rank. A thread
// computes a patch of the result: one vector along the axis on which the input
// is adjacent, by some rows and columns. It goes down the input's rows, loads
// what the patch needs of each once, and applies all the taps that touch it.
// With 3 x 3 windows over NHWC f32, a patch of 2 x 4 pixels of 4 channels takes
// 24 vectors of the image instead of 72:
//
//   input row 0:  tap row 0 of patch row 0
//   input row 1:  tap row 1 of patch row 0,  tap row 0 of patch row 1
//   input row 2:  tap row 2 of patch row 0,  tap row 1 of patch row 1
//   input row 3:                             tap row 2 of patch row 1
//
// What neighbouring patches share comes from the caches. Each result sees its
// taps in order, so the payload may be anything.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/Elementwise/Windows.h"

#include "dialects/GpuTarget.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

static constexpr int64_t kThreads = 128;
/// The threads on each multiprocessor that keep enough loads in flight.
static constexpr int64_t kBusyThreads = 512;
/// What keeps a thread's straight code bounded.
static constexpr int64_t kMaxWidth = 8, kMaxSums = 64, kMaxStraightTaps = 32;
static constexpr int64_t kMaxRegisters = 144, kRegistersInAll = 1 << 16;
/// A reduction with more points that do not slide is no window.
static constexpr int64_t kMaxFixedTaps = 8;
/// A window with more taps is shared between threads if results are few.
static constexpr int64_t kLargeWindow = 64;
/// How many loads take as long as a wait that no other block covers.
static constexpr double kWait = 48;
static constexpr size_t kCandidates = 6;

namespace {

/// An axis of an input that is indexed by `stride * loop + dilation * tapLoop`.
struct Slide {
  /// How many of the axis's elements the windows of `count` results have.
  int64_t getReach(int64_t count) const {
    return std::min(count * taps,
                    (count - 1) * stride + (taps - 1) * dilation + 1);
  }

  unsigned loop = 0, tapLoop = 0;
  int64_t stride = 0, dilation = 0, taps = 1;
};

struct Patch {
  int64_t rows, columns;
};

class WindowSchedule {
public:
  WindowSchedule(ElementEmitter &emitter, Team &team, linalg::GenericOp op)
      : emitter(emitter), index(emitter.index), team(team),
        flow(emitter.builder, emitter.loc, index), op(op),
        loops(emitter.getLoopExtents(op)) {}

  LogicalResult run();

private:
  /// A size for each loop.
  using Shape = SmallVector<int64_t>;

  std::optional<Slide> findSlide(unsigned tapLoop);
  LogicalResult findWindow();
  void findVectors();
  Shape getShape(const Patch &patch) const;
  int64_t countRegisters(const Shape &shape, ArrayRef<unsigned> straight) const;
  ArrayRef<unsigned> getStraight(const Shape &shape,
                                 int64_t maxTaps = kMaxStraightTaps) const;
  int64_t getResidentBlocks(const Shape &shape) const;
  double estimateTime(const Patch &patch) const;
  SmallVector<Patch> getPatches() const;
  Indices getExtents(ArrayRef<unsigned> some) const;
  Point moveTo(Point point, ArrayRef<unsigned> some,
               const LinearForm &position);
  Values applyTaps(ArrayRef<Point> points, ArrayRef<unsigned> straight,
                   Values state);
  void emitPatch(const Point &corner, const Shape &shape, int64_t maxStraight);
  void emit(const Shape &shape);

  ElementEmitter &emitter;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
  linalg::GenericOp op;
  Indices loops;
  /// The loops of the results, with that of the vectors last, and of the taps.
  SmallVector<unsigned> resultLoops, tapLoops;
  /// The last two axes that slide. `down` has one tap if there is no such axis.
  Slide down, across;
  int64_t width = 1;
};

} // namespace

//===----------------------------------------------------------------------===//
// Choosing a patch
//===----------------------------------------------------------------------===//

Indices WindowSchedule::getExtents(ArrayRef<unsigned> some) const {
  return llvm::map_to_vector<4>(some,
                                [&](unsigned loop) { return loops[loop]; });
}

std::optional<Slide> WindowSchedule::findSlide(unsigned tapLoop) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    auto getStep = [&](unsigned axis, unsigned loop) {
      SmallVector<int64_t> origin(loops.size()), next(origin);
      next[loop] = 1;
      return map.compose(next)[axis] - map.compose(origin)[axis];
    };
    for (unsigned axis : llvm::seq(map.getNumResults()))
      for (unsigned loop : resultLoops)
        if (getStep(axis, loop) > 0 && getStep(axis, tapLoop) > 0)
          return Slide{loop, tapLoop, getStep(axis, loop),
                       getStep(axis, tapLoop), loops[tapLoop].getConstant()};
  }
  return std::nullopt;
}

LogicalResult WindowSchedule::findWindow() {
  for (AffineExpr axis : op.getIndexingMapsArray().back().getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(axis);
        dim && loops[dim.getPosition()] != 1)
      resultLoops.push_back(dim.getPosition());
  op.getReductionDims(tapLoops);
  llvm::erase_if(tapLoops, [&](unsigned loop) { return loops[loop] == 1; });

  double fixedTaps = 1;
  for (unsigned loop : tapLoops) {
    if (loops[loop].asConstant().value_or(0) == 0)
      return failure();
    std::optional<Slide> slide = findSlide(loop);
    if (slide && (across.taps == 1 || slide->loop != across.loop))
      down = std::exchange(across, *slide);
    else
      fixedTaps *= loops[loop].getConstant();
  }
  return success(across.taps > 1 && fixedTaps <= kMaxFixedTaps);
}

/// Vectors follow the results, unless the input is adjacent another way.
void WindowSchedule::findVectors() {
  auto probe = [&](unsigned loop) {
    return emitter.rehearse([&](ElementEmitter &trial) {
      SmallVector<Point, 0> pair = trial.getNeighbours(loops, loop);
      for (OpOperand *input : op.getDpsInputOperands())
        if (op.payloadUsesValueFromOperand(input))
          trial.evaluate(*input, pair);
    });
  };
  Traffic traffic = probe(resultLoops.back());
  for (size_t i = 0; i + 1 < resultLoops.size(); ++i) {
    Traffic other = probe(resultLoops[i]);
    if (other.adjacentBytes > other.scatteredBytes &&
        other.adjacentBytes > traffic.adjacentBytes) {
      std::rotate(&resultLoops[i], &resultLoops[i + 1], resultLoops.end());
      traffic = other;
      break;
    }
  }

  width = traffic.vectorWidth ? std::min(traffic.vectorWidth, kMaxWidth)
                              : kMaxWidth;
  for (Value output : emitter.fusion.getOutputs())
    width = std::min(width, GpuTarget::kVectorBytes /
                                getElementBytes(output.getType()));
  // Results that are no whole vectors would leave the input's out of line too.
  width = index.requireWidth(loops[resultLoops.back()], width);
}

WindowSchedule::Shape WindowSchedule::getShape(const Patch &patch) const {
  Shape shape(loops.size(), 1);
  if (down.taps > 1)
    shape[down.loop] = patch.rows;
  shape[across.loop] = patch.columns;
  shape[resultLoops.back()] = width;
  return shape;
}

/// Counts a patch's results, and all that it loads for the `straight` loops of
/// taps, since those loads start together.
int64_t WindowSchedule::countRegisters(const Shape &shape,
                                       ArrayRef<unsigned> straight) const {
  linalg::GenericOp generic = op;
  int64_t bytes = 0;
  for (OpOperand &operand : generic->getOpOperands()) {
    if (!generic.payloadUsesValueFromOperand(&operand))
      continue;
    Shape counts = shape;
    for (unsigned loop : straight)
      counts[loop] = loops[loop].getConstant();
    AffineMap map = generic.getMatchingIndexingMap(&operand);
    for (const Slide &slide : {down, across})
      if (slide.taps > 1 && counts[slide.tapLoop] > 1 &&
          map.isFunctionOfDim(slide.loop) && map.isFunctionOfDim(slide.tapLoop))
        std::tie(counts[slide.loop], counts[slide.tapLoop]) =
            std::pair(slide.getReach(counts[slide.loop]), 1);

    // Only whole vectors of an input stay packed.
    bool isPacked = generic.isDpsInput(&operand) && width > 1 &&
                    map.isFunctionOfDim(resultLoops.back());
    int64_t size = std::max<int64_t>(getElementBytes(operand.get().getType()),
                                     isPacked ? 1 : 4);
    for (auto [loop, count] : llvm::enumerate(counts))
      size *= map.isFunctionOfDim(loop) ? count : 1;
    bytes += size;
  }
  return bytes / 4;
}

/// Returns the last loops of taps, as many as can be straight code.
ArrayRef<unsigned> WindowSchedule::getStraight(const Shape &shape,
                                               int64_t maxTaps) const {
  ArrayRef<unsigned> straight = tapLoops;
  while (!straight.empty() && (estimateCount(getExtents(straight)) > maxTaps ||
                               countRegisters(shape, straight) > kMaxRegisters))
    straight.consume_front();
  return straight;
}

/// Returns how many blocks a multiprocessor has registers for.
int64_t WindowSchedule::getResidentBlocks(const Shape &shape) const {
  bool isStatic = llvm::all_of(loops, [](const LinearForm &extent) {
    return extent.asConstant().has_value();
  });
  int64_t forIndices = isStatic && !index.getType().isIndex() ? 28 : 64;
  int64_t registers = countRegisters(shape, getStraight(shape)) + forIndices;
  return std::clamp<int64_t>(kRegistersInAll / (kThreads * registers), 2,
                             kBusyThreads / kThreads);
}

/// Counts the loads and the arithmetic of one thread, times the threads that
/// have to take turns.
double WindowSchedule::estimateTime(const Patch &patch) const {
  Shape shape = getShape(patch);
  double threads = 1, raggedness = 1;
  for (unsigned loop : resultLoops) {
    double count = std::ceil(estimateCount(loops[loop]) / shape[loop]);
    threads *= count;
    // What is left over is computed with no reuse, while its warp waits.
    if (loops[loop].asConstant().value_or(1) % shape[loop])
      raggedness += 4 / std::max(count, 1.0);
  }
  int64_t taps = down.taps * across.taps;
  double loads = down.getReach(patch.rows) * across.getReach(patch.columns);
  double work = loads + taps + taps * patch.rows * patch.columns * width / 16.0;
  // Each trip of a loop waits for its loads anew.
  work += kWait / getResidentBlocks(shape) *
          estimateCount(getExtents(
              ArrayRef(tapLoops).drop_back(getStraight(shape).size())));
  double busy = kBusyThreads * GpuTarget::of(op).multiprocessors;
  return work * raggedness * std::max(threads / busy, 1.0);
}

SmallVector<Patch> WindowSchedule::getPatches() const {
  auto isValid = [&](const Patch &patch) {
    Shape shape = getShape(patch);
    auto reuses = [&](const Slide &slide, int64_t size) {
      return size == 1 ||
             (slide.taps > 1 && slide.loop != resultLoops.back() &&
              size <= estimateCount(loops[slide.loop]) &&
              llvm::is_contained(getStraight(shape), slide.tapLoop));
    };
    return reuses(down, patch.rows) && reuses(across, patch.columns) &&
           patch.rows * patch.columns * width <= kMaxSums;
  };
  // Images are often a multiple of 7 wide.
  SmallVector<Patch> patches;
  for (int64_t rows : {1, 2, 4, 7, 8})
    for (int64_t columns : {1, 2, 4, 7, 8})
      if (isValid({rows, columns}))
        patches.push_back({rows, columns});
  std::ranges::sort(patches, {}, [&](const Patch &patch) {
    return std::tuple(estimateTime(patch), patch.rows, patch.columns);
  });
  patches.truncate(std::min(patches.size(), kCandidates));
  return patches;
}

//===----------------------------------------------------------------------===//
// Emitting
//===----------------------------------------------------------------------===//

/// Sets the indices of `some` loops to those that are at `position` in them.
Point WindowSchedule::moveTo(Point point, ArrayRef<unsigned> some,
                             const LinearForm &position) {
  for (auto [loop, i] :
       llvm::zip_equal(some, index.delinearize(position, getExtents(some))))
    point.indices[loop] = i;
  return point;
}

/// Takes `state`, which has each result of each of `points`, through all taps
/// of the `straight` loops.
Values WindowSchedule::applyTaps(ArrayRef<Point> points,
                                 ArrayRef<unsigned> straight, Values state) {
  // For each row of the input: the taps that read it, and for which points.
  bool goesDown =
      down.taps > 1 && !straight.empty() && straight.front() == down.tapLoop;
  std::map<int64_t, std::map<int64_t, SmallVector<Point, 0>>> inputRows;
  for (int64_t tap :
       llvm::seq(index.product(getExtents(straight)).getConstant())) {
    for (const Point &point : points) {
      Point at = moveTo(point, straight, tap);
      LinearForm row =
          (at.indices[down.loop] - points.front().indices[down.loop]) *
              down.stride +
          at.indices[down.tapLoop] * down.dilation;
      inputRows[goesDown ? row.getConstant() : 0][tap].push_back(at);
    }
  }

  for (const auto &taps : llvm::make_second_range(inputRows)) {
    // Only what is evaluated together becomes a vector.
    SmallVector<Point, 0> all;
    for (const auto &some : llvm::make_second_range(taps))
      llvm::append_range(all, some);
    for (OpOperand *input : op.getDpsInputOperands())
      if (op.payloadUsesValueFromOperand(input))
        emitter.evaluate(*input, all);

    for (const auto &some : llvm::make_second_range(taps)) {
      llvm::SmallDenseMap<OpOperand *, Lanes> known;
      for (auto [i, init] : llvm::enumerate(op.getDpsInitsMutable()))
        for (const Point &point : some)
          known[&init].push_back(state[i * points.size() + point.row]);
      for (auto [i, lanes] :
           llvm::enumerate(emitter.evaluatePayload(op, some, known)))
        for (auto [point, value] : llvm::zip_equal(some, lanes))
          state[i * points.size() + point.row] = value;
    }
  }
  return state;
}

void WindowSchedule::emitPatch(const Point &corner, const Shape &shape,
                               int64_t maxStraight) {
  SmallVector<Point, 0> points{corner};
  for (unsigned loop : resultLoops) {
    SmallVector<Point, 0> more;
    for (const Point &point : points)
      for (int64_t i : llvm::seq(shape[loop]))
        more.emplace_back(point).indices[loop] += i;
    points = std::move(more);
  }
  for (auto [i, point] : llvm::enumerate(points))
    point.row = i;

  ArrayRef<unsigned> straight = getStraight(shape, maxStraight);
  ArrayRef<unsigned> rolled = ArrayRef(tapLoops).drop_back(straight.size());

  Values state;
  for (OpOperand &init : op.getDpsInitsMutable())
    llvm::append_range(state, emitter.evaluate(init, points));
  state = flow.loop(0, index.product(getExtents(rolled)), 1, /*unroll=*/1,
                    state, [&](const LinearForm &position, ValueRange current) {
                      return applyTaps(
                          llvm::map_to_vector<0>(points,
                                                 [&](const Point &point) {
                                                   return moveTo(point, rolled,
                                                                 position);
                                                 }),
                          straight, current);
                    });

  for (auto [i, result] : llvm::enumerate(op.getResults()))
    emitter.provide(
        result, Lanes(ArrayRef(state).slice(i * points.size(), points.size())));
  for (Point &point : points)
    point = emitter.applyMap(op.getIndexingMapsArray().back(), point);
  emitter.store(
      llvm::to_vector(llvm::seq<int64_t>(emitter.fusion.getOutputs().size())),
      points, emitter.getExtents(op.getResults().back()));
}

void WindowSchedule::emit(const Shape &shape) {
  Indices counts;
  for (unsigned loop : resultLoops)
    counts.push_back(index.ceilDivide(loops[loop], shape[loop]));
  LinearForm count = index.product(counts);

  auto emitItem = [&](const LinearForm &item) {
    Point corner{Indices(loops.size())};
    Indices left;
    Value isWhole;
    for (auto [loop, i] :
         llvm::zip_equal(resultLoops, index.delinearize(item, counts))) {
      corner.indices[loop] = index.rename(i) * shape[loop];
      LinearForm rest = loops[loop] - corner.indices[loop];
      bool isRagged = loop != resultLoops.back() &&
                      loops[loop].asConstant().value_or(1) % shape[loop];
      left.push_back(loop == resultLoops.back() ? 1
                     : isRagged                 ? index.min(rest, shape[loop])
                                                : shape[loop]);
      if (isRagged)
        isWhole = index.both(isWhole, index.lessThan(shape[loop] - 1, rest));
    }
    flow.branch(
        isWhole, [&] { emitPatch(corner, shape, kMaxStraightTaps); },
        [&] {
          flow.repeat(index.product(left), /*unroll=*/0,
                      [&](const LinearForm &position) {
                        Point point = corner;
                        for (auto [loop, i] :
                             llvm::zip_equal(resultLoops,
                                             index.delinearize(position, left)))
                          point.indices[loop] += i;
                        emitPatch(point, getShape({1, 1}), /*maxStraight=*/9);
                      });
        });
  };
  team.forEachTile("windows", index.ceilDivide(count, kThreads), kThreads,
                   [&](const LinearForm &tile, const LinearForm &thread) {
                     team.setResidentBlocks(getResidentBlocks(shape));
                     LinearForm item = tile * kThreads + thread;
                     flow.branch(index.lessThan(item, count),
                                 [&] { emitItem(item); });
                   });
}

LogicalResult WindowSchedule::run() {
  if (failed(findWindow()))
    return failure();
  bool isBetter = estimateCount(getExtents(tapLoops)) <= kLargeWindow ||
                  estimateCount(getExtents(resultLoops)) >=
                      kBusyThreads * GpuTarget::of(op).multiprocessors;
  if (!choose(emitter.fusion, "windows", std::array{isBetter, !isBetter},
              [](bool use) { return Parameters{{"use", use}}; }))
    return failure();
  findVectors();
  emit(getShape(choose(
      emitter.fusion, "windows_patch", getPatches(), [](const Patch &patch) {
        return Parameters{{"rows", patch.rows}, {"columns", patch.columns}};
      })));
  return success();
}

LogicalResult raddle::scheduleWindows(ElementEmitter &emitter, Team &team,
                                      linalg::GenericOp op) {
  return WindowSchedule(emitter, team, op).run();
}
