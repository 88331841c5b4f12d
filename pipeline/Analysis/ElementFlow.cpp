//===- ElementFlow.cpp - How the ops of upstream pass elements on ---------===//

#include "pipeline/Analysis/ElementFlow.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/LinearForm.h"

using namespace mlir;
using namespace raddle;

#include "pipeline/Analysis/ElementFlowInterface.cpp.inc"

void ElementFlows::addPosition(Value value, OpFoldResult extent) {
  Builder builder(value.getContext());
  counters.push_back(
      {value, builder.getIndexAttr(0), extent, builder.getIndexAttr(1)});
}

/// Returns true if each axis of `insert` is either whole or tiled by an axis of
/// `forall` of its own.
static bool tiles(scf::ForallOp forall, tensor::ParallelInsertSliceOp insert,
                  ArrayRef<OpFoldResult> shape) {
  SmallVector<Value> variables = forall.getInductionVars();
  llvm::SmallBitVector used(variables.size());
  for (auto [offset, size, stride, extent] :
       llvm::zip_equal(insert.getMixedOffsets(), insert.getMixedSizes(),
                       insert.getMixedStrides(), shape)) {
    LinearForm start = LinearForm::of(offset);
    if (!isOneInteger(stride) || start.getConstant() != 0 ||
        start.getTerms().size() > 1)
      return false;
    if (start.getTerms().empty()) {
      if (LinearForm::of(size) != LinearForm::of(extent))
        return false;
      continue;
    }
    auto [variable, scale] = start.getTerms().front();
    size_t axis = llvm::find(variables, variable) - variables.begin();
    if (axis == variables.size() || used[axis] || scale <= 0 ||
        !isZeroInteger(forall.getMixedLowerBound()[axis]) ||
        LinearForm::of(size) !=
            LinearForm::of(forall.getMixedStep()[axis]) * scale ||
        LinearForm::of(extent) !=
            LinearForm::of(forall.getMixedUpperBound()[axis]) * scale)
      return false;
    used.set(axis);
  }
  return used.all();
}

bool raddle::insertsEverywhere(scf::ForallOp forall, BlockArgument shared,
                               ArrayRef<OpFoldResult> shape) {
  return llvm::any_of(forall.getCombiningOps(shared), [&](Operation *op) {
    auto insert = dyn_cast<tensor::ParallelInsertSliceOp>(op);
    return insert && tiles(forall, insert, shape);
  });
}

/// For an op whose result is made of its first operand.
static void flowFromFirst(Operation *op, ElementFlows &flows) {
  for (Value result : op->getResults())
    flows.add(op->getOperand(0), result);
}

static void flowFromFirstTwo(Operation *op, ElementFlows &flows) {
  flows.add(op->getOperands().take_front(2), op->getResult(0));
}

static void flowFromAll(Operation *op, ElementFlows &flows) {
  flows.add(op->getOperands(), op->getResult(0));
}

static void flowFromYield(Operation *op, ElementFlows &flows) {
  Operation *yield = op->getRegion(0).front().getTerminator();
  for (auto [value, result] : llvm::zip(yield->getOperands(), op->getResults()))
    flows.add(value, result);
}

static OpFoldResult getStaticExtent(Value shaped, unsigned axis) {
  auto type = dyn_cast<ShapedType>(shaped.getType());
  if (!type || !type.hasRank() || type.isDynamicDim(axis))
    return {};
  return Builder(shaped.getContext()).getIndexAttr(type.getDimSize(axis));
}

static void flowThroughGenerate(Operation *op, ElementFlows &flows) {
  auto generate = cast<tensor::GenerateOp>(op);
  for (auto [position, extent] : llvm::zip_equal(
           generate.getBody().getArguments(),
           getMixedValues(generate.getType().getShape(),
                          generate.getDynamicExtents(), op->getContext())))
    flows.addPosition(position, extent);
  flowFromYield(op, flows);
}

static void flowThroughPad(Operation *op, ElementFlows &flows) {
  for (BlockArgument position : op->getRegion(0).getArguments())
    flows.addPosition(
        position, getStaticExtent(op->getResult(0), position.getArgNumber()));
  flowFromFirst(op, flows);
  flowFromYield(op, flows);
}

static void flowThroughLinalg(Operation *op, ElementFlows &flows) {
  auto linalgOp = cast<linalg::LinalgOp>(op);
  for (OpOperand *operand : linalgOp.getOpOperandsMatchingBBargs())
    flows.add(operand->get(), linalgOp.getMatchingBlockArgument(operand));
  flowFromYield(op, flows);

  // Unless it is written exactly once, an element may keep its first value or
  // come back into the body.
  for (OpOperand &init : linalgOp.getDpsInitsMutable()) {
    if (linalgOp.getMatchingIndexingMap(&init).isPermutation())
      continue;
    flows.add(linalgOp.getMatchingYieldValue(&init)->get(),
              linalgOp.getMatchingBlockArgument(&init));
    if (isa<TensorType>(init.get().getType()))
      flows.add(init.get(), linalgOp.getTiedOpResult(&init));
  }
}

