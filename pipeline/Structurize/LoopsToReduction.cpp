//===- LoopsToReduction.cpp - Loops that accumulate -----------------------===//
//
// A nest whose carried scalars each take one associative step a trip, perhaps
// under a condition, becomes a linalg.generic with reduction loops. So does a
// search for an extreme element and its position.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Structurize/Loops.h"

using namespace mlir;
using namespace raddle;

namespace {
/// How a carried scalar is updated: by `combiner(carried, term)`, by a choice
/// between that and the old value, or by a choice of the more extreme value.
struct Update {
  Operation *combiner = nullptr;
  /// The operand of an arith.select or an scf.yield that keeps the old value.
  OpOperand *kept = nullptr;
  /// The other one.
  OpOperand *taken = nullptr;
  /// For `x > carried ? x : carried` and the like, the op that does the same.
  StringRef extreme = {};
};
} // namespace

static std::optional<TypedAttr> getNeutral(Operation *op) {
  if (isa<arith::SubIOp, arith::SubFOp, arith::XOrIOp>(op))
    return Builder(op->getContext()).getZeroAttr(op->getResult(0).getType());
  if (isa<arith::AddIOp, arith::AddFOp, arith::MulIOp, arith::MulFOp,
          arith::AndIOp, arith::OrIOp, arith::MaxSIOp, arith::MinSIOp,
          arith::MaxUIOp, arith::MinUIOp, arith::MaximumFOp, arith::MinimumFOp,
          arith::MaxNumFOp, arith::MinNumFOp>(op) &&
      !op->getResult(0).getType().isIndex())
    return arith::getNeutralElement(op);
  if (isa<arith::AddIOp>(op))
    return Builder(op->getContext()).getIndexAttr(0);
  return std::nullopt;
}

/// Returns the op that gives `next`, if it combines `carried` with a term.
static Operation *matchCombiner(Value next, Value carried) {
  Operation *op = next.getDefiningOp();
  if (!op || !next.hasOneUse() || !getNeutral(op) ||
      llvm::count(op->getOperands(), carried) != 1)
    return nullptr;
  return op->getOperand(0) == carried || op->hasTrait<OpTrait::IsCommutative>()
             ? op
             : nullptr;
}

/// Returns the op that equals `select`, if that keeps the larger or the smaller
/// of `carried` and `term`. For floats, a term that is NaN must lose.
static StringRef matchExtreme(arith::SelectOp select, Value carried,
                              Value term) {
  Operation *compare = select.getCondition().getDefiningOp();
  if (!isa_and_present<arith::CmpIOp, arith::CmpFOp>(compare) ||
      !compare->hasOneUse() ||
      !llvm::is_contained(compare->getOperands(), carried) ||
      !llvm::is_contained(compare->getOperands(), term))
    return {};
  // Such as "sgt" or "ole": a kind, a direction, and whether equals count.
  StringRef predicate =
      isa<arith::CmpIOp>(compare)
          ? stringifyEnum(cast<arith::CmpIOp>(compare).getPredicate())
          : stringifyEnum(cast<arith::CmpFOp>(compare).getPredicate());
  if (predicate.size() != 3 || (predicate[1] != 'g' && predicate[1] != 'l'))
    return {};
  bool isMax = (predicate[1] == 'g') ==
               (select.getTrueValue() == compare->getOperand(0));
  if (isa<arith::CmpFOp>(compare)) {
    if ((predicate[0] == 'o') != (select.getTrueValue() == term))
      return {};
    return isMax ? arith::MaxNumFOp::getOperationName()
                 : arith::MinNumFOp::getOperationName();
  }
  if (predicate[0] == 's')
    return isMax ? arith::MaxSIOp::getOperationName()
                 : arith::MinSIOp::getOperationName();
  return isMax ? arith::MaxUIOp::getOperationName()
               : arith::MinUIOp::getOperationName();
}

static std::optional<Update> matchUpdate(Value next, Value carried) {
  if (!carried.getType().isIntOrIndexOrFloat() || !next.hasOneUse())
    return std::nullopt;
  if (auto fma = next.getDefiningOp<math::FmaOp>();
      fma && fma.getC() == carried && carried.hasOneUse())
    return Update{fma};
  if (Operation *combiner = matchCombiner(next, carried))
    return carried.hasOneUse() ? std::optional(Update{combiner}) : std::nullopt;

  Update update;
  auto select = next.getDefiningOp<arith::SelectOp>();
  if (select) {
    update.taken = &select.getTrueValueMutable();
    update.kept = &select.getFalseValueMutable();
  } else if (auto branch = next.getDefiningOp<scf::IfOp>()) {
    unsigned index = cast<OpResult>(next).getResultNumber();
    update.taken = &branch.thenYield()->getOpOperand(index);
    update.kept = &branch.elseYield()->getOpOperand(index);
  } else {
    return std::nullopt;
  }
  if (update.taken->get() == carried)
    std::swap(update.taken, update.kept);
  if (update.kept->get() != carried || !carried.hasNUses(2))
    return std::nullopt;
  update.combiner = matchCombiner(update.taken->get(), carried);
  if (!update.combiner && select)
    update.extreme = matchExtreme(select, carried, update.taken->get());
  if (!update.combiner && update.extreme.empty())
    return std::nullopt;
  return update;
}

