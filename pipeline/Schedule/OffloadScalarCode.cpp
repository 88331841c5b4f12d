//===- OffloadScalarCode.cpp - Run element-wise host code in a kernel -----===//
//
// Needs:      memrefs, with single-block regions.
// Guarantees: the host stores no element, and runs no loop whose trips touch
//             only a few elements each.
// Method:     each run of scalar ops that ends in a store, or in such a loop,
//             becomes a launch of one thread. What does not depend on memory
//             stays on the host; what the host needs of the rest comes back
//             through a buffer.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Attention.h"
#include "pipeline/Schedule/Emit/Team.h"
#include "pipeline/Schedule/Passes.h"

namespace raddle {
#define GEN_PASS_DEF_OFFLOADSCALARCODEPASS
#include "pipeline/Schedule/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

static constexpr int64_t kFewElements = 64;

namespace {

/// What an op does, with all that it holds.
struct Summary {
  bool accessesMemory = false;
  /// Whether it stores, or loads in a loop.
  bool needsDevice = false;
  /// Whether it launches, allocates or copies.
  bool needsHost = false;
  /// Whether it does those for a few elements, outside any loop. In a loop, a
  /// thread does them faster than the host could ask for them.
  bool hasSmallWork = false;
};

class Offloader {
public:
  Summary summarize(Operation *op);
  void visit(Block &block);

private:
  void offload(ArrayRef<Operation *> run);

