//===- Affine.cpp - Affine expressions and the affine dialect -------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/IntegerSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <vector>

using namespace mlir;
using namespace mlir::affine;

namespace raddle::reference {

FailureOr<int64_t> evaluate(Operation *op, AffineExpr expr,
                            ArrayRef<int64_t> operands, unsigned numDims) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return operands[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return operands[numDims + symbol.getPosition()];

  auto binary = cast<AffineBinaryOpExpr>(expr);
  FailureOr<int64_t> a = evaluate(op, binary.getLHS(), operands, numDims);
  if (failed(a))
    return failure();
  FailureOr<int64_t> b = evaluate(op, binary.getRHS(), operands, numDims);
  if (failed(b))
    return failure();
  if (expr.getKind() == AffineExprKind::Add)
    return static_cast<int64_t>(static_cast<Bits>(*a) + *b);
  if (expr.getKind() == AffineExprKind::Mul)
    return static_cast<int64_t>(static_cast<Bits>(*a) * *b);
  if (*b <= 0)
    return fail(op) << "an affine expression divides by " << *b;
  if (expr.getKind() == AffineExprKind::Mod)
    return llvm::mod(*a, *b);
  if (expr.getKind() == AffineExprKind::FloorDiv)
    return llvm::divideFloorSigned(*a, *b);
  return llvm::divideCeilSigned(*a, *b);
}

namespace {

/// An affine map with its operands.
class AppliedMap {
public:
  AppliedMap(Decoder &decoder, Operation *op, AffineMap map, ValueRange values)
      : op(op), map(map), operands(decoder.getIndices(values)) {}

  FailureOr<Extents> evaluateAll(size_t lane = 0) const {
    Extents inputs = operands.read(lane);
    Extents results;
    for (AffineExpr expr : map.getResults()) {
      FailureOr<int64_t> value = evaluate(op, expr, inputs, map.getNumDims());
      if (failed(value))
        return failure();
      results.push_back(*value);
    }
    return results;
  }

  /// The largest or the smallest result.
  FailureOr<int64_t> evaluateBound(bool largest, size_t lane = 0) const {
    FailureOr<Extents> all = evaluateAll(lane);
    if (failed(all))
      return failure();
    return largest ? *llvm::max_element(*all) : *llvm::min_element(*all);
  }

private:
  Operation *op;
  AffineMap map;
  Indices operands;
};

/// The axes of an affine loop.
struct Box {
  std::vector<AppliedMap> lower;
  std::vector<AppliedMap> upper;
  Extents steps;
  Slots indices;

