//===- ExpandBodies.cpp - Bodies that make tensors ------------------------===//
//
// Needs:      structured control flow, simplified.
// Guarantees: the body of a linalg op or a tensor.generate computes only
//             scalars, which is what a fusion can hold.
// Method:     any other is written out as loops over its elements, of which the
//             parallel ones become an scf.forall.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Simplify/Passes.h"
#include "pipeline/Structurize/Loops.h"
#include "pipeline/Structurize/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_EXPANDBODIESPASS
#include "pipeline/Structurize/Passes.h.inc"
} // namespace raddle

static bool makesTensors(Region &body) {
  return body
      .walk([](Operation *op) {
        return !op->hasTrait<OpTrait::ConstantLike>() &&
                       llvm::any_of(op->getResultTypes(),
                                    llvm::IsaPred<ShapedType>)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Replaces `op` by loops that run `step` on `inits`; the first `parallel` of
/// them run at once.
static void replaceWithLoops(
    RewriterBase &rewriter, Operation *op, ValueRange extents,
    unsigned parallel, ValueRange inits,
    function_ref<scf::ValueVector(ValueRange counters, ValueRange carried)>
        step) {
  Location loc = op->getLoc();
  SmallVector<Value> zeros(extents.size(),
                           arith::ConstantIndexOp::create(rewriter, loc, 0));
  SmallVector<Value> ones(extents.size(),
                          arith::ConstantIndexOp::create(rewriter, loc, 1));
  scf::LoopNest nest = scf::buildLoopNest(
      rewriter, loc, zeros, extents, ones, inits,
      [&](OpBuilder &, Location, ValueRange counters, ValueRange carried) {
        return step(counters, carried);
      });
  rewriter.replaceOp(op, nest.results);
  // An output that is indexed by a sum of counters keeps the loops in order.
  if (parallel != 0)
    (void)convertToForall(ArrayRef(nest.loops).take_front(parallel));
}

/// Moves the ops of `body` to the insertion point, and returns what it yields.
static SmallVector<Value> inlineBody(RewriterBase &rewriter, Block *body,
                                     ValueRange arguments) {
  Operation *yield = body->getTerminator();
  rewriter.inlineBlockBefore(body, rewriter.getBlock(),
                             rewriter.getInsertionPoint(), arguments);
  SmallVector<Value> yielded = yield->getOperands();
  rewriter.eraseOp(yield);
  return yielded;
}

static void expand(RewriterBase &rewriter, tensor::GenerateOp op) {
  Location loc = op.getLoc();
  auto empty = tensor::EmptyOp::create(rewriter, loc, op.getType(),
                                       op.getDynamicExtents());
  SmallVector<Value> extents =
      getValueOrCreateConstantIndexOp(rewriter, loc, empty.getMixedSizes());
  replaceWithLoops(
      rewriter, op, extents, extents.size(), empty.getResult(),
      [&](ValueRange counters, ValueRange carried) -> scf::ValueVector {
        Value element =
            inlineBody(rewriter, &op.getBody().front(), counters)[0];
        return {tensor::InsertOp::create(rewriter, loc, element, carried[0],
                                         counters)};
      });
}

/// Returns the extent of each loop of `op`, and checks that operands agree.
static SmallVector<Value> createExtents(OpBuilder &builder,
                                        linalg::LinalgOp op) {
  Location loc = op.getLoc();
  SmallVector<Value> extents(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [axis, expr] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (!loop)
        continue;
      Value extent = tensor::DimOp::create(builder, loc, operand.get(), axis);
      if (Value &known = extents[loop.getPosition()]; !known)
        known = extent;
      else
        cf::AssertOp::create(builder, loc,
                             arith::CmpIOp::create(builder, loc,
                                                   arith::CmpIPredicate::eq,
                                                   known, extent),
                             "the operands' shapes do not agree");
    }
  }
  return extents;
}

static void expand(RewriterBase &rewriter, linalg::LinalgOp op) {
  Location loc = op.getLoc();
  SmallVector<Value> extents = createExtents(rewriter, op);
  SmallVector<unsigned> order;
  op.getParallelDims(order);
  op.getReductionDims(order);

  auto step = [&](ValueRange ordered, ValueRange carried) {
    SmallVector<Value> counters(order.size());
    for (auto [loop, counter] : llvm::zip_equal(order, ordered))
      counters[loop] = counter;
    op->walk([&](linalg::IndexOp index) {
      if (index->getParentOfType<linalg::LinalgOp>() == op)
        rewriter.replaceOp(index, counters[index.getDim()]);
    });

    SmallVector<Value> operands = op.getDpsInputs(), elements;
    llvm::append_range(operands, carried);
    SmallVector<SmallVector<Value, 8>> indices;
    for (auto [operand, map] : llvm::zip(operands, op.getIndexingMapsArray())) {
      indices.push_back(*affine::expandAffineMap(rewriter, loc, map, counters));
      elements.push_back(isa<TensorType>(operand.getType())
                             ? tensor::ExtractOp::create(rewriter, loc, operand,
                                                         indices.back())
                             : operand);
    }
    scf::ValueVector updated;
    SmallVector<Value> yielded = inlineBody(rewriter, op.getBlock(), elements);
    for (auto [element, output, position] : llvm::zip_equal(
             yielded, carried, ArrayRef(indices).take_back(carried.size())))
      updated.push_back(
          tensor::InsertOp::create(rewriter, loc, element, output, position));
    return updated;
  };
  replaceWithLoops(
      rewriter, op,
      llvm::map_to_vector(order, [&](unsigned loop) { return extents[loop]; }),
      op.getNumParallelLoops(), op.getDpsInits(), step);
}

namespace {
struct ExpandBodiesPass : raddle::impl::ExpandBodiesPassBase<ExpandBodiesPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    bool changed = false;
    getOperation()->walk([&](Operation *op) {
      auto structured = dyn_cast<linalg::LinalgOp>(op);
      bool isCandidate = structured ? structured.hasPureTensorSemantics()
                                    : isa<tensor::GenerateOp>(op);
      if (!isCandidate || !makesTensors(op->getRegion(0)))
        return;
      rewriter.setInsertionPoint(op);
      if (structured)
        expand(rewriter, structured);
      else
        expand(rewriter, cast<tensor::GenerateOp>(op));
      changed = true;
    });
    if (changed)
      simplify(getOperation());
  }
};
} // namespace
