//===- InsertChecks.cpp - Make every run-time check a cf.assert -----------===//
//
// Needs:      the ops that raddle-normalize-generics leaves.
// Guarantees: an op runs only if its operands' shapes agree and what it touches
//             is in range. An op that touches nothing may name any place.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Analysis/Facts.h"
#include "pipeline/Analysis/InPlace.h"
#include "pipeline/Fuse/Extents.h"
#include "pipeline/Fuse/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace raddle {
#define GEN_PASS_DEF_INSERTCHECKSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;
using arith::CmpIPredicate;

namespace {

class Checker {
public:
  explicit Checker(func::FuncOp function)
      : extents(function), builder(function.getContext()),
        loc(function.getLoc()) {}

  void visit(Block &block);

private:
  void check(Operation *op);
  void checkGeneric(linalg::GenericOp op);
  void checkElement(Value whole, ValueRange indices);
  void checkSlice(Value whole, OffsetSizeAndStrideOpInterface slice);
  template <typename OpTy>
  void checkInsertion(OpTy op);
  void checkExtents(Value tensor);
  void checkProducts(Value split, ArrayRef<ReassociationIndices> groups);
  void bypassIfWhole(tensor::InsertSliceOp insertion);

  Shape getExtents(Value shaped);
  bool proves(const LinearForm &nonNegative);
  Value compare(CmpIPredicate predicate, const LinearForm &lhs,
                const LinearForm &rhs);
  void requireEqual(const LinearForm &lhs, const LinearForm &rhs,
                    const Twine &message);
  void requireNonNegative(const LinearForm &form, const Twine &message);
  /// Requires `0 <= index < extent`, unless one of `counts` is zero.
  void requireInside(const LinearForm &index, const LinearForm &extent,
                     ArrayRef<LinearForm> counts, const Twine &message);

  Extents extents;
  OpBuilder builder;
  Location loc;
};

} // namespace

Shape Checker::getExtents(Value shaped) {
  if (isa<TensorType>(shaped.getType()))
    return extents.get(shaped);
  return llvm::map_to_vector<4>(
      memref::getMixedSizes(builder, loc, shaped),
      [&](OpFoldResult size) { return extents.read(size); });
}

bool Checker::proves(const LinearForm &nonNegative) {
  // The bounds of loops may mention an extent by the name of an equal one.
  return provesNonNegative(
      nonNegative,
      [&](Value atom) -> std::optional<LinearForm> {
        auto index = atom.getDefiningOp<linalg::IndexOp>();
        if (!index)
          return std::nullopt;
        auto parent = index->getParentOfType<linalg::GenericOp>();
        return extents.getLoops(parent)[index.getDim()];
      },
      [&](const LinearForm &form) { return extents.simplify(form); });
}

Value Checker::compare(CmpIPredicate predicate, const LinearForm &lhs,
                       const LinearForm &rhs) {
  Value left = lhs.materialize(builder, loc, builder.getIndexType());
  Value right = rhs.materialize(builder, loc, builder.getIndexType());
  return arith::CmpIOp::create(builder, loc, predicate, left, right);
}

void Checker::requireEqual(const LinearForm &lhs, const LinearForm &rhs,
                           const Twine &message) {
  if (extents.simplify(lhs - rhs) != 0)
    extents.learnFrom(cf::AssertOp::create(
        builder, loc, compare(CmpIPredicate::eq, lhs, rhs), message.str()));
}

void Checker::requireNonNegative(const LinearForm &form, const Twine &message) {
  if (!proves(form))
    cf::AssertOp::create(builder, loc, compare(CmpIPredicate::sge, form, 0),
                         message.str());
}

void Checker::requireInside(const LinearForm &index, const LinearForm &extent,
                            ArrayRef<LinearForm> counts, const Twine &message) {
  if (llvm::is_contained(counts, 0) ||
      (proves(index) && proves(extent - index - 1)))
    return;
  Value isFine = compare(CmpIPredicate::ult, index, extent);
  for (const LinearForm &count : counts)
    if (!proves(count - 1))
      isFine = arith::OrIOp::create(builder, loc, isFine,
                                    compare(CmpIPredicate::eq, count, 0));
  cf::AssertOp::create(builder, loc, isFine, message.str());
}

