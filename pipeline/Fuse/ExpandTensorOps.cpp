//===- ExpandTensorOps.cpp - Rewrite tensor ops in terms of a few ---------===//
//
// Needs:      structured control flow.
// Guarantees: tensors are computed only by `linalg.generic`, `tensor.pad` with
//             one value, `tensor.concat`, and collapses and expansions.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Fuse/Builders.h"
#include "pipeline/Fuse/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace raddle {
#define GEN_PASS_DEF_EXPANDTENSOROPSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

namespace {

/// Each `expand` builds, before its op, the value that replaces it, or returns
/// null to leave the op alone.
class Expander {
public:
  explicit Expander(Operation *op) : builder(op), loc(op->getLoc()), op(op) {}

  void run();

private:
  Value expand(arith::ConstantOp constant);
  Value expand(bufferization::AllocTensorOp alloc);
  Value expand(bufferization::MaterializeInDestinationOp materialize);
  Value expand(linalg::PackOp pack);
  Value expand(linalg::SoftmaxOp softmax);
  Value expand(linalg::UnPackOp unpack);
  Value expand(tensor::BitcastOp bitcast);
  Value expand(tensor::DimOp dim);
  Value expand(tensor::FromElementsOp fromElements);
  Value expand(tensor::GatherOp gather);
  Value expand(tensor::GenerateOp generateOp);
  Value expand(tensor::PadOp pad);
  Value expand(tensor::RankOp rank);
  Value expand(tensor::ReshapeOp reshape);
  Value expand(tensor::ScatterOp scatter);
  Value expand(tensor::SplatOp splat);
  void generalize(linalg::LinalgOp named);
  void expandElementwise();

  RankedTensorType getResultType() const {
    return cast<RankedTensorType>(op->getResult(0).getType());
  }
  SmallVector<OpFoldResult> getExtents(Value tensor) {
    return tensor::getMixedSizes(builder, loc, tensor);
  }
  SmallVector<OpFoldResult> getResultExtents(ValueRange dynamic) {
    return getMixedValues(getResultType().getShape(), dynamic, builder);
  }
  Value generate(ArrayRef<OpFoldResult> extents,
                 function_ref<Value(ValueRange)> element) {
    return createGenerate(builder, loc, getResultType(), extents, element);
  }
  Value index(OpFoldResult value) {
    return getValueOrCreateConstantIndexOp(builder, loc, value);
  }
  Value index(int64_t value) { return index(builder.getIndexAttr(value)); }
  template <typename OpTy, typename... Args>
  Value make(Args &&...args) {
    return builder.createOrFold<OpTy>(loc, std::forward<Args>(args)...);
  }
  Value extractIndex(Value tensor, ValueRange at) {
    return getValueOrCreateCastToIndexLike(builder, loc, builder.getIndexType(),
                                           make<tensor::ExtractOp>(tensor, at));
  }
  Value pick(Value position, ValueRange choices, int64_t first = 0);
  Value inlineBody(Block &body, ValueRange arguments);
  Value readOr(Value source, ValueRange at, function_ref<Value()> otherwise);
  SmallVector<Value> getGatheredIndices(Value whole, Value coordinates,
                                        ArrayRef<int64_t> axes, ValueRange at);

  OpBuilder builder;
  Location loc;
  Operation *op;
};

} // namespace

/// Selects `choices[position - first]` by bisection.
Value Expander::pick(Value position, ValueRange choices, int64_t first) {
  if (llvm::all_equal(choices))
    return choices.front();
  int64_t half = choices.size() / 2;
  Value isLow = make<arith::CmpIOp>(arith::CmpIPredicate::ult, position,
                                    index(first + half));
  Value low = pick(position, choices.take_front(half), first);
  Value high = pick(position, choices.drop_front(half), first + half);
  return make<arith::SelectOp>(isLow, low, high);
}

/// Moves the ops of `body` here, and returns what it yielded.
Value Expander::inlineBody(Block &body, ValueRange arguments) {
  for (auto [parameter, argument] : llvm::zip(body.getArguments(), arguments))
    parameter.replaceAllUsesWith(argument);
  builder.getBlock()->getOperations().splice(builder.getInsertionPoint(),
                                             body.getOperations(), body.begin(),
                                             std::prev(body.end()));
  return body.getTerminator()->getOperand(0);
}

/// Reads an element if there is one `at` these indices.
Value Expander::readOr(Value source, ValueRange at,
                       function_ref<Value()> otherwise) {
  Value isInside = make<arith::ConstantIntOp>(1, 1);
  for (auto [i, extent] : llvm::zip_equal(at, getExtents(source)))
    isInside = make<arith::AndIOp>(
        make<arith::CmpIOp>(arith::CmpIPredicate::ult, i, index(extent)),
        isInside);
  auto branch = scf::IfOp::create(builder, loc, getElementTypeOrSelf(source),
                                  isInside, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(builder, loc, make<tensor::ExtractOp>(source, at));
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, loc, otherwise());
  return branch.getResult(0);
}

