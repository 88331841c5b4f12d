//===- ElementEmitter.cpp - Computes a fusion's elements ------------------===//

#include "pipeline/Schedule/Emit/ElementEmitter.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/Zeros.h"

using namespace mlir;
using namespace raddle;

template <typename Fn>
static SmallVector<Point, 1> mapPoints(ArrayRef<Point> points, Fn &&fn) {
  return llvm::map_to_vector<1>(points, fn);
}

ElementEmitter::ElementEmitter(OpBuilder &builder, FusionOp fusion,
                               ArrayRef<Buffer> buffers,
                               Assumptions &assumptions)
    : builder(builder), loc(fusion.getLoc()), fusion(fusion),
      index(builder, loc, assumptions), outermost(builder.getBlock()),
      described(buffers), assumptions(assumptions) {
  for (OpOperand &input : fusion.getInputsMutable())
    extents[fusion.getBody()->getArgument(input.getOperandNumber())] =
        index.liftAll(fusion.getMixedExtents(input));
  for (Operation &op : fusion.getBody()->without_terminator()) {
    for (OpResult result : op.getResults()) {
      Indices shape = inferExtents(result);
      for (auto [extent, size] : llvm::zip_equal(
               shape, cast<ShapedType>(result.getType()).getShape()))
        if (ShapedType::isStatic(size))
          extent = size;
      extents[result] = std::move(shape);
    }
  }
  for (const Buffer &buffer : buffers)
    this->buffers.push_back(buffer.lift(index));

  workCount = estimateCount(getExtents(fusion.getYielded().front()));
  for (auto op : fusion.getOps<linalg::GenericOp>())
    if (op.getNumReductionLoops() != 0)
      workCount = estimateCount(getLoopExtents(op));
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

ScopedMemo::Key ElementEmitter::getKey(Value tensor, const Point &point) {
  ScopedMemo::Key key{reinterpret_cast<intptr_t>(tensor.getAsOpaquePointer())};
  for (const LinearForm &i : point.indices)
    index.appendKey(key, i);
  return key;
}

Lanes ElementEmitter::evaluate(Value tensor, ArrayRef<Point> points) {
  if (auto found = provided.find(tensor); found != provided.end())
    return llvm::map_to_vector<4>(
        points, [&](const Point &point) { return found->second[point.row]; });

  SmallVector<ScopedMemo::Key, 0> keys, missingKeys;
  SmallVector<Point, 1> missing;
  for (const Point &point : points) {
    const ScopedMemo::Key &key = keys.emplace_back(getKey(tensor, point));
    if (!elements.lookup(builder, key) &&
        !llvm::is_contained(missingKeys, key)) {
      missingKeys.push_back(key);
      missing.push_back(point);
    }
  }
  if (!missing.empty())
    for (auto [key, value] :
         llvm::zip_equal(missingKeys, compute(tensor, missing)))
      elements.insert(key, value);
  return llvm::map_to_vector<4>(keys, [&](const ScopedMemo::Key &key) {
    return elements.lookup(builder, key);
  });
}

Lanes ElementEmitter::evaluate(OpOperand &operand, ArrayRef<Point> points) {
  AffineMap map = cast<linalg::GenericOp>(operand.getOwner())
                      .getMatchingIndexingMap(&operand);
  return evaluate(operand.get(), mapPoints(points, [&](const Point &point) {
                    return applyMap(map, point);
                  }));
}

Lanes ElementEmitter::compute(Value tensor, ArrayRef<Point> points) {
  if (auto input = dyn_cast<BlockArgument>(tensor))
    return load(input, points);
  Operation *op = tensor.getDefiningOp();
  Type type = getElementTypeOrSelf(tensor);
  if (isa<linalg::GenericOp>(op))
    return computeGeneric(cast<OpResult>(tensor), points);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return computeConcat(concat, concat.getInputs(), points);
  if (isa<tensor::EmptyOp>(op))
    return Lanes(points.size(), arith::ConstantOp::create(
                                    builder, loc, builder.getZeroAttr(type)));

  SmallVector<Point, 1> sources = mapPoints(
      points, [&](const Point &point) { return getSourcePoint(op, point); });
  auto readSource = [&](ArrayRef<Point> some) {
    return evaluate(op->getOperand(0), some);
  };
  auto pad = dyn_cast<tensor::PadOp>(op);
  if (!pad)
    return readSource(sources);
  return choose(
      type, sources,
      [&](const Point &source) { return isInsidePadding(pad, source); },
      readSource,
      [&](ArrayRef<Point> some) {
        return Lanes(some.size(), pad.getConstantPaddingValue());
      });
}

Lanes ElementEmitter::load(BlockArgument input, ArrayRef<Point> points) {
  const Buffer &buffer = buffers[input.getArgNumber()];
  Indices addresses;
  for (const Point &point : points)
    addresses.push_back(buffer.getAddress(index, point.indices));

  int64_t elementBytes = getElementBytes(input.getType());
  double count = estimateCount(getExtents(input));
  Traffic::Input &use = traffic.inputs[input];
  if (addresses.size() == 2 && addresses[1] - addresses[0] == 1) {
    use.isAdjacent = true;
    int64_t width = GpuTarget::kVectorBytes / elementBytes;
    traffic.adjacentBytes += count * elementBytes;
    if (traffic.vectorWidth == 0 || width < traffic.vectorWidth)
      traffic.vectorWidth = width;
  } else if (addresses.size() == 2) {
    use.isScattered = true;
    traffic.scatteredBytes += count * elementBytes;
  }

  Lanes values = createLoads(builder, loc, index, buffer.flat, addresses);
  ++use.loads;
  use.last = values.front();
  use.isNested |= builder.getBlock() != outermost;
  use.isLarge = 4 * count >= workCount;
  for (Value value : use.isLarge ? ArrayRef(values) : ArrayRef<Value>()) {
    traffic.loadedBytes += elementBytes;
    (value.getDefiningOp<memref::LoadOp>() ? traffic.singleBytes
                                           : traffic.vectorBytes) +=
        elementBytes;
  }
  return values;
}

Lanes ElementEmitter::computeGeneric(OpResult result, ArrayRef<Point> points) {
  auto op = cast<linalg::GenericOp>(result.getOwner());
  assert(op.getNumReductionLoops() == 0 && "a reduction must be provided");
  SmallVector<Point, 1> loops = mapPoints(
      points, [&](const Point &point) { return getLoopPoint(result, point); });
  SmallVector<Lanes> results =
      evaluatePayload(op, loops, llvm::SmallDenseMap<OpOperand *, Lanes>());
  for (auto [other, values] : llvm::zip_equal(op->getResults(), results))
    for (auto [point, value] : llvm::zip_equal(loops, values))
      elements.insert(
          getKey(other,
                 applyMap(op.getIndexingMapMatchingResult(other), point)),
          value);
  return results[result.getResultNumber()];
}

/// `points` count from the start of the first of `pieces`.
Lanes ElementEmitter::computeConcat(tensor::ConcatOp concat, ValueRange pieces,
                                    ArrayRef<Point> points) {
  if (pieces.size() == 1)
    return evaluate(pieces.front(), points);
  uint64_t axis = concat.getDim();
  size_t half = pieces.size() / 2;
  LinearForm middle = 0;
  for (Value piece : pieces.take_front(half))
    middle += getExtents(piece)[axis];
  return choose(
      concat.getType().getElementType(), points,
      [&](const Point &point) {
        return index.lessThan(point.indices[axis], middle);
      },
      [&](ArrayRef<Point> some) {
        return computeConcat(concat, pieces.take_front(half), some);
      },
      [&](ArrayRef<Point> some) {
        return computeConcat(concat, pieces.drop_front(half),
                             mapPoints(some, [&](Point point) {
                               point.indices[axis] += -middle;
                               return point;
                             }));
      });
}

/// Returns the types in which `count` elements leave a branch. Narrow ones go
/// in vectors, or LLVM would unpack and widen them inside, at a register for
/// each.
static SmallVector<Type> getBundleTypes(Type type, size_t count) {
  size_t bytes = getElementBytes(type);
  size_t limit =
      bytes < 4 && !type.isInteger(1) ? GpuTarget::kVectorBytes / bytes : 1;
  SmallVector<Type> types;
  for (size_t lanes = 0; count != 0; count -= lanes) {
    lanes = std::min(llvm::bit_floor(count), limit);
    types.push_back(lanes == 1 ? type : VectorType::get(lanes, type));
  }
  return types;
}

static void yieldAs(OpBuilder &builder, Location loc, TypeRange types,
                    ArrayRef<Value> elements) {
  SmallVector<Value> results;
  for (Type type : types) {
    auto vector = dyn_cast<VectorType>(type);
    ArrayRef<Value> some =
        elements.take_front(vector ? vector.getNumElements() : 1);
    results.push_back(
        vector ? vector::FromElementsOp::create(builder, loc, vector, some)
               : some.front());
    elements = elements.drop_front(some.size());
  }
  scf::YieldOp::create(builder, loc, results);
}

/// Branches once for each set of points that share a condition.
Lanes ElementEmitter::choose(Type type, ArrayRef<Point> points,
                             function_ref<Value(const Point &)> getCondition,
                             Evaluator whenTrue, Evaluator whenFalse) {
  llvm::MapVector<Value, SmallVector<size_t>> sets;
  for (auto [i, point] : llvm::enumerate(points))
    sets[getCondition(point)].push_back(i);

  Lanes values(points.size());
  for (auto &[condition, members] : sets) {
    SmallVector<Point, 1> some;
    for (size_t i : members)
      some.push_back(points[i]);
    Lanes chosen;
    if (condition) {
      SmallVector<Type> types = getBundleTypes(type, some.size());
      auto branch = scf::IfOp::create(builder, loc, types, condition,
                                      /*withElseRegion=*/true);
      builder.setInsertionPointToStart(branch.thenBlock());
      yieldAs(builder, loc, types, whenTrue(some));
      builder.setInsertionPointToStart(branch.elseBlock());
      yieldAs(builder, loc, types, whenFalse(some));
      builder.setInsertionPointAfter(branch);
      for (Value result : branch.getResults()) {
        if (auto vector = dyn_cast<VectorType>(result.getType()))
          for (int64_t lane : llvm::seq(vector.getNumElements()))
            chosen.push_back(
                vector::ExtractOp::create(builder, loc, result, lane));
        else
          chosen.push_back(result);
      }
    } else {
      chosen = whenTrue(some);
    }
    for (auto [i, value] : llvm::zip_equal(members, chosen))
      values[i] = value;
  }
  return values;
}

//===----------------------------------------------------------------------===//
// Outputs, places and rehearsals
//===----------------------------------------------------------------------===//

Lanes ElementEmitter::evaluateOutput(int64_t output, ArrayRef<Point> points,
                                     ArrayRef<LinearForm> space) {
  Value tensor = fusion.getYielded()[output];
  return evaluate(tensor, mapPoints(points, [&](const Point &point) {
                    return Point{
                        index.reshape(point.indices, space, getExtents(tensor)),
                        point.row};
                  }));
}

ElementEmitter::Place ElementEmitter::locateOutput(int64_t output,
                                                   const Point &point,
                                                   ArrayRef<LinearForm> space) {
  const Buffer &buffer = getOutput(output);
  Indices own = index.reshape(point.indices, space,
                              getExtents(fusion.getYielded()[output]));
  return {buffer.flat, buffer.getAddress(index, own), {}};
}

void ElementEmitter::store(ArrayRef<int64_t> outputs, ArrayRef<Point> points,
                           ArrayRef<LinearForm> space) {
  SmallVector<std::pair<Indices, Lanes>, 1> writes;
  for (int64_t output : outputs) {
    auto &[addresses, values] =
        writes.emplace_back(Indices(), evaluateOutput(output, points, space));
    for (const Point &point : points)
      addresses.push_back(locateOutput(output, point, space).address);
  }
  for (auto [output, write] : llvm::zip_equal(outputs, writes)) {
    Value flat = getOutput(output).flat;
    int64_t singles =
        createStores(builder, loc, index, flat, write.first, write.second);
    int64_t elementBytes = getElementBytes(flat.getType());
    traffic.singleBytes += singles * elementBytes;
    traffic.vectorBytes += (std::ssize(points) - singles) * elementBytes;
  }
}

void ElementEmitter::storeAll(ArrayRef<Point> points) {
  store(llvm::to_vector(llvm::seq<int64_t>(fusion.getOutputs().size())), points,
        getExtents(fusion.getYielded().front()));
}

std::optional<ElementEmitter::Place>
ElementEmitter::locate(OpOperand &operand, const Point &point) {
  auto op = cast<linalg::GenericOp>(operand.getOwner());
  return locate(operand.get(),
                applyMap(op.getMatchingIndexingMap(&operand), point));
}

std::optional<ElementEmitter::Place>
ElementEmitter::locate(Value tensor, const Point &point) {
  if (auto input = dyn_cast<BlockArgument>(tensor)) {
    const Buffer &buffer = buffers[input.getArgNumber()];
    return Place{buffer.flat, buffer.getAddress(index, point.indices), {}};
  }
  auto result = cast<OpResult>(tensor);
  Operation *op = result.getOwner();
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    Block *payload = generic.getBody();
    auto element = dyn_cast<BlockArgument>(
        payload->getTerminator()->getOperand(result.getResultNumber()));
    if (!llvm::hasSingleElement(*payload) || !element ||
        element.getOwner() != payload)
      return std::nullopt;
    return locate(*generic.getMatchingOpOperand(element),
                  getLoopPoint(result, point));
  }
  if (isa<tensor::ConcatOp, tensor::EmptyOp>(op))
    return std::nullopt;

  Point source = getSourcePoint(op, point);
  std::optional<Place> place = locate(op->getOperand(0), source);
  auto pad = dyn_cast<tensor::PadOp>(op);
  if (!place || !pad)
    return place;
  if (!isZeroBits(pad.getConstantPaddingValue()))
    return std::nullopt;
  place->isStored = index.both(place->isStored, isInsidePadding(pad, source));
  return place;
}