/// Returns true if `loop` carries the best element so far and its position, and
/// one comparison replaces both. Schedule knows when that can be split.
static bool isSearch(scf::ForOp loop) {
  if (loop.getNumResults() != 2)
    return false;
  SmallVector<Value> conditions;
  for (auto [next, carried] :
       llvm::zip_equal(loop.getYieldedValues(), loop.getRegionIterArgs())) {
    auto select = next.getDefiningOp<arith::SelectOp>();
    if (!select || select.getFalseValue() != carried)
      return false;
    conditions.push_back(select.getCondition());
  }
  return conditions[0] == conditions[1] &&
         llvm::any_of(loop.getRegionIterArgs(), [&](Value best) {
           return llvm::is_contained(best.getUsers(),
                                     conditions[0].getDefiningOp());
         });
}

/// Rewrites the update that `yielded` holds as one op on the carried value.
static void normalize(const Update &update, OpOperand &yielded, Value carried) {
  OpBuilder builder(yielded.getOwner());
  if (auto fma = dyn_cast_if_present<math::FmaOp>(update.combiner)) {
    Value product =
        arith::MulFOp::create(builder, fma.getLoc(), fma.getA(), fma.getB());
    yielded.set(arith::AddFOp::create(builder, fma.getLoc(), carried, product));
    fma.erase();
  }
  if (!update.kept)
    return;
  Value next = yielded.get();
  if (!update.combiner) {
    yielded.set(builder
                    .create(next.getLoc(),
                            builder.getStringAttr(update.extreme),
                            {carried, update.taken->get()}, carried.getType())
                    ->getResult(0));
    return;
  }
  Operation *combiner = update.combiner;
  update.taken->set(combiner->getOperand(combiner->getOperand(0) == carried));
  builder.setInsertionPoint(next.getDefiningOp());
  update.kept->set(
      arith::ConstantOp::create(builder, next.getLoc(), *getNeutral(combiner)));
  combiner->setOperands({carried, next});
  combiner->moveBefore(yielded.getOwner());
  yielded.set(combiner->getResult(0));
}

bool raddle::onlyAccumulates(LoopNest nest, unsigned position) {
  scf::ForOp innermost = nest.back();
  return matchUpdate(innermost.getYieldedValues()[position],
                     innermost.getRegionIterArg(position))
      .has_value();
}

void raddle::deferAccumulation(LoopNest nest, unsigned position) {
  scf::ForOp outermost = nest.front(), innermost = nest.back();
  Value carried = innermost.getRegionIterArg(position);
  OpOperand &yielded =
      innermost.getBody()->getTerminator()->getOpOperand(position);
  Update update = matchUpdate(yielded.get(), carried).value_or(Update());
  // The ops that take the term in, users first.
  SmallVector<Operation *, 2> step;
  Value term;
  if (update.combiner) {
    normalize(update, yielded, carried);
    Operation *combiner = yielded.get().getDefiningOp();
    step = {combiner};
    term = combiner->getOperand(combiner->getOperand(0) == carried);
  } else {
    auto select = cast<arith::SelectOp>(update.taken->getOwner());
    step = {select, select.getCondition().getDefiningOp()};
    term = update.taken->get();
  }

  OpBuilder builder(outermost), inside(yielded.getOwner());
  Location loc = outermost.getLoc();
  SmallVector<Value> trips, indices;
  for (scf::ForOp loop : nest) {
    trips.push_back(createTripCount(builder, loop));
    indices.push_back(arith::SubIOp::create(inside, loc, loop.getInductionVar(),
                                            loop.getLowerBound()));
  }
  Value empty = tensor::EmptyOp::create(builder, loc, getAsOpFoldResult(trips),
                                        term.getType());

  builder.setInsertionPointAfter(outermost);
  SmallVector<Value> zeros(nest.size(),
                           arith::ConstantIndexOp::create(builder, loc, 0));
  SmallVector<Value> ones(nest.size(),
                          arith::ConstantIndexOp::create(builder, loc, 1));
  tensor::ExtractOp read;
  Value terms = outermost.getResult(position);
  scf::LoopNest sum = scf::buildLoopNest(
      builder, loc, zeros, trips, ones, outermost.getInitArgs()[position],
      [&](OpBuilder &body, Location, ValueRange counters, ValueRange partial) {
        read = tensor::ExtractOp::create(body, loc, empty, counters);
        IRMapping mapping;
        mapping.map(carried, partial.front());
        mapping.map(term, read.getResult());
        for (Operation *op : llvm::reverse(step))
          body.clone(*op, mapping);
        return scf::ValueVector{mapping.lookup(yielded.get())};
      });
  terms.replaceAllUsesWith(sum.results.front());
  read.getTensorMutable().assign(terms);

  outermost.getInitArgsMutable()[position].set(empty);
  for (scf::ForOp loop : nest) {
    loop.getRegionIterArg(position).setType(empty.getType());
    loop.getResult(position).setType(empty.getType());
  }
  yielded.set(tensor::InsertOp::create(inside, loc, term, carried, indices));
  for (Operation *op : step)
    op->erase();
  (void)convertToReduction(sum.loops);
}

