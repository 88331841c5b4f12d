//===- NormalizeGenerics.cpp - Give every linalg.generic one form ---------===//
//
// Needs:      no linalg op but `linalg.generic`.
// Guarantees: a generic has only tensor operands, indexed linearly. Its outputs
//             are indexed by its parallel loops, each once, and by no other.
//             Its payload makes no tensor.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Fuse/Builders.h"
#include "pipeline/Fuse/Passes.h"

namespace raddle {
#define GEN_PASS_DEF_NORMALIZEGENERICSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

static SmallVector<Value> createIndices(OpBuilder &builder, Location loc,
                                        AffineMap map, ValueRange loops) {
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
    return createAffineExpr(builder, loc, expr, loops);
  });
}

/// Returns the loops that index `output`, if each of its elements belongs to
/// exactly one combination of them.
static std::optional<llvm::SmallBitVector>
getIndexingLoops(linalg::GenericOp op, OpOperand &output) {
  llvm::SmallBitVector loops(op.getNumLoops());
  for (auto [expr, size] :
       llvm::zip_equal(op.getMatchingIndexingMap(&output).getResults(),
                       op.getShape(&output))) {
    auto dim = dyn_cast<AffineDimExpr>(expr);
    if (dim && !loops.test(dim.getPosition()))
      loops.set(dim.getPosition());
    else if (expr != 0 || size != 1)
      return std::nullopt;
  }
  return loops;
}

/// Returns the parallel loops, if all outputs agree on them.
static std::optional<llvm::SmallBitVector>
getParallelLoops(linalg::GenericOp op) {
  if (op.getNumDpsInits() == 0)
    return std::nullopt;
  OpOperand *first = op.getDpsInitOperand(0);
  std::optional<llvm::SmallBitVector> loops = getIndexingLoops(op, *first);
  for (OpOperand &output : op.getDpsInitsMutable())
    if (!loops || getIndexingLoops(op, output) != loops ||
        (!loops->all() && op.getMatchingIndexingMap(&output) !=
                              op.getMatchingIndexingMap(first)))
      return std::nullopt;
  return loops;
}

static bool hasScalarPayload(linalg::GenericOp op) {
  auto isScalar = [](Operation *inner) {
    bool hasBuffers =
        llvm::any_of(inner->getResultTypes(), llvm::IsaPred<ShapedType>) ||
        llvm::any_of(inner->getOperandTypes(), llvm::IsaPred<MemRefType>);
    return hasBuffers ? WalkResult::interrupt() : WalkResult::advance();
  };
  return !op.getRegion().walk(isScalar).wasInterrupted();
}

/// Runs the payload at one point. Takes and returns the tensor outputs.
static scf::ValueVector createIteration(OpBuilder &builder,
                                        linalg::GenericOp op, ValueRange loops,
                                        ValueRange carried) {
  Location loc = op.getLoc();
  scf::ValueVector outputs(carried);
  auto getIndices = [&](OpOperand &operand) {
    return createIndices(builder, loc, op.getMatchingIndexingMap(&operand),
                         loops);
  };

  IRMapping mapping;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    if (op.isDpsInit(&operand) && isa<TensorType>(value.getType()))
      value = carried[op.getTiedOpResult(&operand).getResultNumber()];
    if (isa<TensorType>(value.getType()))
      value =
          tensor::ExtractOp::create(builder, loc, value, getIndices(operand));
    else if (isa<MemRefType>(value.getType()))
      value = memref::LoadOp::create(builder, loc, value, getIndices(operand));
    mapping.map(op.getMatchingBlockArgument(&operand), value);
  }
  for (Operation &inner : op.getBody()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(inner))
      mapping.map(index.getResult(), loops[index.getDim()]);
    else
      builder.clone(inner, mapping);
  }
  for (OpOperand &init : op.getDpsInitsMutable()) {
    Value element =
        mapping.lookupOrDefault(op.getMatchingYieldValue(&init)->get());
    if (isa<MemRefType>(init.get().getType())) {
      memref::StoreOp::create(builder, loc, element, init.get(),
                              getIndices(init));
      continue;
    }
    Value &output = outputs[op.getTiedOpResult(&init).getResultNumber()];
    output = tensor::InsertOp::create(builder, loc, element, output,
                                      getIndices(init));
  }
  return outputs;
}

/// Replaces `op` by loops. On memrefs, those in `parallel` form a forall.
static void lowerToLoops(linalg::GenericOp op,
                         std::optional<llvm::SmallBitVector> parallel) {
  OpBuilder builder(op);
  Location loc = op.getLoc();
  SmallVector<Value> extents, loops(op.getNumLoops());
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    Value operand;
    unsigned axis = 0;
    (void)cast<linalg::LinalgOp>(*op).mapIterationSpaceDimToOperandDim(
        loop, operand, axis);
    extents.push_back(linalg::createOrFoldDimOp(builder, loc, operand, axis));
  }

  SmallVector<unsigned> spread, serial;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    bool isSpread =
        op->getNumResults() == 0 && parallel && parallel->test(loop) &&
        linalg::isParallelIterator(op.getIteratorTypesArray()[loop]);
    (isSpread ? spread : serial).push_back(loop);
  }
  auto select = [&](ArrayRef<unsigned> subset) {
    return llvm::map_to_vector(subset, [&](unsigned i) { return extents[i]; });
  };
  auto bind = [&](ArrayRef<unsigned> subset, ValueRange variables) {
    for (auto [loop, variable] : llvm::zip_equal(subset, variables))
      loops[loop] = variable;
  };
  if (!spread.empty()) {
    auto forall =
        scf::ForallOp::create(builder, loc, getAsOpFoldResult(select(spread)),
                              ValueRange(), std::nullopt);
    bind(spread, forall.getInductionVars());
    builder.setInsertionPoint(forall.getTerminator());
  }
  auto repeat = [&](int64_t value) {
    return SmallVector<Value>(
        serial.size(), arith::ConstantIndexOp::create(builder, loc, value));
  };
  SmallVector<Value> zeros = repeat(0), ones = repeat(1);
  scf::LoopNest nest = scf::buildLoopNest(
      builder, loc, zeros, select(serial), ones,
      op->getNumResults() ? ValueRange(op.getOutputs()) : ValueRange(),
      [&](OpBuilder &inner, Location, ValueRange variables,
          ValueRange carried) {
        bind(serial, variables);
        return createIteration(inner, op, loops, carried);
      });
  op->replaceAllUsesWith(nest.results);
  op.erase();
}