Traffic ElementEmitter::rehearse(function_ref<void(ElementEmitter &)> emit) {
  auto stage = scf::ExecuteRegionOp::create(builder, loc, TypeRange());
  auto inner = OpBuilder::atBlockEnd(&stage.getRegion().emplaceBlock());
  Assumptions tentative = assumptions;
  ElementEmitter understudy(inner, fusion, described, tentative);
  for (auto reduction : fusion.getOps<linalg::GenericOp>())
    if (reduction.getNumReductionLoops() != 0)
      for (Value result : reduction.getResults())
        understudy.provide(
            result, Lanes(2, ub::PoisonOp::create(
                                 inner, loc, getElementTypeOrSelf(result))));
  emit(understudy);
  assumptions.areMissed |= tentative.areMissed;
  stage.erase();
  return understudy.traffic;
}

LinearForm ElementEmitter::getUnknown() {
  return index.declare(ub::PoisonOp::create(builder, loc, index.getType()));
}

SmallVector<Point, 0>
ElementEmitter::getNeighbours(ArrayRef<LinearForm> extents, size_t axis) {
  Point first;
  for (const LinearForm &extent : extents)
    first.indices.push_back(
        extent == 1 ? 0 : getUnknown() * GpuTarget::kVectorBytes);
  SmallVector<Point, 0> pair(2, first);
  pair.back().indices[axis] += 1;
  return pair;
}
