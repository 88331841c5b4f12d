//===- Structure.cpp - The form that later stages rely on -----------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "pipeline/Check/Rules.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;
using llvm::formatv;

static bool isLoweredByInput(Operation *op) {
  return llvm::is_contained<StringRef>({"affine", "index", "tosa"},
                                       op->getName().getDialectNamespace()) ||
         isa<func::CallOp, GraphOp, scf::ParallelOp, bufferization::ToBufferOp,
             bufferization::MaterializeInDestinationOp,
             bufferization::DeallocTensorOp>(op);
}

static bool isLoweredByStructurize(Operation *op) {
  if (auto poison = dyn_cast<ub::PoisonOp>(op))
    return isa<TensorType>(poison.getType());
  return isa<scf::ExecuteRegionOp, ub::UnreachableOp>(op);
}

static void checkOp(Operation *op, Operation *perElement, Report &report) {
  Location loc = op->getLoc();
  auto refuse = [&](const Twine &fault, const Twine &remedy) {
    report.add(loc, "'" + op->getName().getStringRef() + "' " + fault, remedy);
  };
  if (llvm::any_of(op->getRegions(), [](Region &region) {
        return !region.empty() && !region.hasOneBlock();
      }))
    refuse("has a region of several blocks", "run raddle-structurize first");
  else if (isLoweredByStructurize(op))
    refuse("cannot be bufferized", "run raddle-structurize first");
  else if (isLoweredByInput(op))
    refuse("cannot be bufferized", "run raddle-input first");

  if (isa<scf::IfOp, scf::IndexSwitchOp, scf::ForOp, scf::WhileOp,
          arith::SelectOp>(op) &&
      (llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType>) ||
       llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>)))
    report.add(loc, "a memref cannot be passed through a branch or a loop",
               "allocate it beforehand and use it directly, or pass a tensor");

  if (perElement && !op->hasTrait<OpTrait::ConstantLike>() &&
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<ShapedType>))
    refuse(formatv("makes a tensor or a buffer for each element of '{0}'",
                   perElement->getName()),
           "move it out of the body, or write the outer op as an scf.forall");

  for (Region &region : op->getRegions()) {
    bool isElementwise =
        isa<linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp>(op);
    for (Operation &nested : region.getOps())
      checkOp(&nested, isElementwise ? op : perElement, report);
  }
}

void raddle::checkStructure(ModuleOp module, Report &report) {
  for (auto function : module.getOps<func::FuncOp>())
    checkOp(function, /*perElement=*/nullptr, report);
}
