//===- LowerTosa.cpp - TOSA becomes linalg --------------------------------===//
//
// Needs:      ranked tensors.
// Guarantees: no TOSA op, and only signless integers. An argument or result
//             that was unsigned has the attribute `raddle.unsigned`.
// Refuses:    each TOSA op that upstream has no lowering for.
// Method:     the steps of upstream's tosa-to-linalg-pipeline, without its runs
//             of canonicalize, and with conversions that go on past a failure.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "pipeline/Input/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_LOWERTOSAPASS
#include "pipeline/Input/Passes.h.inc"
} // namespace raddle

static bool isTosa(Operation *op) {
  return isa_and_present<tosa::TosaDialect>(op->getDialect());
}

static SmallVector<Operation *> findTosaOps(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isTosa(op))
      ops.push_back(op);
  });
  return ops;
}

/// Converts those TOSA ops that the patterns of `populate` can take.
static LogicalResult
convert(Operation *root,
        function_ref<void(TypeConverter &, RewritePatternSet &)> populate) {
  TypeConverter converter;
  tosa::populateTosaTypeConversion(converter);
  RewritePatternSet patterns(root->getContext());
  populate(converter, patterns);

  // Ops that are not known to be legal are tried, and stay if nothing fits.
  // A pattern may make TOSA ops, which a later round takes.
  DenseSet<Operation *> original(llvm::from_range, findTosaOps(root));
  ConversionTarget target(*root->getContext());
  target.markUnknownOpDynamicallyLegal(
      [&](Operation *op) -> std::optional<bool> {
        return original.contains(op) ? std::nullopt : std::optional(true);
      });
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyPartialConversion(root, target, std::move(patterns), config);
}

static LogicalResult lowerTosa(func::FuncOp function) {
  MLIRContext *context = function.getContext();
  RewritePatternSet preparations(context);
  tosa::populateTosaToSCFConversionPatterns(&preparations);
  tosa::populateTosaDecomposeTransposeConv(context, preparations);
  (void)applyOpPatternsGreedily(
      findTosaOps(function), std::move(preparations),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));

  // Upstream reads a condition with no indices, whatever its rank.
  function.walk([](tensor::ExtractOp read) {
    int64_t rank = read.getTensor().getType().getRank();
    if (rank == 0 || !read.getIndices().empty())
      return;
    OpBuilder builder(read);
    read.getIndicesMutable().assign(SmallVector<Value>(
        rank, arith::ConstantIndexOp::create(builder, read.getLoc(), 0)));
  });

  auto named = [](TypeConverter &converter, RewritePatternSet &patterns) {
    tosa::populateTosaToLinalgNamedConversionPatterns(converter, &patterns, {});
  };
  auto generic = [](TypeConverter &converter, RewritePatternSet &patterns) {
    tosa::populateTosaToLinalgConversionPatterns(converter, &patterns);
  };
  auto views = [](TypeConverter &converter, RewritePatternSet &patterns) {
    tosa::populateTosaToTensorConversionPatterns(converter, &patterns);
  };
  auto scalars = [](TypeConverter &, RewritePatternSet &patterns) {
    tosa::populateTosaRescaleToArithConversionPatterns(&patterns);
  };
  // The second run of `named` takes the transposes that convolutions make, and
  // that of `generic` the pieces of a resize.
  if (failed(convert(function, named)) || failed(convert(function, named)) ||
      failed(convert(function, generic)) ||
      failed(convert(function, generic)) || failed(convert(function, views)) ||
      failed(convert(function, scalars)))
    return failure();

  bool refused = false;
  SmallVector<Operation *> left = findTosaOps(function);
  for (Operation *op : llvm::reverse(left))
    if (isOpTriviallyDead(op))
      op->erase();
  for (Operation *op : findTosaOps(function)) {
    if (op->hasTrait<OpTrait::ConstantLike>())
      continue;
    refused = true;
    (emitError(op->getLoc()) << "'" << op->getName() << "' is not supported "
                             << "with these operands and attributes")
            .attachNote()
        << "express it in other tosa ops, or as a linalg.generic";
  }
  return failure(refused);
}

static Type getSignless(Type type) {
  if (auto shaped = dyn_cast<ShapedType>(type))
    return shaped.clone(getSignless(shaped.getElementType()));
  if (auto integer = dyn_cast<IntegerType>(type))
    return IntegerType::get(type.getContext(), integer.getWidth());
  return type;
}

/// Drops the signs of all types. The ops that gave them a meaning are gone.
static void dropSigns(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (getElementTypeOrSelf(type).isUnsignedInteger())
      function.setArgAttr(index, kUnsignedAttrName, rewriter.getUnitAttr());
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    if (getElementTypeOrSelf(type).isUnsignedInteger())
      function.setResultAttr(index, kUnsignedAttrName, rewriter.getUnitAttr());
  function.setType(rewriter.getFunctionType(
      llvm::map_to_vector(function.getArgumentTypes(), getSignless),
      llvm::map_to_vector(function.getResultTypes(), getSignless)));

  function.walk([&](Block *block) {
    for (Value argument : block->getArguments())
      argument.setType(getSignless(argument.getType()));
    for (Operation &op : *block)
      for (Value result : op.getResults())
        result.setType(getSignless(result.getType()));
  });
  function.walk([&](Operation *op) {
    if (isa<UnrealizedConversionCastOp>(op))
      return rewriter.replaceOp(op, op->getOperands());
    auto constant = dyn_cast<tosa::ConstOp>(op);
    if (!constant)
      return;
    auto type = cast<ShapedType>(constant.getType());
    TypedAttr value = constant.getValues();
    if (auto dense = dyn_cast<DenseElementsAttr>(value))
      value = dense.bitcast(type.getElementType());
    else if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
      value = DenseResourceElementsAttr::get(type, resource.getRawHandle());
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, value);
  });
}

namespace {
struct LowerTosaPass : raddle::impl::LowerTosaPassBase<LowerTosaPass> {
  void runOnOperation() override {
    OpPassManager inference(func::FuncOp::getOperationName());
    inference.addPass(tosa::createTosaInferShapesPass());
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!findTosaOps(function).empty() &&
          (failed(runPipeline(inference, function)) ||
           failed(lowerTosa(function))))
        signalPassFailure();
      dropSigns(function);
    }
  }
};
} // namespace