static void flowFromLinalgIndex(Operation *op, ElementFlows &flows) {
  Value operand;
  unsigned axis = 0;
  auto parent = dyn_cast<linalg::LinalgOp>(op->getParentOp());
  bool isMapped =
      parent && succeeded(parent.mapIterationSpaceDimToOperandDim(
                    cast<linalg::IndexOp>(op).getDim(), operand, axis));
  flows.addPosition(op->getResult(0),
                    isMapped ? getStaticExtent(operand, axis) : OpFoldResult());
}

static void flowThroughPack(Operation *op, ElementFlows &flows) {
  flowFromFirst(op, flows);
  if (Value padding = cast<linalg::PackOp>(op).getPaddingValue())
    flows.add(padding, op->getResult(0));
}

static void flowThroughFor(Operation *op, ElementFlows &flows) {
  auto loop = cast<scf::ForOp>(op);
  flows.counters.push_back({loop.getInductionVar(), loop.getLowerBound(),
                            loop.getUpperBound(), loop.getStep(),
                            loop.getUnsignedCmp()});
}

static void flowThroughForall(Operation *op, ElementFlows &flows) {
  auto forall = cast<scf::ForallOp>(op);
  for (auto [variable, first, end, step] :
       llvm::zip_equal(forall.getInductionVars(), forall.getMixedLowerBound(),
                       forall.getMixedUpperBound(), forall.getMixedStep()))
    flows.counters.push_back({variable, first, end, step});

  for (auto [init, shared, result] :
       llvm::zip_equal(forall.getOutputs(), forall.getRegionOutArgs(),
                       forall.getResults())) {
    flows.add(init, shared);
    for (Operation *insert : forall.getCombiningOps(shared))
      flows.add(insert->getOperand(0), result);
    auto empty = init.getDefiningOp<tensor::EmptyOp>();
    if (!empty || !insertsEverywhere(forall, shared, empty.getMixedSizes()))
      flows.add(init, result);
  }
}

static void flowThroughFusion(Operation *op, ElementFlows &flows) {
  auto fusion = cast<FusionOp>(op);
  for (auto [input, argument] :
       llvm::zip_equal(fusion.getInputs(), fusion.getBody()->getArguments()))
    flows.add(input, argument);
  flowFromYield(op, flows);
}

namespace {
template <void (*AddFlows)(Operation *, ElementFlows &), typename OpTy>
struct Model
    : ElementFlowOpInterface::ExternalModel<Model<AddFlows, OpTy>, OpTy> {
  void getElementFlows(Operation *op, ElementFlows &flows) const {
    AddFlows(op, flows);
  }
};
} // namespace

template <void (*AddFlows)(Operation *, ElementFlows &), typename... OpTys>
static void attach(MLIRContext *context) {
  (OpTys::template attachInterface<Model<AddFlows, OpTys>>(*context), ...);
}

void raddle::registerElementFlows(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, tensor::TensorDialect *) {
    using namespace tensor;
    attach<flowFromFirst, CastOp, CollapseShapeOp, ExpandShapeOp, ExtractOp,
           ExtractSliceOp, GatherOp, ReshapeOp, SplatOp>(context);
    attach<flowFromFirstTwo, InsertOp, InsertSliceOp, ScatterOp>(context);
    attach<flowFromAll, ConcatOp, FromElementsOp>(context);
    attach<flowThroughGenerate, GenerateOp>(context);
    attach<flowThroughPad, PadOp>(context);
  });
  registry.addExtension(+[](MLIRContext *context, linalg::LinalgDialect *) {
    attach<flowThroughLinalg,
#define GET_OP_LIST
#include "mlir/Dialect/Linalg/IR/LinalgStructuredOps.cpp.inc"
           >(context);
    attach<flowFromLinalgIndex, linalg::IndexOp>(context);
    attach<flowThroughPack, linalg::PackOp>(context);
    attach<flowFromFirst, linalg::UnPackOp>(context);
  });
  registry.addExtension(+[](MLIRContext *context, scf::SCFDialect *) {
    attach<flowThroughFor, scf::ForOp>(context);
    attach<flowThroughForall, scf::ForallOp>(context);
  });
  registry.addExtension(+[](MLIRContext *context,
                            bufferization::BufferizationDialect *) {
    attach<flowFromFirst, bufferization::MaterializeInDestinationOp>(context);
  });
  registry.addExtension(+[](MLIRContext *context, RaddleDialect *) {
    attach<flowThroughFusion, FusionOp>(context);
    attach<flowFromYield, GraphOp>(context);
  });
}
