//===- Rewrite.cpp - Has One-Shot Bufferize carry the decisions out -------===//
//
// Only One-Shot's rewriting runs. It puts every op in place and adds no copy.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Bufferization/Transforms/Bufferize.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Bufferize/CopyReason.h"
#include "pipeline/Bufferize/Placement.h"
#include "pipeline/Bufferize/Timeline.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace raddle;
using namespace raddle::bufferize;

/// The alignment that kernels may assume of every whole buffer.
static constexpr unsigned kAlignment = 16;

namespace {
struct FusionBufferization
    : DstBufferizableOpInterfaceExternalModel<FusionBufferization, FusionOp> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const bufferization::AnalysisState &) const {
    return !cast<FusionOp>(op).isDpsInit(&operand);
  }

  /// The body keeps its tensors.
  bool hasTensorSemantics(Operation *op) const {
    return llvm::any_of(op->getOperands(), isTensor);
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    SmallVector<Value> operands(op->getOperands());
    for (Value &operand : llvm::make_filter_range(operands, isTensor)) {
      FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
      if (failed(buffer))
        return failure();
      operand = *buffer;
    }
    auto fusion = FusionOp::create(rewriter, op->getLoc(), TypeRange(),
                                   operands, op->getAttrs());
    fusion.getRegion().takeBody(op->getRegion(0));
    replaceOpWithBufferizedValues(rewriter, op, fusion.getOutputs());
    return success();
  }
};
} // namespace

void bufferize::registerFusionBufferization(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, RaddleDialect *) {
    FusionOp::attachInterface<FusionBufferization>(*context);
  });
}

/// States the buffer type of a value that a branch or a loop yields. Upstream's
/// `getBufferType` would otherwise follow every path that leads to it.
static void pin(Value tensor, const Placement &placement) {
  auto type = cast<TensorType>(tensor.getType());
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  auto buffer =
      ToBufferOp::create(builder, tensor.getLoc(),
                         placement.borrowed.lookup_or(tensor, true)
                             ? getMemRefTypeWithStaticIdentityLayout(type)
                             : getMemRefTypeWithFullyDynamicLayout(type),
                         tensor);
  tensor.replaceAllUsesExcept(ToTensorOp::create(builder, tensor.getLoc(), type,
                                                 buffer,
                                                 /*restrict=*/true),
                              buffer);
}

/// Builds a copy, whose reason comes as the metadata of `loc`.
static LogicalResult buildCopy(OpBuilder &builder, Location loc, Value from,
                               Value to) {
  auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(loc);
  if (!fused)
    return emitError(loc, "bufferization needs a copy that was not decided");
  loc = fused.getLocations().front();

  auto type = cast<MemRefType>(from.getType());
  if (type.hasStaticShape() && type.getNumElements() == 1 &&
      to.getParentRegion()->getParentOfType<scf::ForallOp>()) {
    SmallVector<Value> origin(type.getRank(),
                              arith::ConstantIndexOp::create(builder, loc, 0));
    memref::StoreOp::create(builder, loc,
                            memref::LoadOp::create(builder, loc, from, origin),
                            to, origin);
    return success();
  }
  memref::CopyOp::create(builder, loc, from, to)
      ->setAttr(kReasonAttrName, fused.getMetadata());
  return success();
}

/// Where a subview drops some axes of one element and keeps others, upstream
/// tells them apart by their strides. It gets that wrong if those are dynamic,
/// and fails if the subview has steps. So such a subview is made to keep all
/// its axes, and a reshape drops them.
static void spellOutDroppedAxes(memref::SubViewOp view) {
  MemRefType source = view.getSourceType(), type = view.getType();
  if (type.getRank() == source.getRank() ||
      !llvm::is_contained(type.getShape(), 1) ||
      (view.hasUnitStride() && source.hasStaticShape() &&
       source.getLayout().isIdentity()))
    return;
  auto dropped =
      *computeRankReductionMask(view.getStaticSizes(), type.getShape());
  SmallVector<ReassociationIndices> groups(type.getRank());
  int64_t kept = 0;
  for (int64_t axis : llvm::seq(source.getRank())) {
    kept += !dropped.contains(axis);
    groups[std::max<int64_t>(kept - 1, 0)].push_back(axis);
  }

  ImplicitLocOpBuilder builder(view.getLoc(), view);
  Value whole = memref::SubViewOp::create(
      builder, view.getSource(), view.getMixedOffsets(), view.getMixedSizes(),
      view.getMixedStrides());
  view.replaceAllUsesWith(builder.createOrFold<memref::CastOp>(
      type, memref::CollapseShapeOp::create(builder, whole, groups)));
  view.erase();
}

static void markResults(func::FuncOp function) {
  for (OpOperand &operand : function.front().back().getOpOperands()) {
    Value result = operand.get();
    while (auto cast = result.getDefiningOp<memref::CastOp>())
      result = cast.getSource();
    if (auto alloc = result.getDefiningOp<memref::AllocOp>())
      alloc->setAttr(kResultAttrName, Builder(function).getI64IntegerAttr(
                                          operand.getOperandNumber()));
  }
}

LogicalResult bufferize::rewriteToBuffers(func::FuncOp function,
                                          const Placement &placement) {
  MLIRContext *context = function.getContext();
  DenseSet<Operation *> hidden;
  SmallVector<Value> joins;
  walkOutsideFusions(function, [&](Operation *op) {
    if (auto fusion = dyn_cast<FusionOp>(op))
      fusion.getBody()->walk([&](Operation *inner) { hidden.insert(inner); });
    if (isa<memref::CopyOp>(op) && !op->hasAttr(kReasonAttrName))
      op->setAttr(kReasonAttrName,
                  CopyReason{CopyReason::Requested}.getAttr(context));
    if (isa<MaterializeInDestinationOp>(op))
      op->setLoc(
          FusedLoc::get(context, {op->getLoc()}, op->getAttr(kReasonAttrName)));
    if (!isBranch(op) && !isa<scf::ForOp, scf::WhileOp>(op))
      return;
    llvm::append_range(joins, op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(joins, region.getArguments());
  });
  for (Value join : llvm::make_filter_range(joins, isTensor))
    pin(join, placement);

  OneShotBufferizationOptions options;
  options.bufferizeFunctionBoundaries = true;
  options.setFunctionBoundaryTypeConversion(LayoutMapOption::IdentityLayoutMap);
  options.bufferAlignment = kAlignment;
  options.memCpyFn = buildCopy;
  options.opFilter.denyOperation(
      [&](Operation *op) { return hidden.contains(op); });
  BufferizationState state;
  if (failed(bufferizeOp(function, options, state)))
    return failure();
  function.walk(spellOutDroppedAxes);
  markResults(function);
  return success();
}