Value Expander::expand(arith::ConstantOp constant) {
  auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
  if (!splat)
    return {};
  return generate(getResultExtents({}), [&](ValueRange) {
    return make<arith::ConstantOp>(splat.getSplatValue<TypedAttr>());
  });
}

Value Expander::expand(bufferization::AllocTensorOp alloc) {
  Value source = alloc.getCopy();
  if (!alloc.getMemorySpace())
    return source ? source
                  : createEmpty(builder, loc, getResultType(),
                                getResultExtents(alloc.getDynamicSizes()));
  if (!source)
    return {};
  SmallVector<Value> sizes =
      tensor::createDynamicDimValues(builder, loc, source);
  auto placed = bufferization::AllocTensorOp::create(builder, loc,
                                                     alloc.getType(), sizes);
  placed.setMemorySpaceAttr(alloc.getMemorySpaceAttr());
  return linalg::CopyOp::create(builder, loc, source, placed.getResult())
      .getResult(0);
}

Value Expander::expand(bufferization::MaterializeInDestinationOp materialize) {
  if (!isa<TensorType>(materialize.getDest().getType()))
    return {};
  return linalg::CopyOp::create(builder, loc, materialize.getSource(),
                                materialize.getDest())
      .getResult(0);
}

Value Expander::expand(linalg::PackOp pack) {
  int64_t rank = pack.getSourceRank();
  return generate(getExtents(pack.getDest()), [&](ValueRange at) -> Value {
    SmallVector<Value> source(at.take_front(rank));
    if (ArrayRef<int64_t> order = pack.getOuterDimsPerm(); !order.empty())
      applyPermutationToVector(source, invertPermutationVector(order));
    for (auto [axis, tile, inner] : llvm::zip_equal(
             pack.getInnerDimsPos(), pack.getMixedTiles(), at.drop_front(rank)))
      source[axis] = make<arith::AddIOp>(
          make<arith::MulIOp>(source[axis], index(tile)), inner);
    if (Value padding = pack.getPaddingValue())
      return readOr(pack.getSource(), source, [&] { return padding; });
    return make<tensor::ExtractOp>(pack.getSource(), source);
  });
}

Value Expander::expand(linalg::UnPackOp unpack) {
  return generate(getExtents(unpack.getDest()), [&](ValueRange at) {
    SmallVector<Value> outer(at), inner;
    for (auto [axis, tile] :
         llvm::zip_equal(unpack.getInnerDimsPos(), unpack.getMixedTiles())) {
      outer[axis] = make<arith::DivUIOp>(at[axis], index(tile));
      inner.push_back(make<arith::RemUIOp>(at[axis], index(tile)));
    }
    if (!unpack.getOuterDimsPerm().empty())
      applyPermutationToVector(outer, unpack.getOuterDimsPerm());
    llvm::append_range(outer, inner);
    return make<tensor::ExtractOp>(unpack.getSource(), outer);
  });
}

Value Expander::expand(linalg::SoftmaxOp softmax) {
  return softmax.decomposeOperation(builder)->front();
}

Value Expander::expand(tensor::BitcastOp bitcast) {
  return make<arith::BitcastOp>(bitcast.getType(), bitcast.getSource());
}

Value Expander::expand(tensor::DimOp dim) {
  std::optional<int64_t> axis = dim.getConstantIndex();
  if (axis >= 0 && axis < dim.getSource().getType().getRank())
    return {};
  SmallVector<Value> extents = getValueOrCreateConstantIndexOp(
      builder, loc, getExtents(dim.getSource()));
  cf::AssertOp::create(builder, loc,
                       make<arith::CmpIOp>(arith::CmpIPredicate::ult,
                                           dim.getIndex(),
                                           index(extents.size())),
                       "the tensor has no such dimension");
  return extents.empty() ? index(0) : pick(dim.getIndex(), extents);
}

Value Expander::expand(tensor::FromElementsOp fromElements) {
  if (fromElements.getElements().empty())
    return createEmpty(builder, loc, getResultType(), getResultExtents({}));
  return generate(getResultExtents({}), [&](ValueRange at) {
    Value position = index(0);
    for (auto [i, size] : llvm::zip_equal(at, getResultType().getShape()))
      position =
          make<arith::AddIOp>(i, make<arith::MulIOp>(position, index(size)));
    return pick(position, fromElements.getElements());
  });
}

