//===- NormalizeGenerics.cpp - Give every linalg.generic one form ---------===//
//
// Needs:      no linalg op but `linalg.generic`, on tensors.
// Guarantees: a generic has only tensor operands, indexed linearly. Its outputs
//             are indexed by its parallel loops, each once, and by no other,
//             but for a scan's running ones. Its payload makes no tensor.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Analysis/IndexBuilder.h"
#include "pipeline/Analysis/Scan.h"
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

/// Returns the parallel loops, if all outputs agree on them, or if those that
/// do not are the running outputs of a scan.
static std::optional<llvm::SmallBitVector>
getParallelLoops(linalg::GenericOp op) {
  auto mayRun = [&](OpOperand &output) {
    return op.getMatchingIndexingMap(&output).isIdentity() &&
           !op.payloadUsesValueFromOperand(&output);
  };
  MutableOperandRange outputs = op.getDpsInitsMutable();
  if (outputs.empty())
    return std::nullopt;
  OpOperand *first = llvm::find_if_not(outputs, mayRun);
  if (first == outputs.end())
    first = outputs.begin();
  std::optional<llvm::SmallBitVector> loops = getIndexingLoops(op, *first);
  if (!loops)
    return std::nullopt;
  for (OpOperand &output : outputs) {
    if (loops->count() + 1 == loops->size() && mayRun(output))
      continue;
    if (getIndexingLoops(op, output) != loops ||
        (!loops->all() && op.getMatchingIndexingMap(&output) !=
                              op.getMatchingIndexingMap(first)))
      return std::nullopt;
  }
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

/// Runs the payload at one point, on `outputs`, and returns them updated.
static scf::ValueVector createIteration(OpBuilder &builder,
                                        linalg::GenericOp op, ValueRange loops,
                                        ValueRange outputs) {
  Location loc = op.getLoc();
  auto getIndices = [&](OpOperand &operand) {
    return createIndices(builder, loc, op.getMatchingIndexingMap(&operand),
                         loops);
  };

  IRMapping mapping;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = op.isDpsInit(&operand)
                      ? outputs[op.getTiedOpResult(&operand).getResultNumber()]
                      : operand.get();
    if (isa<TensorType>(value.getType()))
      value =
          tensor::ExtractOp::create(builder, loc, value, getIndices(operand));
    mapping.map(op.getMatchingBlockArgument(&operand), value);
  }
  for (Operation &inner : op.getBody()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(inner))
      mapping.map(index.getResult(), loops[index.getDim()]);
    else
      builder.clone(inner, mapping);
  }
  scf::ValueVector updated;
  for (auto [init, output] : llvm::zip_equal(op.getDpsInitsMutable(), outputs))
    updated.push_back(tensor::InsertOp::create(
        builder, loc,
        mapping.lookupOrDefault(op.getMatchingYieldValue(&init)->get()), output,
        getIndices(init)));
  return updated;
}

static void lowerToLoops(linalg::GenericOp op) {
  OpBuilder builder(op);
  Location loc = op.getLoc();
  SmallVector<Value> extents;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    Value operand;
    unsigned axis = 0;
    (void)cast<linalg::LinalgOp>(*op).mapIterationSpaceDimToOperandDim(
        loop, operand, axis);
    extents.push_back(linalg::createOrFoldDimOp(builder, loc, operand, axis));
  }
  SmallVector<Value> zeros(extents.size(),
                           arith::ConstantIndexOp::create(builder, loc, 0));
  SmallVector<Value> ones(extents.size(),
                          arith::ConstantIndexOp::create(builder, loc, 1));
  scf::LoopNest nest = scf::buildLoopNest(
      builder, loc, zeros, extents, ones, op.getOutputs(),
      [&](OpBuilder &inner, Location, ValueRange loops, ValueRange outputs) {
        return createIteration(inner, op, loops, outputs);
      });
  op->replaceAllUsesWith(nest.results);
  op.erase();
}

/// Returns true if nothing but the result itself depends on its accumulator.
static bool isDead(linalg::GenericOp op, OpResult result) {
  OpOperand *init = op.getTiedOpOperand(result);
  SetVector<Value> dependents;
  dependents.insert(op.getMatchingBlockArgument(init));
  for (size_t i = 0; i < dependents.size(); ++i) {
    for (OpOperand &use : dependents[i].getUses()) {
      Operation *user = use.getOwner();
      if (&use == op.getMatchingYieldValue(init))
        continue;
      if (user->hasTrait<OpTrait::IsTerminator>() ||
          user->getNumRegions() != 0 || !isMemoryEffectFree(user))
        return false;
      dependents.insert_range(user->getResults());
    }
  }
  return result.use_empty();
}

/// Returns `op` without its dead results, such as an index beside a maximum.
static linalg::GenericOp dropDeadResults(linalg::GenericOp op) {
  llvm::BitVector dead(op.getNumResults());
  for (OpResult result : op->getResults())
    dead[result.getResultNumber()] = isDead(op, result);
  // An output that goes may be all that gives a loop its extent.
  SmallVector<AffineMap> maps;
  for (OpOperand &operand : op->getOpOperands())
    if (op.isDpsInput(&operand) ||
        !dead[op.getTiedOpResult(&operand).getResultNumber()])
      maps.push_back(op.getMatchingIndexingMap(&operand));
  if (dead.none() || dead.all() ||
      !inversePermutation(concatAffineMaps(maps, op.getContext())))
    return op;
  return dropResults(op, dead);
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

  op = dropDeadResults(op);
  std::optional<llvm::SmallBitVector> parallel = getParallelLoops(op);
  if (!parallel || !hasScalarPayload(op))
    return lowerToLoops(op);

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
