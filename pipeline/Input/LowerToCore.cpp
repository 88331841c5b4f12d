//===- LowerToCore.cpp - Fewer ways to say the same thing -----------------===//
//
// Needs:      the input language, without TOSA.
// Guarantees: integers are computed by `arith` alone, loops are `scf` loops
//             other than scf.parallel, memrefs are only loaded, stored, copied
//             and viewed, and tensor constants are dense. Nothing is
//             deallocated: Bufferize decides that.
//
//===----------------------------------------------------------------------===//

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Transforms/Transforms.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "pipeline/Analysis/IndexBuilder.h"
#include "pipeline/Input/Passes.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_LOWERTOCOREPASS
#include "pipeline/Input/Passes.h.inc"
} // namespace raddle

//===----------------------------------------------------------------------===//
// Buffers and constants
//===----------------------------------------------------------------------===//

namespace {
struct LinalgOnBuffers : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    if (!op.hasPureBufferSemantics() ||
        failed(linalg::linalgOpToParallelLoops(rewriter, op)))
      return failure();
    rewriter.eraseOp(op);
    return success();
  }
};
} // namespace

static void storeTensor(OpBuilder &builder, Location loc, Value tensor,
                        Value buffer) {
  auto copy = [&](OpBuilder &inner, Location, ValueRange indices) {
    Value element = tensor::ExtractOp::create(inner, loc, tensor, indices);
    memref::StoreOp::create(inner, loc, element, buffer, indices);
  };
  SmallVector<OpFoldResult> extents =
      tensor::getMixedSizes(builder, loc, tensor);
  if (extents.empty())
    return copy(builder, loc, {});
  auto forall =
      scf::ForallOp::create(builder, loc, extents, ValueRange(), std::nullopt);
  OpBuilder inner(forall.getTerminator());
  copy(inner, loc, forall.getInductionVars());
}

static LogicalResult lowerToBuffer(bufferization::ToBufferOp op,
                                   PatternRewriter &rewriter) {
  auto type = cast<MemRefType>(op.getType());
  Value tensor = op.getTensor();
  SmallVector<Value> extents =
      tensor::createDynamicDimValues(rewriter, op.getLoc(), tensor);
  auto plain =
      MemRefType::get(type.getShape(), type.getElementType(),
                      MemRefLayoutAttrInterface(), type.getMemorySpace());
  Value buffer = memref::AllocOp::create(rewriter, op.getLoc(), plain, extents);
  storeTensor(rewriter, op.getLoc(), tensor, buffer);
  rewriter.replaceOpWithNewOp<memref::CastOp>(op, type, buffer);
  return success();
}

static LogicalResult
lowerMaterialize(bufferization::MaterializeInDestinationOp op,
                 PatternRewriter &rewriter) {
  if (op->getNumResults() != 0) {
    rewriter.replaceOpWithNewOp<linalg::CopyOp>(op, Value(op.getSource()),
                                                Value(op.getDest()));
    return success();
  }
  storeTensor(rewriter, op.getLoc(), op.getSource(), op.getDest());
  rewriter.eraseOp(op);
  return success();
}

template <typename Op>
static LogicalResult erase(Op op, PatternRewriter &rewriter) {
  rewriter.eraseOp(op);
  return success();
}

/// Nothing is learned from the elements of weights, so they are not worth a
/// copy. Wider integers may be indices, whose range spares checks.
static bool isWeights(DenseResourceElementsAttr resource) {
  constexpr size_t kFewestBytes = 64 << 10;
  StringRef bytes = llvm::toStringRef(resource.getData());
  Type type = resource.getElementType();
  if (bytes.size() < kFewestBytes ||
      !(isa<FloatType>(type) || type.isInteger(8)))
    return false;
  bool isSplat =
      bytes.starts_with(bytes.drop_front(type.getIntOrFloatBitWidth() / 8));
  return !isSplat;
}

static LogicalResult densify(arith::ConstantOp op, PatternRewriter &rewriter) {
  DenseElementsAttr dense;
  if (auto sparse = dyn_cast<SparseElementsAttr>(op.getValue())) {
    dense = DenseElementsAttr::get(
        sparse.getType(), llvm::to_vector(sparse.getValues<Attribute>()));
  } else if (auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue());
             resource && !isWeights(resource)) {
    ArrayRef<char> bytes = resource.getData();
    dense =
        resource.getElementType().isInteger(1)
            ? DenseElementsAttr::get(resource.getType(),
                                     llvm::to_vector_of<bool>(bytes))
            : DenseElementsAttr::getFromRawBuffer(resource.getType(), bytes);
  } else {
    return failure();
  }
  rewriter.modifyOpInPlace(op, [&] { op.setValueAttr(dense); });
  return success();
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

/// Lowers an op that reduces the results of its map with `Combine`.
template <typename Op, typename Combine>
static LogicalResult lowerAffineMap(Op op, PatternRewriter &rewriter) {
  AffineMap map = op.getMap();
  ValueRange operands = op->getOperands();
  Value result;
  for (AffineExpr expr : map.getResults()) {
    Value value = createAffineExpr(rewriter, op.getLoc(), expr,
                                   operands.take_front(map.getNumDims()),
                                   operands.drop_front(map.getNumDims()));
    result =
        result ? Combine::create(rewriter, op.getLoc(), result, value) : value;
  }
  rewriter.replaceOp(op, result);
  return success();
}

template <typename From, typename To>
static LogicalResult lowerBinary(From op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<To>(op, op.getLhs(), op.getRhs());
  return success();
}

template <typename From, typename To>
static LogicalResult lowerCast(From op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<To>(op, op.getType(), op.getInput());
  return success();
}

