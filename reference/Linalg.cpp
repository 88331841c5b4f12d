//===- Linalg.cpp - The linalg dialect ------------------------------------===//
//
// A structured op, named or generic, is its indexing maps and its payload. One
// of its loops, on which every output's index differs, runs on the lanes. Its
// iterations never meet, so each output element still sees its terms in the
// order of the plain loop nest.
//
//===----------------------------------------------------------------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

using namespace mlir;

namespace raddle::reference {

//===----------------------------------------------------------------------===//
// Structured ops
//===----------------------------------------------------------------------===//

namespace {

/// One operand of a structured op.
struct Operand {
  Slot source;
  AffineMap map;
  /// Whether the map has no floordiv, ceildiv or mod.
  bool isLinear = true;
  /// The payload's argument, if it is used.
  Bits *argument = nullptr;
  /// For an output, what the payload yields, and where a tensor goes.
  Bits *yielded = nullptr;
  Array *result = nullptr;
};

/// An operand during one run. If its map is linear, the element at a point of
/// the loops lies at origin + point . strides.
struct Access {
  const Operand *operand;
  Array array;
  int64_t origin = 0;
  Extents strides = {};
};

class StructuredOp {
public:
  StructuredOp(Decoder &decoder, linalg::LinalgOp linalgOp);

  LogicalResult operator()() const;

private:
  FailureOr<Extents> findLoopExtents(ArrayRef<Access> accesses) const;
  FailureOr<int64_t> locateAt(const Access &access,
                              ArrayRef<int64_t> point) const;
  LogicalResult linearize(Access &access, ArrayRef<int64_t> extents) const;
  LogicalResult move(const Access &access, Extents &point, size_t laneLoop,
                     bool isStore) const;
  LogicalResult runLanes(ArrayRef<Access> accesses, Extents &point,
                         size_t laneLoop) const;