/// Returns the least and the greatest value of a linear expression.
static std::pair<LinearForm, LinearForm> getRange(AffineExpr expr,
                                                  const Shape &loops) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return {0, loops[dim.getPosition()] - 1};
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return {constant.getValue(), constant.getValue()};
  auto binary = cast<AffineBinaryOpExpr>(expr);
  auto [least, greatest] = getRange(binary.getLHS(), loops);
  auto [otherLeast, otherGreatest] = getRange(binary.getRHS(), loops);
  if (expr.getKind() == AffineExprKind::Add)
    return {least + otherLeast, greatest + otherGreatest};
  int64_t factor = otherLeast.getConstant();
  if (factor < 0)
    std::swap(least, greatest);
  return {least * factor, greatest * factor};
}

void Checker::checkGeneric(linalg::GenericOp op) {
  Shape loops = extents.getLoops(op);
  for (auto [operand, map] :
       llvm::zip_equal(op->getOperands(), op.getIndexingMapsArray())) {
    for (auto [axis, expr, extent] :
         llvm::enumerate(map.getResults(), extents.get(operand))) {
      if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
        requireEqual(extent, loops[dim.getPosition()],
                     "the operands' shapes do not agree");
        continue;
      }
      auto [least, greatest] = getRange(expr, loops);
      for (const LinearForm &index : {least, greatest})
        requireInside(index, extent, loops,
                      "an operand is read out of bounds in dimension " +
                          Twine(axis));
    }
  }
}

void Checker::checkElement(Value whole, ValueRange indices) {
  for (auto [axis, index, extent] : llvm::enumerate(indices, getExtents(whole)))
    requireInside(extents.read(index), extent, {},
                  "index out of bounds in dimension " + Twine(axis));
}

void Checker::checkSlice(Value whole, OffsetSizeAndStrideOpInterface slice) {
  Shape sizes;
  for (OpFoldResult size : slice.getMixedSizes())
    requireNonNegative(sizes.emplace_back(extents.read(size)),
                       "a slice has a negative size");
  for (auto [axis, offset, size, step, extent] :
       llvm::enumerate(slice.getMixedOffsets(), sizes, slice.getMixedStrides(),
                       getExtents(whole))) {
    LinearForm first = extents.read(offset), stride = extents.read(step);
    LinearForm last = first + createProduct(builder, loc, {size - 1, stride});
    // A dense slice that ends inside also begins there, or is empty.
    bool beginsInside = first == last || (stride == 1 && proves(first));
    std::string message =
        "slice out of bounds in dimension " + std::to_string(axis);
    if (!beginsInside)
      requireInside(first, extent, sizes, message);
    if (!(stride == 1 && proves(first) && proves(extent - last - 1)))
      requireInside(last, extent, sizes, message);
  }
}

template <typename OpTy>
void Checker::checkInsertion(OpTy op) {
  checkSlice(op.getDest(), op);
  Shape source = extents.get(op.getSource());
  llvm::SmallBitVector dropped = op.getDroppedDims();
  const LinearForm *extent = source.begin();
  for (auto [axis, size] : llvm::enumerate(op.getMixedSizes()))
    if (!dropped.test(axis))
      requireEqual(*extent++, extents.read(size),
                   "the inserted tensor does not have the slice's shape");
}

/// An insertion that leaves nothing of its destination would only keep its
/// source from being fused with what follows.
void Checker::bypassIfWhole(tensor::InsertSliceOp insertion) {
  if (insertion.getSourceType() == insertion.getType() &&
      insertion.hasZeroOffset() && insertion.hasUnitStride() &&
      extents.get(insertion.getSource()) == extents.get(insertion.getDest()) &&
      isa<func::FuncOp>(insertion->getParentOp()))
    insertion.replaceAllUsesWith(insertion.getSource());
}

void Checker::checkExtents(Value tensor) {
  for (auto [implied, stated] :
       llvm::zip_equal(extents.getImplied(tensor), extents.get(tensor))) {
    requireEqual(implied, stated,
                 "the shape is not the one that the type states");
    requireNonNegative(stated, "a tensor has a negative extent");
  }
}