template <typename Op>
static LogicalResult lowerConstant(Op op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(
      op, cast<TypedAttr>(op.getValueAttr()));
  return success();
}

static LogicalResult lowerCompare(index::CmpOp op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<arith::CmpIOp>(
      op, *arith::symbolizeCmpIPredicate(stringifyEnum(op.getPred())),
      op.getLhs(), op.getRhs());
  return success();
}

static LogicalResult lowerSizeOf(index::SizeOfOp op,
                                 PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(op, 64);
  return success();
}

static void populateIntegerPatterns(RewritePatternSet &patterns) {
  using namespace arith;
  patterns.add(lowerAffineMap<affine::AffineApplyOp, AddIOp>)
      .add(lowerAffineMap<affine::AffineMinOp, MinSIOp>)
      .add(lowerAffineMap<affine::AffineMaxOp, MaxSIOp>)
      .add(lowerBinary<index::AddOp, AddIOp>)
      .add(lowerBinary<index::SubOp, SubIOp>)
      .add(lowerBinary<index::MulOp, MulIOp>)
      .add(lowerBinary<index::DivSOp, DivSIOp>)
      .add(lowerBinary<index::DivUOp, DivUIOp>)
      .add(lowerBinary<index::CeilDivSOp, CeilDivSIOp>)
      .add(lowerBinary<index::CeilDivUOp, CeilDivUIOp>)
      .add(lowerBinary<index::FloorDivSOp, FloorDivSIOp>)
      .add(lowerBinary<index::RemSOp, RemSIOp>)
      .add(lowerBinary<index::RemUOp, RemUIOp>)
      .add(lowerBinary<index::MaxSOp, MaxSIOp>)
      .add(lowerBinary<index::MaxUOp, MaxUIOp>)
      .add(lowerBinary<index::MinSOp, MinSIOp>)
      .add(lowerBinary<index::MinUOp, MinUIOp>)
      .add(lowerBinary<index::ShlOp, ShLIOp>)
      .add(lowerBinary<index::ShrSOp, ShRSIOp>)
      .add(lowerBinary<index::ShrUOp, ShRUIOp>)
      .add(lowerBinary<index::AndOp, AndIOp>)
      .add(lowerBinary<index::OrOp, OrIOp>)
      .add(lowerBinary<index::XOrOp, XOrIOp>)
      .add(lowerCast<index::CastSOp, IndexCastOp>)
      .add(lowerCast<index::CastUOp, IndexCastUIOp>)
      .add(lowerConstant<index::ConstantOp>)
      .add(lowerConstant<index::BoolConstantOp>)
      .add(lowerCompare)
      .add(lowerSizeOf);
  affine::populateAffineExpandIndexOpsPatterns(patterns);
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// A parallel loop with reductions becomes a sequential nest, in which
/// Structurize finds them again.
static LogicalResult lowerParallel(scf::ParallelOp op,
                                   PatternRewriter &rewriter) {
  auto reduce = cast<scf::ReduceOp>(op.getBody()->getTerminator());
  if (op.getNumResults() == 0) {
    auto forall = scf::ForallOp::create(
        rewriter, op.getLoc(), getAsOpFoldResult(op.getLowerBound()),
        getAsOpFoldResult(op.getUpperBound()), getAsOpFoldResult(op.getStep()),
        ValueRange(), std::nullopt);
    rewriter.inlineBlockBefore(op.getBody(), forall.getTerminator(),
                               forall.getInductionVars());
    rewriter.eraseOp(reduce);
    rewriter.eraseOp(op);
    return success();
  }

  scf::LoopNest nest = scf::buildLoopNest(
      rewriter, op.getLoc(), op.getLowerBound(), op.getUpperBound(),
      op.getStep(), op.getInitVals(),
      [](OpBuilder &, Location, ValueRange, ValueRange carried) {
        return scf::ValueVector(carried);
      });
  Operation *yield = nest.loops.back().getBody()->getTerminator();
  rewriter.inlineBlockBefore(
      op.getBody(), yield,
      llvm::map_to_vector(nest.loops, [](scf::ForOp loop) -> Value {
        return loop.getInductionVar();
      }));
  for (auto [carried, term, combiner] :
       llvm::zip_equal(yield->getOpOperands(), reduce.getOperands(),
                       reduce.getReductions())) {
    Operation *result = combiner.front().getTerminator();
    rewriter.inlineBlockBefore(&combiner.front(), yield, {carried.get(), term});
    carried.set(result->getOperand(0));
    rewriter.eraseOp(result);
  }
  rewriter.eraseOp(reduce);
  rewriter.replaceOp(op, nest.results);
  return success();
}

namespace {
struct LowerToCorePass : raddle::impl::LowerToCorePassBase<LowerToCorePass> {
  void runOnOperation() override {
    // Each round may make ops for a later one.
    auto apply = [&](function_ref<void(RewritePatternSet &)> populate) {
      RewritePatternSet patterns(&getContext());
      populate(patterns);
      walkAndApplyPatterns(getOperation(), std::move(patterns));
    };
    apply([](RewritePatternSet &patterns) {
      patterns.add<LinalgOnBuffers>(patterns.getContext());
      patterns.add(lowerToBuffer)
          .add(lowerMaterialize)
          .add(erase<memref::DeallocOp>)
          .add(erase<bufferization::DeallocTensorOp>)
          .add(densify);
    });
    apply(populateIntegerPatterns);

    RewritePatternSet patterns(&getContext());
    populateAffineToStdConversionPatterns(patterns);
    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](Operation *op) {
      return !isa_and_present<affine::AffineDialect>(op->getDialect());
    });
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))))
      return signalPassFailure();

    apply([](RewritePatternSet &patterns) { patterns.add(lowerParallel); });
  }
};
} // namespace