  LogicalResult run(Operation *op, const Step &body) const {
    Extents from;
    Extents to;
    for (auto [lowerMap, upperMap] : llvm::zip_equal(lower, upper)) {
      FailureOr<int64_t> start = lowerMap.evaluateBound(/*largest=*/true);
      FailureOr<int64_t> end = upperMap.evaluateBound(/*largest=*/false);
      if (failed(start) || failed(end))
        return failure();
      from.push_back(*start);
      to.push_back(*end);
    }
    return forEachPoint(op, from, to, steps, indices, body);
  }
};

} // namespace

/// affine.apply is the minimum of one result.
static Step decodeBound(Decoder &decoder, Operation *op, AffineMap map) {
  return [map = AppliedMap(decoder, op, map, op->getOperands()),
          largest = isa<AffineMaxOp>(op), lanes = decoder.getLanes(),
          result = decoder.getBits(op->getResult(0))] {
    for (size_t lane = 0; lane < *lanes; ++lane) {
      FailureOr<int64_t> value = map.evaluateBound(largest, lane);
      if (failed(value))
        return failure();
      result[lane] = *value;
    }
    return success();
  };
}

static Step decode(Decoder &decoder, AffineDelinearizeIndexOp op) {
  // The outermost element of the basis, if there is one, is only a promise.
  return [op,
          basis = decoder.getIndices(
              ArrayRef(op.getMixedBasis()).take_back(op.getNumResults() - 1)),
          linear = decoder.getBits(op.getLinearIndex()),
          results = decoder.getSlots(op.getResults())]() -> LogicalResult {
    auto rest = static_cast<int64_t>(*linear);
    Extents extents = basis.read();
    for (size_t axis = extents.size(); axis-- > 0;) {
      if (extents[axis] <= 0)
        return fail(op) << "the basis holds " << extents[axis];
      *results[axis + 1].bits = llvm::mod(rest, extents[axis]);
      rest = llvm::divideFloorSigned(rest, extents[axis]);
    }
    *results[0].bits = rest;
    return success();
  };
}

static Step decode(Decoder &decoder, AffineLinearizeIndexOp op) {
  return [point = decoder.getIndices(op.getMultiIndex()),
          basis =
              decoder.getIndices(ArrayRef(op.getMixedBasis())
                                     .take_back(op.getMultiIndex().size() - 1)),
          result = decoder.getBits(op)] {
    Bits linear = point.slots.empty() ? 0 : *point.slots[0];
    for (auto [axis, extent] : llvm::enumerate(basis.slots))
      linear = linear * *extent + *point.slots[axis + 1];
    *result = linear;
    return success();
  };
}

static Step decode(Decoder &decoder, AffineForOp op) {
  Box box{{{decoder, op, op.getLowerBoundMap(), op.getLowerBoundOperands()}},
          {{decoder, op, op.getUpperBoundMap(), op.getUpperBoundOperands()}},
          {op.getStepAsInt()},
          {decoder.getSlot(op.getInductionVar())}};
  return [op, box, inits = decoder.getUses(op.getInits()),
          carried = decoder.getSlots(op.getRegionIterArgs()),
          results = decoder.getSlots(op.getResults()),
          body = decoder.decodeRegion(op.getRegion(), op.getRegionIterArgs())] {
    transfer(inits, carried);
    if (failed(box.run(op, body)))
      return failure();
    transfer(carried, results);
    return success();
  };
}

static Step decode(Decoder &decoder, AffineParallelOp op) {
  Box box{{}, {}, Extents(op.getSteps()), decoder.getSlots(op.getIVs())};
  for (unsigned axis = 0; axis < op.getNumDims(); ++axis) {
    box.lower.emplace_back(decoder, op, op.getLowerBoundMap(axis),
                           op.getLowerBoundsOperands());
    box.upper.emplace_back(decoder, op, op.getUpperBoundMap(axis),
                           op.getUpperBoundsOperands());
  }
  OpBuilder builder(op.getContext());
  SmallVector<Bits> identities;
  std::vector<std::function<Bits(Bits, Bits)>> combiners;
  for (auto [reduction, result] :
       llvm::zip_equal(op.getReductions(), op.getResults())) {
    auto kind =
        *arith::symbolizeAtomicRMWKind(cast<IntegerAttr>(reduction).getInt());
    TypedAttr identity = arith::getIdentityValueAttr(kind, result.getType(),
                                                     builder, op.getLoc());
    if (!identity)
      return decoder.refuse(op, ": a reduction has no identity");
    identities.push_back(getBits(identity));
    combiners.push_back(decodeCombiner(decoder, kind, result));
  }
  Slots results = decoder.getSlots(op.getResults());
  Step body = decoder.decodeRegion(op.getRegion(), [&](Operation *yield) {
    return [=, terms = decoder.getSlots(yield->getOperands())] {
      for (auto [result, term, combine] :
           llvm::zip_equal(results, terms, combiners))
        *result.bits = combine(*result.bits, *term.bits);
      return success();
    };
  });
  return [op, box, results, identities, body = std::move(body)] {
    for (auto [result, identity] : llvm::zip_equal(results, identities))
      *result.bits = identity;
    return box.run(op, body);
  };
}

static Step decode(Decoder &decoder, AffineIfOp op) {
  IntegerSet set = op.getIntegerSet();
  auto map = AffineMap::get(set.getNumDims(), set.getNumSymbols(),
                            set.getConstraints(), op.getContext());
  return [set, constraints = AppliedMap(decoder, op, map, op.getOperands()),
          inside = decoder.decodeRegion(op.getThenRegion(), op.getResults()),
          outside = decoder.decodeRegion(op.getElseRegion(), op.getResults())] {
    FailureOr<Extents> values = constraints.evaluateAll();
    if (failed(values))
      return failure();
    for (auto [value, isEquality] :
         llvm::zip_equal(*values, set.getEqFlags())) {
      if (isEquality ? value != 0 : value < 0)
        return outside();
    }
    return inside();
  };
}

template <typename AccessOp>
static Step decodeAccess(Decoder &decoder, AccessOp op, Value element) {
  return [op, bits = decoder.getBits(element),
          map = AppliedMap(decoder, op, op.getAffineMap(), op.getMapOperands()),
          memory = decoder.getArray(op.getMemRef())] {
    FailureOr<Extents> point = map.evaluateAll();
    if (failed(point))
      return failure();
    FailureOr<int64_t> offset = locate(op, *memory, *point);
    if (failed(offset))
      return failure();
    if constexpr (std::is_same_v<AccessOp, AffineLoadOp>)
      *bits = memory->load(*offset);
    else
      memory->store(*offset, *bits);
    return success();
  };
}

Step decodeAffine(Decoder &decoder, Operation *op) {
  return TypeSwitch<Operation *, Step>(op)
      .Case<AffineApplyOp, AffineMinOp, AffineMaxOp>(
          [&](auto known) { return decodeBound(decoder, op, known.getMap()); })
      .Case<AffineDelinearizeIndexOp, AffineLinearizeIndexOp, AffineForOp,
            AffineParallelOp, AffineIfOp>(
          [&](auto known) { return decode(decoder, known); })
      .Case(
          [&](AffineLoadOp load) { return decodeAccess(decoder, load, load); })
      .Case([&](AffineStoreOp store) {
        return decodeAccess(decoder, store, store.getValue());
      })
      .Case([](AffinePrefetchOp) { return doNothing; })
      .Default(Step());
}

} // namespace raddle::reference
