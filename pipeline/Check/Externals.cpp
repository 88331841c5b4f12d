//===- Externals.cpp - Calls of the user's own kernels --------------------===//

#include "dialects/Raddle.h"
#include "pipeline/Check/Rules.h"
#include "pipeline/External/External.h"
#include "runtime/raddle.h"

using namespace mlir;
using namespace raddle;
using llvm::formatv;

static bool isPassable(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return tensor.getRank() <= RADDLE_MAX_RANK;
  if (auto integer = dyn_cast<IntegerType>(type))
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U}, integer.getWidth());
  return type.isIntOrIndexOrFloat();
}

static void checkSignature(Location loc, TypeRange inputs, TypeRange results,
                           Report &report) {
  for (Type type : inputs)
    if (!isPassable(type))
      report.add(
          loc, formatv("an external function cannot take {0}", type),
          "pass what an entry can take: scalars, and tensors of up to 16 axes");
  for (Type type : results)
    if (!isa<TensorType>(type) || !isPassable(type))
      report.add(
          loc, formatv("an external function cannot return {0}", type),
          "it writes device memory; for a scalar, return a tensor of rank 0");
  size_t extents = countGivenExtents(results);
  if (extents > inputs.size() ||
      !llvm::all_of(inputs.take_back(extents), llvm::IsaPred<IndexType>))
    report.add(
        loc,
        "the dynamic extents of this external function's results are not given",
        formatv("end its arguments with an index for each '?' in its results, "
                "here {0}",
                extents));
}

static void checkDeclaration(func::FuncOp function, Report &report) {
  Location loc = function.getLoc();
  if (!function.isExternal())
    return report.add(loc, "an external function cannot have a body",
                      "remove the body, or raddle.external");
  if (!isa<UnitAttr, StringAttr>(function->getAttr(kExternalAttrName)))
    report.add(loc, "raddle.external must stand alone, or be a string",
               "the string is the name to register, if not the function's");
  checkSignature(loc, function.getArgumentTypes(), function.getResultTypes(),
                 report);
}

static void checkCall(ExternalCallOp call, Report &report) {
  if (!call.getOutputs().empty())
    report.add(call.getLoc(), "an external function cannot be given buffers",
               "have it return tensors");
  checkSignature(call.getLoc(), call.getInputs().getTypes(),
                 call.getResultTypes(), report);
  for (Operation *op = call->getParentOp(); !isa<func::FuncOp>(op);
       op = op->getParentOp())
    if (isa<scf::ForallOp, linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp>(
            op))
      return report.add(
          call.getLoc(),
          formatv("the external function '{0}' is called inside '{1}'",
                  call.getCallee(), op->getName()),
          "it runs on the host; call it outside, or in an scf.for");
}

void raddle::checkExternals(ModuleOp module, Report &report) {
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function->hasAttr(kExternalAttrName))
      checkDeclaration(function, report);
    function.walk([&](ExternalCallOp call) { checkCall(call, report); });
  }
}
