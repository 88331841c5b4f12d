//===- Support.cpp - What the files of Target share -----------------------===//

#include "pipeline/Target/Support.h"

#include "mlir/Rewrite/FrozenRewritePatternSet.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

raddle::target::Launches raddle::target::findLaunches(ModuleOp module) {
  Launches launches;
  for (auto kernels : module.getOps<gpu::GPUModuleOp>())
    for (auto kernel : kernels.getOps<gpu::GPUFuncOp>())
      launches[kernel];
  SymbolTableCollection symbols;
  module.walk([&](gpu::LaunchFuncOp launch) {
    launches[symbols.lookupSymbolIn<gpu::GPUFuncOp>(module, launch.getKernel())]
        .push_back(launch);
  });
  return launches;
}

std::string raddle::target::describeSite(Location loc, StringRef message) {
  auto position = loc->findInstanceOf<FileLineColLoc>();
  if (!position)
    return message.str();
  return llvm::formatv("{0}:{1}:{2}: {3}", position.getFilename().getValue(),
                       position.getLine(), position.getColumn(), message);
}

void raddle::target::applyOnce(ArrayRef<Operation *> ops,
                               RewritePatternSet &&patterns) {
  PatternRewriter rewriter(patterns.getContext());
  FrozenRewritePatternSet frozen(std::move(patterns));
  PatternApplicator applicator(frozen);
  applicator.applyDefaultCostModel();
  for (Operation *op : ops)
    (void)applicator.matchAndRewrite(op, rewriter);
}

void raddle::target::branchOnFailure(cf::AssertOp check, Block *failure,
                                     ValueRange operands) {
  Block *block = check->getBlock();
  Block *rest = block->splitBlock(check);
  auto builder = OpBuilder::atBlockEnd(block);
  cf::CondBranchOp::create(builder, check.getLoc(), check.getArg(), rest,
                           ValueRange(), failure, operands);
  check.erase();
}