  DenseMap<Operation *, Summary> summaries;
};

} // namespace

static bool isSmall(ArrayRef<int64_t> shape) {
  return !ShapedType::isDynamicShape(shape) &&
         ShapedType::getNumElements(shape) <= kFewElements;
}

static bool isSmall(Value shaped) {
  return isSmall(cast<ShapedType>(shaped.getType()).getShape());
}

/// Returns true for an allocation that its own block frees, and that no loop or
/// branch hands on.
static bool isLocal(memref::AllocOp alloc) {
  return alloc && isSmall(alloc.getResult()) &&
         llvm::none_of(alloc->getUsers(),
                       [](Operation *user) {
                         return isa<RegionBranchOpInterface,
                                    RegionBranchTerminatorOpInterface>(user);
                       }) &&
         llvm::any_of(alloc->getUsers(), [&](Operation *user) {
           return isa<memref::DeallocOp>(user) &&
                  user->getBlock() == alloc->getBlock();
         });
}

static bool isSmallWork(Operation *op) {
  if (auto fusion = dyn_cast<FusionOp>(op))
    return !op->hasAttr(kAttentionAttrName) &&
           llvm::all_of(fusion.getOutputs(),
                        [](Value output) { return isSmall(output); }) &&
           llvm::all_of(fusion.getOps<linalg::GenericOp>(),
                        [](linalg::GenericOp generic) {
                          return generic.getNumReductionLoops() == 0 ||
                                 isSmall(generic.getStaticLoopRanges());
                        });
  if (auto copy = dyn_cast<memref::CopyOp>(op))
    return isSmall(copy.getTarget());
  if (auto dealloc = dyn_cast<memref::DeallocOp>(op))
    return isLocal(dealloc.getMemref().getDefiningOp<memref::AllocOp>());
  return isLocal(dyn_cast<memref::AllocOp>(op));
}

Summary Offloader::summarize(Operation *op) {
  Summary summary;
  if (isa<memref::AtomicRMWOp, memref::LoadOp, memref::StoreOp>(op)) {
    summary.accessesMemory = true;
    summary.needsDevice = !isa<memref::LoadOp>(op);
  } else if (isSmallWork(op)) {
    summary.accessesMemory = summary.hasSmallWork = true;
  } else if (isa<scf::ForOp, scf::WhileOp, scf::IfOp, scf::IndexSwitchOp,
                 func::FuncOp>(op)) {
    for (Region &region : op->getRegions()) {
      for (Operation &inner : region.getOps()) {
        Summary own = summarize(&inner);
        summary.accessesMemory |= own.accessesMemory;
        summary.needsDevice |= own.needsDevice;
        summary.needsHost |= own.needsHost;
        summary.hasSmallWork |=
            own.hasSmallWork && !isa<LoopLikeOpInterface>(op);
      }
    }
    summary.needsDevice |=
        summary.accessesMemory && isa<LoopLikeOpInterface>(op);
  } else {
    summary.needsHost =
        op->getNumRegions() != 0 || isa<memref::GetGlobalOp>(op) ||
        !(isMemoryEffectFree(op) || isa<cf::AssertOp, scf::ConditionOp>(op));
  }
  return summaries[op] = summary;
}

void Offloader::offload(ArrayRef<Operation *> run) {
  OpBuilder builder(run.back()->getContext());
  builder.setInsertionPointAfter(run.back());
  Location loc = run.back()->getLoc();
  Assumptions nothing;
  IndexAlgebra index(builder, loc, nothing);
  Block *body = nullptr;
  Team(run.back(), builder, index)
      .forEachTile("in_order", 1, GpuTarget::kWarpSize,
                   [&](const LinearForm &, const LinearForm &thread) {
                     body = scf::IfOp::create(builder, loc,
                                              index.lessThan(thread, 1))
                                .thenBlock();
                   });
  Operation *launch = &*std::prev(builder.getInsertionPoint());
  for (Operation *op : run)
    op->moveBefore(body->getTerminator());

  // In a kernel, temporaries are placed and not freed.
  body->walk([](memref::DeallocOp dealloc) { dealloc.erase(); });

  OpBuilder before(launch), inside(body->getTerminator());
  SmallVector<Value> cells;
  for (Operation *op : run) {
    for (Value result : op->getResults()) {
      auto isOnHost = [&](OpOperand &use) {
        return !launch->isAncestor(use.getOwner());
      };
      if (llvm::none_of(result.getUses(), isOnHost))
        continue;
      Value cell = cells.emplace_back(memref::AllocOp::create(
          before, loc, MemRefType::get({}, result.getType())));
      memref::StoreOp::create(inside, loc, result, cell);
      result.replaceUsesWithIf(memref::LoadOp::create(builder, loc, cell),
                               isOnHost);
    }
  }
  for (Value cell : cells)
    memref::DeallocOp::create(builder, loc, cell);
}

void Offloader::visit(Block &block) {
  // The ops that depend on memory, and how many of them the device must run.
  SetVector<Operation *> run;
  size_t needed = 0;
  auto flush = [&] {
    if (needed != 0)
      offload(run.getArrayRef().take_front(needed));
    run.clear();
    needed = 0;
  };
  auto dependsOnRun = [&](Operation *op) {
    return op
        ->walk([&](Operation *inner) {
          return WalkResult(
              failure(llvm::any_of(inner->getOperands(), [&](Value value) {
                return run.contains(value.getDefiningOp());
              })));
        })
        .wasInterrupted();
  };

  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(block.without_terminator()))) {
    Summary summary = summaries.at(op);
    if (!summary.needsHost && !summary.accessesMemory && !dependsOnRun(op))
      continue;
    if (summary.needsHost || summary.hasSmallWork ||
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<MemRefType>)) {
      flush();
      if (summary.needsDevice)
        for (Region &region : op->getRegions())
          for (Block &inner : region)
            visit(inner);
      continue;
    }
    run.insert(op);
    if (summary.needsDevice)
      needed = run.size();
  }
  flush();
}

namespace {
struct OffloadScalarCode
    : raddle::impl::OffloadScalarCodePassBase<OffloadScalarCode> {
  void runOnOperation() override {
    getOperation()->walk([](func::FuncOp function) {
      Offloader offloader;
      if (offloader.summarize(function).needsDevice)
        offloader.visit(function.front());
    });
  }
};
} // namespace