/// Returns true if `extent` depends on a number that the caller chooses freely,
/// unlike the extents of arguments, which have been checked.
static bool isFromCaller(const LinearForm &extent) {
  return llvm::any_of(extent.getTerms(), [](LinearForm::Term term) {
    Value value = term.atom;
    while (isa_and_present<CastOpInterface>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    if (auto read = value.getDefiningOp<tensor::ExtractOp>())
      value = read.getTensor();
    return isa<BlockArgument>(value) &&
           isa<func::FuncOp>(value.getParentBlock()->getParentOp());
  });
}

/// A tensor that is never stored escapes the runtime's check of its size, and a
/// product of its extents that wrapped could pass for a good one.
void Checker::checkProducts(Value split,
                            ArrayRef<ReassociationIndices> groups) {
  Shape shape = extents.get(split);
  FloatType f64 = builder.getF64Type();
  auto toFloat = [&](const LinearForm &extent) -> Value {
    Value word = builder.createOrFold<arith::IndexCastOp>(
        loc, builder.getI64Type(),
        extent.materialize(builder, loc, builder.getIndexType()));
    return builder.createOrFold<arith::SIToFPOp>(loc, f64, word);
  };
  for (const ReassociationIndices &group : groups) {
    auto factors = ArrayRef(shape).slice(group[0], group.size());
    if (llvm::count(factors, 1) + 1 >= std::ssize(factors) ||
        llvm::none_of(factors, isFromCaller))
      continue;
    Value product = toFloat(factors.front());
    for (const LinearForm &factor : factors.drop_front())
      product = arith::MulFOp::create(builder, loc, product, toFloat(factor));
    Value fits = arith::CmpFOp::create(builder, loc, arith::CmpFPredicate::ULE,
                                       product, toFloat(kMaxExtent));
    cf::AssertOp::create(builder, loc, fits,
                         "a tensor has an impossible shape");
  }
}

void Checker::check(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](linalg::GenericOp generic) { checkGeneric(generic); })
      .Case([&](tensor::ExtractOp read) {
        checkElement(read.getTensor(), read.getIndices());
      })
      .Case([&](tensor::InsertOp write) {
        checkElement(write.getDest(), write.getIndices());
      })
      .Case<memref::AtomicRMWOp, memref::LoadOp, memref::StoreOp>(
          [&](auto access) {
            checkElement(access.getMemref(), access.getIndices());
          })
      .Case<tensor::ExtractSliceOp, memref::SubViewOp>(
          [&](auto slice) { checkSlice(slice.getSource(), slice); })
      .Case<tensor::InsertSliceOp, tensor::ParallelInsertSliceOp>(
          [&](auto insertion) { checkInsertion(insertion); })
      .Case<tensor::CastOp, tensor::EmptyOp, tensor::PadOp,
            bufferization::AllocTensorOp>(
          [&](auto) { checkExtents(op->getResult(0)); })
      .Case([&](tensor::ConcatOp concat) {
        Shape shape = extents.getImplied(concat);
        for (Value input : concat.getInputs())
          for (auto [axis, extent] : llvm::enumerate(extents.get(input)))
            if (axis != concat.getDim())
              requireEqual(extent, shape[axis],
                           "the operands' shapes do not agree");
        checkExtents(concat);
      })
      .Case([&](tensor::CollapseShapeOp collapse) {
        checkProducts(collapse.getSrc(), collapse.getReassociationIndices());
      })
      .Case([&](tensor::ExpandShapeOp expand) {
        checkExtents(expand);
        checkProducts(expand, expand.getReassociationIndices());
        Shape shape = extents.get(expand);
        for (auto [group, extent] : llvm::zip(expand.getReassociationIndices(),
                                              extents.get(expand.getSrc())))
          requireEqual(
              createProduct(builder, loc,
                            ArrayRef(shape).slice(group[0], group.size())),
              extent, "the new shape has another number of elements");
      })
      .Case([&](func::ReturnOp) {
        for (OpOperand &returned : op->getOpOperands())
          if (BlockArgument argument = getReplacedArgument(returned))
            for (auto [now, before] : llvm::zip_equal(
                     extents.get(returned.get()), extents.get(argument)))
              requireEqual(now, before,
                           "a result does not have the shape of the argument "
                           "that it replaces");
      })
      .Case<scf::ForOp, scf::ForallOp>([&](auto loop) {
        SmallVector<OpFoldResult> steps = *loop.getLoopSteps();
        for (OpFoldResult step : steps)
          if (!isa<Value>(step) || cast<Value>(step).getType().isIndex())
            requireNonNegative(extents.read(step) - 1,
                               "a loop's step is not positive");
      });
}

void Checker::visit(Block &block) {
  Extents::Scope scope(extents);
  for (Operation &op : block) {
    loc = op.getLoc();
    builder.setInsertionPoint(
        isa<scf::InParallelOp>(op.getParentOp()) ? op.getParentOp() : &op);
    extents.learnFrom(&op);
    check(&op);
    if (auto insertion = dyn_cast<tensor::InsertSliceOp>(op))
      bypassIfWhole(insertion);
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        visit(inner);
  }
}

namespace {
struct InsertChecks : raddle::impl::InsertChecksPassBase<InsertChecks> {
  void runOnOperation() override {
    if (!getOperation().isExternal())
      Checker(getOperation()).visit(getOperation().front());
  }
};
} // namespace