/// Maps indices of the gathered (or to be scattered) tensor to those of the
/// `whole`: `coordinates` supplies the `axes`, and the rest pass through.
SmallVector<Value> Expander::getGatheredIndices(Value whole, Value coordinates,
                                                ArrayRef<int64_t> axes,
                                                ValueRange at) {
  size_t rank = cast<ShapedType>(whole.getType()).getRank();
  size_t batchRank = cast<ShapedType>(coordinates.getType()).getRank() - 1;
  ValueRange rest = at.drop_front(batchRank);
  bool keepsUnitAxes = rest.size() == rank;
  SmallVector<Value> indices;
  for (size_t axis = 0, next = 0; axis < rank; ++axis) {
    const int64_t *found = llvm::find(axes, axis);
    if (found == axes.end()) {
      indices.push_back(rest[next++]);
      continue;
    }
    SmallVector<Value> place(at.take_front(batchRank));
    place.push_back(index(found - axes.begin()));
    indices.push_back(extractIndex(coordinates, place));
    next += keepsUnitAxes;
  }
  return indices;
}

Value Expander::expand(tensor::GatherOp gather) {
  SmallVector<OpFoldResult> extents = getExtents(gather.getIndices());
  extents.pop_back();
  SmallVector<OpFoldResult> source = getExtents(gather.getSource());
  bool keepsUnitAxes = static_cast<size_t>(getResultType().getRank()) ==
                       extents.size() + source.size();
  for (auto [axis, extent] : llvm::enumerate(source)) {
    if (!llvm::is_contained(gather.getGatherDims(), axis))
      extents.push_back(extent);
    else if (keepsUnitAxes)
      extents.push_back(builder.getIndexAttr(1));
  }
  return generate(extents, [&](ValueRange at) {
    return make<tensor::ExtractOp>(
        gather.getSource(),
        getGatheredIndices(gather.getSource(), gather.getIndices(),
                           gather.getGatherDims(), at));
  });
}

/// A scatter's coordinates are unique, so its elements are independent.
Value Expander::expand(tensor::ScatterOp scatter) {
  SmallVector<OpFoldResult> extents = getExtents(scatter.getSource());
  size_t rank = extents.size();
  if (extents.empty())
    extents.push_back(builder.getIndexAttr(1));
  auto forall = scf::ForallOp::create(builder, loc, extents, scatter.getDest(),
                                      std::nullopt);
  builder.setInsertionPoint(forall.getTerminator());
  SmallVector<Value> at = forall.getInductionVars();
  at.truncate(rank);
  SmallVector<Value> target = getGatheredIndices(
      scatter.getDest(), scatter.getIndices(), scatter.getScatterDims(), at);
  Value element = make<tensor::ExtractOp>(scatter.getSource(), at);
  Value cell = tensor::FromElementsOp::create(
      builder, loc, RankedTensorType::get({}, element.getType()), element);
  SmallVector<OpFoldResult> ones(target.size(), builder.getIndexAttr(1));
  builder.setInsertionPointToStart(forall.getTerminator().getBody());
  tensor::ParallelInsertSliceOp::create(builder, loc, cell,
                                        forall.getRegionOutArgs().front(),
                                        getAsOpFoldResult(target), ones, ones);
  return forall.getResult(0);
}

Value Expander::expand(tensor::GenerateOp generateOp) {
  return generate(getResultExtents(generateOp.getDynamicExtents()),
                  [&](ValueRange at) {
                    return inlineBody(generateOp.getBody().front(), at);
                  });
}

Value Expander::expand(tensor::PadOp pad) {
  Block &body = pad.getRegion().front();
  if (llvm::all_of(body.without_terminator(),
                   llvm::IsaPred<arith::ConstantOp>) &&
      pad.getConstantPaddingValue()) {
    inlineBody(body, {});
    return {};
  }
  SmallVector<Value> low =
      getValueOrCreateConstantIndexOp(builder, loc, pad.getMixedLowPad());
  SmallVector<OpFoldResult> extents;
  for (auto [before, inner, after] :
       llvm::zip_equal(low, getExtents(pad.getSource()), pad.getMixedHighPad()))
    extents.push_back(make<arith::AddIOp>(
        make<arith::AddIOp>(index(inner), before), index(after)));
  return generate(extents, [&](ValueRange at) {
    SmallVector<Value> source;
    for (auto [i, before] : llvm::zip_equal(at, low))
      source.push_back(make<arith::SubIOp>(i, before));
    return readOr(pad.getSource(), source,
                  [&] { return inlineBody(body, at); });
  });
}

Value Expander::expand(tensor::RankOp rank) {
  return index(cast<ShapedType>(rank.getTensor().getType()).getRank());
}