static bool isLinear(AffineExpr expr) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  return !binary || ((expr.getKind() == AffineExprKind::Add ||
                      (expr.getKind() == AffineExprKind::Mul &&
                       isa<AffineConstantExpr>(binary.getRHS()))) &&
                     isLinear(binary.getLHS()) && isLinear(binary.getRHS()));
}

/// Has the payload capture scalar inputs, and itself read the inputs that are
/// not indexed linearly. Those stay operands, for the extents that they give.
static void normalizeInputs(linalg::GenericOp op) {
  auto builder = OpBuilder::atBlockBegin(op.getBody());
  Location loc = op.getLoc();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (int64_t i : llvm::reverse(llvm::seq(op.getNumDpsInputs()))) {
    Value input = op.getInputs()[i];
    BlockArgument element = op.getBody()->getArgument(i);
    if (!isa<TensorType>(input.getType())) {
      element.replaceAllUsesWith(input);
      op.getBody()->eraseArgument(i);
      op.getInputsMutable().erase(i);
      maps.erase(maps.begin() + i);
    } else if (!llvm::all_of(maps[i].getResults(), isLinear)) {
      SmallVector<Value> loops;
      for (unsigned loop : llvm::seq(op.getNumLoops()))
        loops.push_back(linalg::IndexOp::create(builder, loc, loop));
      element.replaceAllUsesWith(tensor::ExtractOp::create(
          builder, loc, input, createIndices(builder, loc, maps[i], loops)));
      SmallVector<AffineExpr> results(maps[i].getResults());
      for (AffineExpr &expr : results)
        if (!isLinear(expr))
          expr = builder.getAffineConstantExpr(0);
      maps[i] = AffineMap::get(op.getNumLoops(), 0, results, op.getContext());
    }
  }
  op.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
}

/// Clones the ops of `block` that compute `value` from tensors' elements.
/// Returns true if it needs any such element.
static bool cloneElementReads(OpBuilder &builder, Value value, Block *block,
                              IRMapping &mapping, int &budget) {
  Operation *def = value.getDefiningOp();
  if (mapping.contains(value))
    return true;
  if (!def || def->getBlock() != block || isa<ShapedType>(value.getType()) ||
      def->getNumRegions() != 0 || !isMemoryEffectFree(def) || budget-- <= 0)
    return false;
  bool readsElement = isa<tensor::ExtractOp>(def);
  for (Value operand : def->getOperands())
    readsElement |= cloneElementReads(builder, operand, block, mapping, budget);
  if (readsElement)
    builder.clone(*def, mapping);
  return readsElement;
}

static void sinkElementReads(linalg::GenericOp op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op.getRegion(), captured);
  auto builder = OpBuilder::atBlockBegin(op.getBody());
  IRMapping mapping;
  for (Value value : captured) {
    int budget = 32;
    if (cloneElementReads(builder, value, op->getBlock(), mapping, budget))
      replaceAllUsesInRegionWith(value, mapping.lookup(value), op.getRegion());
  }
}

static void normalize(linalg::GenericOp op) {
  // A table of constants, say, need not be made for each element.
  moveLoopInvariantCode(
      {&op.getRegion()},
      [&](Value value, Region *region) {
        return !region->isAncestor(value.getParentRegion());
      },
      [](Operation *inner, Region *) {
        return isa<arith::ConstantOp>(inner) &&
               isa<TensorType>(inner->getResult(0).getType());
      },
      [&](Operation *inner, Region *) { inner->moveBefore(op); });

  std::optional<llvm::SmallBitVector> parallel = getParallelLoops(op);
  if (!parallel || !op.hasPureTensorSemantics() || !hasScalarPayload(op))
    return lowerToLoops(op, parallel);

  SmallVector<Attribute> iterators;
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    iterators.push_back(linalg::IteratorTypeAttr::get(
        op.getContext(), parallel->test(loop)
                             ? utils::IteratorType::parallel
                             : utils::IteratorType::reduction));
  op.setIteratorTypesAttr(ArrayAttr::get(op.getContext(), iterators));
  normalizeInputs(op);
  if (!op->getParentOfType<scf::ForallOp>())
    sinkElementReads(op);
}

namespace {
struct NormalizeGenerics
    : raddle::impl::NormalizeGenericsPassBase<NormalizeGenerics> {
  void runOnOperation() override { getOperation().walk(normalize); }
};
} // namespace