LogicalResult raddle::convertToReduction(LoopNest nest) {
  scf::ForOp outermost = nest.front(), innermost = nest.back();
  SmallVector<Update> updates;
  for (auto [next, carried] : llvm::zip_equal(innermost.getYieldedValues(),
                                              innermost.getRegionIterArgs())) {
    std::optional<Update> update = matchUpdate(next, carried);
    if (!update && !isSearch(innermost))
      return failure();
    updates.push_back(update.value_or(Update()));
  }
  WalkResult onlyReads = outermost.walk([](Operation *op) {
    return isa<tensor::InsertOp, memref::LoadOp, memref::StoreOp>(op) ||
                   llvm::any_of(op->getResultTypes(), llvm::IsaPred<ShapedType>)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (updates.empty() || onlyReads.wasInterrupted())
    return failure();
  for (auto [update, yielded, carried] :
       llvm::zip_equal(updates, *innermost.getYieldedValuesMutable(),
                       innermost.getRegionIterArgs()))
    normalize(update, yielded, carried);

  // An input that is never read gives the loops their extents.
  OpBuilder builder(outermost);
  Location loc = outermost.getLoc();
  auto trips = llvm::map_to_vector(nest, [&](scf::ForOp loop) {
    return getAsOpFoldResult(createTripCount(builder, loop));
  });
  Value space =
      tensor::EmptyOp::create(builder, loc, trips, builder.getI1Type());
  SmallVector<AffineMap> maps = {builder.getMultiDimIdentityMap(nest.size())};
  SmallVector<Value> inits;
  for (Value init : outermost.getInitArgs()) {
    inits.push_back(tensor::FromElementsOp::create(
        builder, loc, RankedTensorType::get({}, init.getType()), init));
    maps.push_back(AffineMap::get(nest.size(), 0, builder.getContext()));
  }
  auto generic = linalg::GenericOp::create(
      builder, loc, ValueRange(inits).getTypes(), space, inits, maps,
      SmallVector<utils::IteratorType>(nest.size(),
                                       utils::IteratorType::reduction),
      [&](OpBuilder &body, Location, ValueRange arguments) {
        SmallVector<Value> counters;
        for (scf::ForOp loop : nest) {
          Value trip = linalg::IndexOp::create(body, loc, counters.size());
          counters.push_back(arith::AddIOp::create(
              body, loc, arith::MulIOp::create(body, loc, trip, loop.getStep()),
              loop.getLowerBound()));
        }
        auto yield = linalg::YieldOp::create(body, loc, arguments.drop_front());
        yield->setOperands(
            moveBodies(nest, yield, counters, arguments.drop_front()));
      });

  for (auto [update, result, init, reduced] :
       llvm::zip_equal(updates, outermost.getResults(), outermost.getInitArgs(),
                       generic.getResults())) {
    Value total =
        tensor::ExtractOp::create(builder, loc, reduced, ValueRange());
    // No comparison would have replaced a first value that is NaN.
    if (!update.extreme.empty() && isa<FloatType>(init.getType())) {
      Value isNan = arith::CmpFOp::create(
          builder, loc, arith::CmpFPredicate::UNO, init, init);
      total = arith::SelectOp::create(builder, loc, isNan, init, total);
    }
    result.replaceAllUsesWith(total);
  }
  outermost.erase();
  return success();
}