Value Expander::expand(tensor::ReshapeOp reshape) {
  auto inOneGroup = [](int64_t rank) {
    return SmallVector<ReassociationIndices>(
        rank > 0, llvm::to_vector<2>(llvm::seq(rank)));
  };
  RankedTensorType type = getResultType();
  SmallVector<OpFoldResult> extents;
  for (auto [axis, size] : llvm::enumerate(type.getShape()))
    extents.push_back(ShapedType::isStatic(size)
                          ? OpFoldResult(builder.getIndexAttr(size))
                          : extractIndex(reshape.getShape(), index(axis)));

  // By way of a vector, or of a single element where either side has rank 0.
  Value flat = reshape.getSource();
  int64_t rank = cast<ShapedType>(flat.getType()).getRank();
  if (rank > 1)
    flat = make<tensor::CollapseShapeOp>(flat, inOneGroup(rank));
  if (rank == 0)
    flat = make<tensor::ExpandShapeOp>(type.clone({1}), flat, inOneGroup(0));
  flat = make<tensor::CastOp>(
      type.clone({type.hasStaticShape() ? type.getNumElements()
                                        : ShapedType::kDynamic}),
      flat);
  if (type.getRank() == 0)
    return make<tensor::CollapseShapeOp>(type, flat, inOneGroup(0));
  return tensor::ExpandShapeOp::create(builder, loc, type, flat,
                                       inOneGroup(type.getRank()), extents);
}

Value Expander::expand(tensor::SplatOp splat) {
  return generate(getResultExtents(splat.getDynamicSizes()),
                  [&](ValueRange) { return splat.getInput(); });
}

void Expander::generalize(linalg::LinalgOp named) {
  auto generic = linalg::GenericOp::create(
      builder, loc, op->getResultTypes(), named.getDpsInputs(),
      named.getDpsInits(), named.getIndexingMapsArray(),
      named.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  op->replaceAllUsesWith(generic);
  op->erase();
}

void Expander::expandElementwise() {
  SmallVector<OpFoldResult> extents = getExtents(*llvm::find_if(
      op->getOperands(), [](Value v) { return isa<TensorType>(v.getType()); }));
  SmallVector<Value> inits;
  for (Type type : op->getResultTypes())
    inits.push_back(
        createEmpty(builder, loc, cast<RankedTensorType>(type), extents));

  unsigned rank = extents.size();
  SmallVector<AffineMap> maps;
  for (Type type : op->getOperandTypes())
    maps.push_back(isa<TensorType>(type)
                       ? builder.getMultiDimIdentityMap(rank)
                       : AffineMap::get(rank, 0, builder.getContext()));
  maps.append(inits.size(), builder.getMultiDimIdentityMap(rank));

  auto generic = linalg::GenericOp::create(
      builder, loc, op->getResultTypes(), op->getOperands(), inits, maps,
      SmallVector(rank, utils::IteratorType::parallel),
      [&](OpBuilder &inner, Location, ValueRange elements) {
        Operation *scalar = inner.clone(*op);
        scalar->setOperands(elements.take_front(op->getNumOperands()));
        for (Value result : scalar->getResults())
          result.setType(getElementTypeOrSelf(result));
        linalg::YieldOp::create(inner, loc, scalar->getResults());
      });
  op->replaceAllUsesWith(generic);
  op->erase();
}

void Expander::run() {
  if (auto named = dyn_cast<linalg::LinalgOp>(op);
      named && !isa<linalg::GenericOp>(op))
    return generalize(named);
  if (OpTrait::hasElementwiseMappableTraits(op) &&
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>))
    return expandElementwise();
  if (isa<bufferization::DeallocTensorOp>(op))
    return op->erase();

  Value replacement =
      TypeSwitch<Operation *, Value>(op)
          .Case<arith::ConstantOp, bufferization::AllocTensorOp,
                bufferization::MaterializeInDestinationOp, linalg::PackOp,
                linalg::SoftmaxOp, linalg::UnPackOp, tensor::BitcastOp,
                tensor::DimOp, tensor::FromElementsOp, tensor::GatherOp,
                tensor::GenerateOp, tensor::PadOp, tensor::RankOp,
                tensor::ReshapeOp, tensor::ScatterOp, tensor::SplatOp>(
              [&](auto typed) { return expand(typed); })
          .Default(Value());
  if (replacement) {
    op->getResult(0).replaceAllUsesWith(replacement);
    op->erase();
  }
}

namespace {
struct ExpandTensorOps
    : raddle::impl::ExpandTensorOpsPassBase<ExpandTensorOps> {
  void runOnOperation() override {
    // The first sweep may make named ops, which the second expands in turn. It
    // spares tensors whose elements can still be folded out of them.
    Region &body = getOperation().getBody();
    body.walk([](Operation *op) {
      if (!isa<arith::ConstantOp, tensor::FromElementsOp>(op))
        Expander(op).run();
    });
    body.walk([](Operation *op) { Expander(op).run(); });
  }
};
} // namespace