  Operation *op;
  size_t numLoops;
  Payload payload;
  std::vector<Operand> operands;
  /// The loops that may run on the lanes.
  SmallVector<size_t> independentLoops;
  /// The loop and the result of each linalg.index.
  SmallVector<std::pair<size_t, Bits *>> indices;
};

} // namespace

StructuredOp::StructuredOp(Decoder &decoder, linalg::LinalgOp linalgOp)
    : op(linalgOp), numLoops(linalgOp.getNumLoops()),
      payload(decoder.decodePayload(op->getRegion(0))),
      independentLoops(llvm::to_vector(llvm::seq(numLoops))) {
  for (auto [use, map] :
       llvm::zip_equal(op->getOpOperands(), linalgOp.getIndexingMapsArray())) {
    Operand &operand = operands.emplace_back(decoder.getUse(use), map);
    map.walkExprs([&](AffineExpr expr) {
      operand.isLinear &=
          !llvm::is_contained({AffineExprKind::Mod, AffineExprKind::FloorDiv,
                               AffineExprKind::CeilDiv},
                              expr.getKind());
    });
    // A linalg.map says that it never reads its destination, but may.
    if (!linalgOp.getBlock()->getArgument(use.getOperandNumber()).use_empty())
      operand.argument = decoder.getBits(
          linalgOp.getBlock()->getArgument(use.getOperandNumber()));
    if (!linalgOp.isDpsInit(&use) || decoder.hasRefused())
      continue;
    operand.yielded =
        payload.yielded[use.getOperandNumber() - linalgOp.getNumDpsInputs()];
    if (isa<TensorType>(use.get().getType()))
      operand.result = decoder.getArray(linalgOp.getTiedOpResult(&use));
    llvm::erase_if(independentLoops, [&](size_t loop) {
      return !map.getResultPosition(getAffineDimExpr(loop, op->getContext()));
    });
  }
  // Only a use gives an index a slot with room for all lanes.
  for (auto index : linalgOp.getBlock()->getOps<linalg::IndexOp>())
    if (!index.use_empty())
      indices.emplace_back(index.getDim(), decoder.getBits(index));
}

FailureOr<Extents>
StructuredOp::findLoopExtents(ArrayRef<Access> accesses) const {
  Extents extents(numLoops, -1);
  for (const Access &access : accesses) {
    for (auto [expr, extent] : llvm::zip_equal(access.operand->map.getResults(),
                                               access.array.getShape())) {
      auto dim = dyn_cast<AffineDimExpr>(expr);
      if (!dim)
        continue;
      int64_t known = std::exchange(extents[dim.getPosition()], extent);
      if (known >= 0 && known != extent)
        return fail(op) << "the operands' shapes do not agree: loop d"
                        << dim.getPosition() << " has the extents " << known
                        << " and " << extent;
    }
  }
  return extents;
}

FailureOr<int64_t> StructuredOp::locateAt(const Access &access,
                                          ArrayRef<int64_t> point) const {
  Extents position;
  for (AffineExpr expr : access.operand->map.getResults()) {
    FailureOr<int64_t> index = evaluate(op, expr, point, numLoops);
    if (failed(index))
      return failure();
    position.push_back(*index);
  }
  return locate(op, access.array, position);
}

/// Finds the strides of a linear access, and checks all of it at once.
LogicalResult StructuredOp::linearize(Access &access,
                                      ArrayRef<int64_t> extents) const {
  access.strides.assign(numLoops, 0);
  Extents lowest;
  Extents highest;
  Extents point(numLoops, 0);
  for (auto [expr, stride] : llvm::zip_equal(access.operand->map.getResults(),
                                             access.array.getStrides())) {
    auto at = [&] { return evaluate(op, expr, point, numLoops).value_or(0); };
    int64_t first = at();
    access.origin += first * stride;
    lowest.push_back(first);
    highest.push_back(first);
    for (size_t loop = 0; loop < numLoops; ++loop) {
      point[loop] = 1;
      int64_t slope = at() - first;
      point[loop] = 0;
      access.strides[loop] += slope * stride;
      (slope < 0 ? lowest : highest).back() += slope * (extents[loop] - 1);
    }
  }
  return success(succeeded(locate(op, access.array, lowest)) &&
                 succeeded(locate(op, access.array, highest)));
}

/// Loads the payload's argument, or stores what it yielded, for the lanes from
/// `point` on.
LogicalResult StructuredOp::move(const Access &access, Extents &point,
                                 size_t laneLoop, bool isStore) const {
  const Operand &operand = *access.operand;
  auto moveRun = [&](int64_t offset, int64_t stride, size_t lane,
                     size_t count) {
    if (isStore)
      access.array.store(offset, stride, count, operand.yielded + lane);
    else
      access.array.load(offset, stride, count, operand.argument + lane);
  };
  size_t lanes = *payload.lanes;
  if (operand.isLinear) {
    int64_t offset = access.origin;
    for (size_t loop = 0; loop < numLoops; ++loop)
      offset += point[loop] * access.strides[loop];
    moveRun(offset, lanes > 1 ? access.strides[laneLoop] : 0, 0, lanes);
    return success();
  }
  for (size_t lane = 0; lane < lanes; ++lane, ++point[laneLoop]) {
    FailureOr<int64_t> offset = locateAt(access, point);
    if (failed(offset))
      return failure();
    moveRun(*offset, 0, lane, 1);
  }
  point[laneLoop] -= static_cast<int64_t>(lanes);
  return success();
}

LogicalResult StructuredOp::runLanes(ArrayRef<Access> accesses, Extents &point,
                                     size_t laneLoop) const {
  for (auto [loop, result] : indices) {
    for (size_t lane = 0; lane < *payload.lanes; ++lane)
      result[lane] = point[loop] + (loop == laneLoop ? lane : 0);
  }
  for (const Access &access : accesses) {
    if (access.operand->argument &&
        failed(move(access, point, laneLoop, /*isStore=*/false)))
      return failure();
  }
  if (failed(payload.run()))
    return failure();
  for (const Access &access : accesses) {
    if (access.operand->yielded &&
        failed(move(access, point, laneLoop, /*isStore=*/true)))
      return failure();
  }
  return success();
}

LogicalResult StructuredOp::operator()() const {
  SmallVector<Access, 4> accesses;
  for (const Operand &operand : operands) {
    if (operand.result)
      accesses.push_back(
          {&operand, *operand.result = operand.source.readForUpdate()});
    else if (operand.source.array)
      accesses.push_back({&operand, operand.source.read()});
    else if (operand.argument)
      std::fill_n(operand.argument, payload.maxLanes, *operand.source.bits);
  }
  FailureOr<Extents> found = findLoopExtents(accesses);
  if (failed(found))
    return failure();
  Extents extents = *found;
  if (llvm::is_contained(extents, 0))
    return success();
  for (Access &access : accesses) {
    if (access.operand->isLinear && failed(linearize(access, extents)))
      return failure();
  }
  if (failed(payload.capture()))
    return failure();

  // Take the last of the loops that fill the most lanes, or else one more loop,
  // of a single trip.
  auto maxLanes = static_cast<int64_t>(payload.maxLanes);
  size_t laneLoop = numLoops;
  extents.push_back(1);
  for (size_t loop : llvm::reverse(independentLoops)) {
    if (std::min(extents[loop], maxLanes) >
        std::min(extents[laneLoop], maxLanes))
      laneLoop = loop;
  }
  int64_t trips = std::exchange(extents[laneLoop], 1);
  Extents others(extents.size(), 0);
  for (int64_t start = 0; start < trips; start += maxLanes) {
    *payload.lanes = std::min(maxLanes, trips - start);
    do {
      others[laneLoop] = start;
      if (failed(runLanes(accesses, others, laneLoop)))
        return failure();
    } while (advance(others, extents));
  }
  return success();
}

//===----------------------------------------------------------------------===//
// The others
//===----------------------------------------------------------------------===//

/// The step of an op whose operands start with a source and a destination, and
/// which overwrites all of the latter.
static Step decodeOverwrite(
    Decoder &decoder, Operation *op,
    std::function<LogicalResult(const Array &, const Array &)> compute) {
  return [compute = std::move(compute),
          source = decoder.getUse(op->getOpOperand(0)),
          dest = decoder.getUse(op->getOpOperand(1)),
          results = decoder.getSlots(op->getResults())] {
    Array from = source.read();
    if (results.empty())
      return compute(from, dest.read());
    return compute(from, *results.front().array = dest.readForUpdate());
  };
}

/// Computes in double, and rounds each result once.
static LogicalResult softmax(Operation *op, const Array &from, const Array &to,
                             size_t axis) {
  if (failed(checkSameShape(op, from.getShape(), to.getShape())))
    return failure();
  if (from.getNumElements() == 0)
    return success();
  Extents rows(from.getShape());
  size_t length = std::exchange(rows[axis], 1);
  std::vector<Bits> bits(length);
  std::vector<double> row(length);
  FloatFormat in(from.getElementType());
  FloatFormat out(to.getElementType());
  Extents point(rows.size(), 0);
  do {
    from.slice(point, rows)
        .load(0, from.getStrides()[axis], length, bits.data());
    llvm::transform(bits, row.begin(), [&](Bits b) { return in.toDouble(b); });
    double largest = *llvm::max_element(row);
    double sum = 0;
    for (double &value : row)
      sum += value = std::exp(value - largest);
    llvm::transform(row, bits.begin(),
                    [&](double value) { return out.round(value / sum); });
    to.slice(point, rows).store(0, to.getStrides()[axis], length, bits.data());
  } while (advance(point, rows));
  return success();
}

/// Packs or unpacks through an array that has the plain layout, rounded up to
/// whole tiles. A view of that array has the packed layout.
template <typename RelayoutOp>
static Step decodeRelayout(Decoder &decoder, RelayoutOp op, Value padding) {
  constexpr bool isPack = std::is_same_v<RelayoutOp, linalg::PackOp>;
  auto relayout = [op, tiled = op.getInnerDimsPos(),
                   order = op.getOuterDimsPerm(),
                   tileSizes = decoder.getIndices(op.getMixedTiles()),
                   filler = padding ? decoder.getBits(padding) : nullptr](
                      const Array &from, const Array &to) -> LogicalResult {
    const Array &plain = isPack ? from : to;
    const Array &packed = isPack ? to : from;
    size_t rank = plain.getRank();
    Extents tiles = tileSizes.read();
    if (failed(checkSameShape(op, packed.getShape().drop_front(rank), tiles)))
      return failure();
    Extents tileOf(rank, 1);
    for (auto [axis, tile] : llvm::zip_equal(tiled, tiles))
      tileOf[axis] = tile;
    auto axisAt = [&](size_t i) { return order.empty() ? i : order[i]; };

    Extents shape(rank);
    for (size_t i = 0; i < rank; ++i) {
      size_t axis = axisAt(i);
      shape[axis] = packed.getShape()[i] * tileOf[axis];
      int64_t spare = shape[axis] - plain.getShape()[axis];
      if (spare < 0 || spare >= tileOf[axis] || (spare && isPack && !filler))
        return fail(op) << "the shape " << formatExtents(plain.getShape())
                        << " does not agree with the packed shape "
                        << formatExtents(packed.getShape());
    }
    FailureOr<Array> whole = allocate(op, from.getElementType(), shape);
    if (failed(whole))
      return failure();
    Extents strides;
    for (size_t i = 0; i < rank; ++i)
      strides.push_back(whole->getStrides()[axisAt(i)] * tileOf[axisAt(i)]);
    for (int64_t axis : tiled)
      strides.push_back(whole->getStrides()[axis]);
    Array asPacked = whole->view(0, packed.getShape(), strides);
    Array asPlain = whole->view(0, plain.getShape(), whole->getStrides());

    if (filler)
      whole->fill(*filler);
    (isPack ? asPlain : asPacked).copyFrom(from);
    to.copyFrom(isPack ? asPacked : asPlain);
    return success();
  };
  return decodeOverwrite(decoder, op, relayout);
}

Step decodeLinalg(Decoder &decoder, Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return StructuredOp(decoder, structured);
  if (isa<linalg::IndexOp>(op)) // Its structured op sets it.
    return doNothing;
  if (auto pack = dyn_cast<linalg::PackOp>(op))
    return decodeRelayout(decoder, pack, pack.getPaddingValue());
  if (auto unpack = dyn_cast<linalg::UnPackOp>(op))
    return decodeRelayout(decoder, unpack, nullptr);
  if (auto known = dyn_cast<linalg::SoftmaxOp>(op);
      known && isa<FloatType>(known.getInputOperandType().getElementType()))
    return decodeOverwrite(
        decoder, op,
        [op, axis = known.getDimension()](const Array &from, const Array &to) {
          return softmax(op, from, to, axis);
        });
  return nullptr;
}

} // namespace raddle::reference
