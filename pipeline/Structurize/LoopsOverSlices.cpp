//===- LoopsOverSlices.cpp - Loops over rows and tiles --------------------===//
//
// A nest in which each iteration computes its own slices of the results, or
// terms of a sum, becomes a forall: one launch instead of some for each slice.
// An iteration then has only a block of threads, so this is not done for few
// large slices, nor for products, which need larger tiles. If the number of
// slices is dynamic, Schedule lets the call choose.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/LinearForm.h"
#include "pipeline/Structurize/Loops.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace raddle;

/// A launch for a slice of no more elements could not fill a GPU either.
static constexpr int64_t kSmallSlice = 1 << 14;
/// About as many blocks as a GPU has multiprocessors.
static constexpr uint64_t kManySlices = 128;

static bool allNested(Operation *op, bool (*predicate)(Operation *)) {
  return llvm::all_of(op->getRegions(), [&](Region &region) {
    return region.empty() ||
           llvm::all_of(
               llvm::make_pointer_range(region.front().without_terminator()),
               predicate);
  });
}

static bool fitsInBlock(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return structured.hasPureTensorSemantics() &&
           (structured.getNumReductionLoops() == 0 ||
            structured.getNumLoops() <= 2);
  if (isa<scf::ForOp, scf::WhileOp, scf::IfOp, scf::IndexSwitchOp>(op))
    return allNested(op, fitsInBlock);
  return isScalarOp(op) || isa<cf::AssertOp, linalg::SoftmaxOp>(op) ||
         (isMemoryEffectFree(op) &&
          llvm::is_contained<StringRef>({"arith", "math", "tensor"},
                                        op->getName().getDialectNamespace()));
}

static bool isSmall(Operation *op) {
  // These take a few elements of a tensor that may be large.
  if (isa<tensor::ExtractSliceOp, tensor::ExtractOp, tensor::InsertOp,
          tensor::DimOp>(op))
    return true;
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return countIterations(loop).value_or(UINT64_MAX) <= kSmallSlice &&
           allNested(op, isSmall);
  if (isa<scf::WhileOp, scf::IfOp, scf::IndexSwitchOp>(op))
    return allNested(op, isSmall);
  TypeRange types = op->getOperandTypes();
  return llvm::all_of(
      isa<tensor::InsertSliceOp>(op) ? types.take_front() : types,
      [](Type type) {
        auto tensor = dyn_cast<TensorType>(type);
        return !tensor || (tensor.hasStaticShape() &&
                           tensor.getNumElements() <= kSmallSlice);
      });
}

/// Returns true if `write` is all that changes `carried`, and nothing reads any
/// other part of it.
static bool touchesOneSlice(Value carried, tensor::InsertSliceOp write) {
  if (write.getDest() != carried || !write->hasOneUse() ||
      write.getSource() == carried)
    return false;
  return llvm::all_of(carried.getUsers(), [&](Operation *user) {
    auto read = dyn_cast<tensor::ExtractSliceOp>(user);
    return user == write ||
           (read && read.isSameAs(write, isEqualConstantIntOrValue));
  });
}

/// Returns true if each loop of `nest` steps over the whole slice on some axis.
static bool slicesAreDisjoint(tensor::InsertSliceOp write, LoopNest nest) {
  llvm::SmallBitVector separated(nest.size());
  for (auto [offset, size] :
       llvm::zip_equal(write.getMixedOffsets(), write.getMixedSizes())) {
    LinearForm form = LinearForm::of(offset);
    auto varying = llvm::filter_to_vector(form.getTerms(), [&](auto term) {
      return !hoist(term.atom, nest.front());
    });
    if (varying.size() != 1)
      continue;
    auto [counter, factor] = varying.front();
    scf::ForOp loop = scf::getForInductionVarOwner(counter);
    const auto *found = llvm::find(nest, loop);
    if (found != nest.end() &&
        provesNonNegative(LinearForm::of(loop.getStep()) * std::abs(factor) -
                          LinearForm::of(size)))
      separated.set(found - nest.begin());
  }
  return separated.all() && write.hasUnitStride();
}

/// Converts a nest that ends in one write of each tensor, of any size.
static LogicalResult convertTiles(LoopNest nest) {
  scf::ForOp outermost = nest.front(), innermost = nest.back();
  SmallVector<tensor::InsertSliceOp> writes;
  for (auto [carried, next] : llvm::zip_equal(innermost.getRegionIterArgs(),
                                              innermost.getYieldedValues())) {
    auto write = next.getDefiningOp<tensor::InsertSliceOp>();
    if (!write || !touchesOneSlice(carried, write) ||
        !slicesAreDisjoint(write, nest))
      return failure();
    writes.push_back(write);
  }

  IRRewriter rewriter(outermost);
  scf::ForallOp forall = createForall(rewriter, nest, outermost.getInitArgs());
  moveBodies(nest, forall.getTerminator(), forall.getInductionVars(),
             forall.getRegionIterArgs());
  rewriter.replaceOp(outermost, forall);
  rewriter.setInsertionPointToEnd(forall.getTerminator().getBody());
  for (tensor::InsertSliceOp write : writes) {
    tensor::ParallelInsertSliceOp::create(
        rewriter, write.getLoc(), write.getSource(), write.getDest(),
        write.getMixedOffsets(), write.getMixedSizes(),
        write.getMixedStrides());
    rewriter.eraseOp(write);
  }
  return success();
}

LogicalResult raddle::convertSlicesToForall(LoopNest nest) {
  scf::ForOp innermost = nest.back();
  if (innermost.getNumResults() == 0 || !allNested(innermost, fitsInBlock) ||
      (countIterations(nest).value_or(kManySlices) < kManySlices &&
       !allNested(innermost, isSmall)))
    return failure();
  if (succeeded(convertTiles(nest)))
    return success();

  bool stepsByOne = llvm::all_of(
      nest, [](scf::ForOp loop) { return isOneInteger(loop.getStep()); });
  SmallVector<unsigned> scalars;
  for (auto [position, type] : llvm::enumerate(innermost.getResultTypes())) {
    if (stepsByOne && onlyAccumulates(nest, position))
      scalars.push_back(position);
    else if (!keepsToWindows(nest, position))
      return failure();
  }
  for (unsigned position : scalars)
    deferAccumulation(nest, position);
  return convertToForall(nest);
}
