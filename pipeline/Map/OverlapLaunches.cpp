//===- OverlapLaunches.cpp - Programmatic dependent launch ----------------===//
//
// Needs:      launches, each of a kernel of its own.
// Guarantees: a kernel that may start early touches no memory until the one
//             before it has ended, and so has ended only after all before it.
//
// What is hidden is the latency of the launch, which matters only beside a
// short kernel. A long one keeps `ld.global.nc` instead, which needs memory
// that nobody writes from the moment that the kernel starts.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "pipeline/Analysis/Launches.h"
#include "pipeline/Map/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_OVERLAPLAUNCHESPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

static constexpr int64_t kThreadsPerMultiprocessor = 2048;

namespace {
struct OverlapLaunchesPass
    : raddle::impl::OverlapLaunchesPassBase<OverlapLaunchesPass> {
  void runOnOperation() override;
};
} // namespace

void OverlapLaunchesPass::runOnOperation() {
  const GpuTarget &target = GpuTarget::of(getOperation());
  if (!target.hasWarpgroups)
    return;
  SmallVector<gpu::LaunchFuncOp> launches;
  for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op))
        launches.push_back(launch);
      return isa<ConditionalOp>(op) ? WalkResult::skip()
                                    : WalkResult::advance();
    });

  SymbolTableCollection symbols;
  for (gpu::LaunchFuncOp launch : launches) {
    std::optional<int64_t> blocks = getConstantIntValue(launch.getGridSizeX());
    std::optional<int64_t> threads =
        getConstantIntValue(launch.getBlockSizeX());
    bool mayFollow = launch != launches.front() ||
                     launch->getParentOfType<LoopLikeOpInterface>();
    if (!mayFollow || !blocks || !threads ||
        launch->hasAttr(kCooperativeAttrName) ||
        *blocks * *threads > target.multiprocessors * kThreadsPerMultiprocessor)
      continue;
    auto kernel = symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(
        launch, launch.getKernel());
    auto b =
        ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
    NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);
    NVVM::GriddepcontrolOp::create(b,
                                   NVVM::GridDepActionKind::launch_dependents);
    launch->setAttr(kOverlappingAttrName, b.getUnitAttr());
  }
}
