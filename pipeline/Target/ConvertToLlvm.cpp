//===- ConvertToLlvm.cpp - Upstream's conversions, in one pass ------------===//
//
// Needs:      the form that raddle-apply-abi leaves.
// Guarantees: only llvm and nvvm ops, which translate to LLVM IR as they are.
//
//===----------------------------------------------------------------------===//

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "pipeline/Target/Passes.h"
#include "pipeline/Target/Support.h"
#include "llvm/BinaryFormat/Dwarf.h"

#include <algorithm>

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace raddle {
#define GEN_PASS_DEF_CONVERTTOLLVMPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
struct ConvertToLlvm : raddle::impl::ConvertToLlvmPassBase<ConvertToLlvm> {
  void runOnOperation() override;
};
} // namespace

/// Leaves the vector ops and the shuffles that LLVM has.
static void unrollVectors(gpu::GPUModuleOp kernels) {
  SmallVector<Operation *> ops;
  kernels.walk([&](Operation *op) {
    if (isa<vector::VectorDialect>(op->getDialect()) || isa<gpu::ShuffleOp>(op))
      ops.push_back(op);
  });
  RewritePatternSet patterns(kernels.getContext());
  populateGpuShufflePatterns(patterns);
  vector::populateVectorBitCastLoweringPatterns(patterns);
  vector::populateVectorBroadcastLoweringPatterns(patterns);
  vector::populateVectorFromElementsUnrollPatterns(patterns);
  vector::populateVectorInterleaveLoweringPatterns(patterns);
  vector::populateVectorMaskMaterializationPatterns(
      patterns, /*force32BitVectorIndices=*/false);
  vector::populateVectorMaskOpLoweringPatterns(patterns);
  vector::populateVectorRankReducingFMAPattern(patterns);
  vector::populateVectorShapeCastLoweringPatterns(patterns);
  vector::populateVectorStepLoweringPatterns(patterns);
  vector::populateVectorToElementsUnrollPatterns(patterns);
  vector::populateVectorInsertExtractStridedSliceTransforms(patterns);
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig()
          .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
          .setScope(&kernels.getBodyRegion()));
}

static LogicalResult convert(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter converter(context);
  configureGpuToNVVMTypeConverter(converter);
  converter.addConversion([](nvgpu::DeviceAsyncTokenType type) {
    return IntegerType::get(type.getContext(), 32);
  });

  RewritePatternSet patterns(context);
  // These would send `sqrt`, `maxnumf` and the like to libdevice, so they lose.
  populateGpuToNVVMConversionPatterns(converter, patterns, /*benefit=*/0);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateNVGPUToNVVMConversionPatterns(converter, patterns);
  populateNVVMToLLVMConversionPatterns(patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);

  ConversionTarget target(*context);
  target.addLegalOp<ModuleOp, gpu::GPUModuleOp, UnrealizedConversionCastOp>();
  target.addLegalDialect<LLVM::LLVMDialect>();
  target.addDynamicallyLegalDialect<NVVM::NVVMDialect>([](Operation *op) {
    auto inlinePtx = dyn_cast<NVVM::BasicPtxBuilderInterface>(op);
    return !inlinePtx || inlinePtx.hasIntrinsic();
  });
  ConversionConfig config;
  config.allowPatternRollback = false;
  if (failed(applyFullConversion(module, target, std::move(patterns), config)))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  return success();
}

/// A tensor map is passed by value, and used where the driver has put it.
static void pinTensorMaps(gpu::GPUModuleOp kernels) {
  constexpr int64_t kBytes = 128;
  Builder builder(kernels);
  DictionaryAttr attrs = builder.getDictionaryAttr(
      {{LLVM::LLVMDialect::getByValAttrName(),
        TypeAttr::get(LLVM::LLVMArrayType::get(builder.getI8Type(), kBytes))},
       {LLVM::LLVMDialect::getAlignAttrName(),
        builder.getI64IntegerAttr(kBytes)},
       {NVVM::NVVMDialect::getGridConstantAttrName(), builder.getUnitAttr()}});
  for (auto kernel : kernels.getOps<LLVM::LLVMFuncOp>())
    if (auto count = kernel->getAttrOfType<IntegerAttr>(kTensorMapsAttrName))
      for (int64_t last : llvm::seq(count.getInt()))
        kernel.setArgAttrs(kernel.getNumArguments() - 1 - last, attrs);
}

/// ptxas ends a file's name at any quote, escaped or not.
static LLVM::DIFileAttr getFile(FileLineColLoc position) {
  std::string name = position.getFilename().str();
  std::ranges::replace(name, '"', '\'');
  return LLVM::DIFileAttr::get(position.getContext(), name, "");
}

/// Gives each op the innermost source position that it came from, within a
/// scope that asks for `.loc` lines and no other debug information.
static void addLineScopes(gpu::GPUModuleOp kernels) {
  MLIRContext *context = kernels.getContext();
  LLVM::DICompileUnitAttr unit;
  for (auto kernel : kernels.getOps<LLVM::LLVMFuncOp>()) {
    FileLineColLoc start;
    kernel->walk<WalkOrder::PreOrder>([&](Operation *op) {
      start = op->getLoc()->findInstanceOf<FileLineColLoc>();
      return start ? WalkResult::interrupt() : WalkResult::advance();
    });
    if (kernel.isExternal() || !start)
      continue;

    LLVM::DIFileAttr file = getFile(start);
    if (!unit)
      unit = LLVM::DICompileUnitAttr::get(
          DistinctAttr::create(UnitAttr::get(context)), llvm::dwarf::DW_LANG_C,
          file, StringAttr::get(context, "Raddle"), /*isOptimized=*/true,
          LLVM::DIEmissionKind::DebugDirectivesOnly);
    StringAttr name = kernel.getSymNameAttr();
    auto scope = LLVM::DISubprogramAttr::get(
        context, DistinctAttr::create(UnitAttr::get(context)), unit, file, name,
        name, file, start.getLine(), start.getLine(),
        LLVM::DISubprogramFlags::Definition,
        LLVM::DISubroutineTypeAttr::get(context, {}), {}, {});
    kernel.getBody().walk([&](Operation *op) {
      auto position = op->getLoc()->findInstanceOf<FileLineColLoc>();
      if (!position || position.getFilename() == start.getFilename())
        return op->setLoc(position ? position : start);
      op->setLoc(FusedLoc::get(
          context, {position},
          LLVM::DILexicalBlockFileAttr::get(scope, getFile(position), 0)));
    });
    kernel->setLoc(FusedLoc::get(context, {start}, scope));
  }
}

void ConvertToLlvm::runOnOperation() {
  ModuleOp module = getOperation();
  llvm::for_each(module.getOps<gpu::GPUModuleOp>(), unrollVectors);
  if (failed(convert(module)))
    return signalPassFailure();
  llvm::for_each(module.getOps<gpu::GPUModuleOp>(), pinTensorMaps);
  llvm::for_each(module.getOps<gpu::GPUModuleOp>(), addLineScopes);
}
