//===- KeepOnDevice.cpp - The host stops asking the device ----------------===//
//
// Needs:      structured host code with launches, each of a kernel of its own.
// Guarantees: each memref.load of the host says in `raddle.wait` why it is
//             left. No kernel is steered by what a failed one has left
//             (GuardKernels.h).
// Method:     one walk through the host's code, which tracks the values that
//             only the device has (DeviceValues.h). A loop or a branch that
//             needs them gets its buffers ahead (SettleBuffers.h), and becomes
//             one kernel (PersistentKernel.h) or part of a graph
//             (Conditionals.h). What can be neither stays with the host.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Map/Conditionals.h"
#include "pipeline/Map/CopyKernel.h"
#include "pipeline/Map/DeviceValues.h"
#include "pipeline/Map/GuardKernels.h"
#include "pipeline/Map/Passes.h"
#include "pipeline/Map/PersistentKernel.h"
#include "pipeline/Map/SettleBuffers.h"
#include "pipeline/Simplify/Rewrites.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

namespace raddle {
#define GEN_PASS_DEF_KEEPONDEVICEPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

/// The most ops, and the deepest nest, that move to the device together.
static constexpr unsigned kMaxOps = 8192, kMaxDepth = 64;
/// A loop that the host could run without waiting is worth a persistent kernel
/// only if its launches are shorter than the time that it takes to make them.
static constexpr int64_t kMaxBriefThreads = int64_t{1} << 18;
static constexpr int64_t kMinTrips = 3;

namespace {
/// What a loop or a branch holds.
struct Contents {
  Contents(Operation *scope, const DeviceValues &values) {
    add(scope, values, 0);
  }

  bool hasWork = false, hasChecks = false;
  /// Whether it loads, or uses a device value.
  bool needsDevice = false;
  /// Why only the host can run it, if so.
  StringRef obstacle;

private:
  void add(Operation *op, const DeviceValues &values, unsigned depth) {
    if (++numOps > kMaxOps || depth > kMaxDepth) {
      obstacle = "it is too large";
      return;
    }
    hasWork |= isa<gpu::LaunchFuncOp, memref::CopyOp>(op);
    hasChecks |= isa<cf::AssertOp>(op);
    needsDevice |=
        isa<memref::LoadOp>(op) || values.containsAny(op->getOperands());
    if (!isBranch(op) && !isLoop(op) && !isMemoryEffectFree(op) &&
        !isa<cf::AssertOp, gpu::LaunchFuncOp, memref::AllocOp, memref::AllocaOp,
             memref::CopyOp, memref::DeallocOp, memref::LoadOp, CountCopyOp>(
            op))
      obstacle = "it makes a call that only the host can make";
    for (Region &region : op->getRegions())
      for (Operation &inner : region.getOps())
        if (numOps <= kMaxOps)
          add(&inner, values, depth + 1);
  }

  unsigned numOps = 0;
};

class Keeper {
public:
  Keeper(func::FuncOp entry, gpu::GPUModuleOp kernels)
      : entry(entry), state(entry, kernels), values(state) {}

  void run(bool moves) {
    if (moves)
      visitFrom(&entry.front().front(), "the call returns it");
    guardSteeredKernels(entry, state, values);
    values.finish();
  }

private:
  /// Where the walk goes on: after the op, or at the first one that took its
  /// place or was put before it.
  enum class Next { After, Again };

  void visitFrom(Operation *op, const Twine &cause = {});
  Operation *enterIfItHolds(cf::AssertOp check);
  Next visit(Operation *op);
  Next visitLaunch(gpu::LaunchFuncOp launch);
  Next visitDealloc(memref::DeallocOp dealloc);
  Next visitLoop(Operation *loop);
  void visitHostBranch(Operation *branch);
  Next moveToDevice(Operation *op, const Contents &contents);
  void leaveOnHost(Operation *op, StringRef obstacle);
  void persist(Outlook &outlook);
  bool persistCounted(Operation *loop);

  Outlook getOutlook(Operation *op) { return {op, isOnDevice}; }

  func::FuncOp entry;
  DeviceState state;
  DeviceValues values;
  std::function<bool(Value)> isOnDevice = [this](Value value) {
    return values.contains(value);
  };
  /// The launches of persistent kernels in which a check may fail.
  DenseSet<Operation *> fallible;
  /// The loops that the host runs beside their persistent kernels.
  DenseSet<Operation *> shadows;
  bool isInGraph = false, isInShadow = false;
};
} // namespace

/// Goes on to the end of the block. `cause` is why the host needs what that
/// passes on, if it does.
void Keeper::visitFrom(Operation *op, const Twine &cause) {
  while (!op->hasTrait<OpTrait::IsTerminator>()) {
    auto check = dyn_cast<cf::AssertOp>(op);
    if (check && isInGraph && !values.contains(check.getArg())) {
      op = enterIfItHolds(check);
      continue;
    }
    Operation *previous = op->getPrevNode();
    Block *here = op->getBlock();
    if (visit(op) == Next::After)
      op = op->getNextNode();
    else
      op = previous ? previous->getNextNode() : &here->front();
  }
  if (!cause.isTriviallyEmpty())
    values.fetch(op, cause);
  values.flush(op);
}

/// The host records a body whether or not it will run. If a check of its own
/// fails there, it records a kernel that fails, in place of the rest.
Operation *Keeper::enterIfItHolds(cf::AssertOp check) {
  IndexBuilder host(check);
  Block *block = check->getBlock();
  auto branch =
      scf::IfOp::create(host, check.getArg(), /*withElseRegion=*/true);
  branch.thenBlock()->getOperations().splice(
      branch.thenBlock()->begin(), block->getOperations(),
      std::next(check->getIterator()), std::prev(block->end()));

  host.setInsertionPoint(branch.elseYield());
  Kernel kernel = state.addKernel(host, "fail", host.constant(1), 1);
  IndexBuilder b = kernel.append();
  cf::AssertOp::create(b, arith::ConstantIntOp::create(b, 0, 1),
                       check.getMsgAttr());
  values.watch(kernel);
  check.erase();
  return &branch.thenBlock()->front();
}

Keeper::Next Keeper::visit(Operation *op) {
  if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op))
    return visitLaunch(launch);
  if (isLoop(op))
    return visitLoop(op);
  if (isa<ConditionalOp>(op)) {
    values.flush(op);
    llvm::SaveAndRestore inGraph(isInGraph, true);
    for (Region &body : op->getRegions())
      visitFrom(&body.front().front());
    return Next::After;
  }

  bool needsDevice = values.containsAny(op->getOperands());
  if (isBranch(op) && !needsDevice) {
    visitHostBranch(op);
    return Next::After;
  }
  if (isBranch(op) && !isPure(op))
    return moveToDevice(op, Contents(op, values));
  if (auto copy = dyn_cast<memref::CopyOp>(op);
      copy && (needsDevice || (!isInGraph && values.isArmed() &&
                               llvm::any_of(op->getOperands(), getViewed)))) {
    launchInstead(copy, state);
    return Next::Again;
  }
  if (isa<memref::StoreOp>(op) && state.isCell(op->getOperand(1))) {
    values.defer(op);
    return Next::Again;
  }
  if (!needsDevice && !isa<memref::LoadOp>(op))
    return Next::After;

  if (isa<cf::AssertOp, CountCopyOp>(op)) {
    values.defer(op);
    return Next::Again;
  }
  if (auto dealloc = dyn_cast<memref::DeallocOp>(op))
    return visitDealloc(dealloc);
  if (auto dim = dyn_cast<memref::DimOp>(op); dim && dim.getConstantIndex()) {
    OpFoldResult extent = findExtent(dim.getSource(), *dim.getConstantIndex());
    if (extent && isAvailable(extent, op))
      dim.replaceAllUsesWith(IndexBuilder(op).materialize(extent));
  }
  if (isa<memref::LoadOp>(op) || isMemoryEffectFree(op)) {
    values.add(op);
    return Next::After;
  }
  if (!isa<memref::AllocOp, memref::AllocaOp>(op)) {
    values.fetch(op, "it goes to a call that only the host can make");
    return Next::After;
  }
  if (Outlook outlook = getOutlook(op); allocateForBound(outlook)) {
    op->erase();
    return Next::Again;
  }
  values.fetch(op, "it gives the size of a tensor, and has no bound");
  return Next::After;
}

Keeper::Next Keeper::visitLaunch(gpu::LaunchFuncOp launch) {
  Kernel kernel = state.getKernel(launch);
  if (values.containsAny(kernel.getMapOperands().getArrayRef()))
    values.fetch(launch, "a tensor map is made from it");
  if (values.contains(launch.getGridSizeX()) ||
      values.contains(launch.getDynamicSharedMemorySize())) {
    Outlook outlook = getOutlook(launch);
    outlook.hoist();
    if (canPersist(launch, state)) {
      persist(outlook);
      return Next::Again;
    }
    values.fetch(launch, "it gives the shape of a heavy launch");
  }
  values.feed(kernel);
  if (fallible.contains(launch) || (isInGraph && hasChecks(kernel.function)))
    values.watch(kernel);
  return Next::After;
}

/// Outside a loop, a buffer that the host cannot name lasts until the call
/// ends.
Keeper::Next Keeper::visitDealloc(memref::DeallocOp dealloc) {
  Values origins = findOrigins(dealloc.getMemref());
  if (origins.size() == 1 && isAvailable(origins.front(), dealloc)) {
    dealloc->setOperand(0, origins.front());
  } else if (dealloc->getParentOfType<LoopLikeOpInterface>()) {
    values.fetch(dealloc, "it says which buffer a loop of the host must free");
  } else {
    dealloc.erase();
    return Next::Again;
  }
  return Next::After;
}

void Keeper::visitHostBranch(Operation *branch) {
  Outlook outlook = getOutlook(branch);
  if (isInGraph && !isPure(branch))
    passThroughCells(llvm::to_vector(branch->getOpResults()), outlook, state);
  if (isPure(branch) && values.isUsedIn(branch))
    return values.add(branch);
  if (isPure(branch))
    return;
  values.flush(branch);
  for (Region &region : branch->getRegions())
    if (!region.empty())
      visitFrom(&region.front().front());
  if (isInGraph)
    return;

  SmallVector<OpResult> onDevice;
  bool areComplete = true;
  for (OpResult result : branch->getOpResults()) {
    if (!values.containsAny(getSources(result)))
      continue;
    onDevice.push_back(result);
    areComplete &=
        Parcel(result, branch, [](Value) { return false; }).isComplete();
  }
  if (onDevice.empty())
    return;
  if (!areComplete) {
    for (Region &region : branch->getRegions())
      values.fetch(region.front().getTerminator(),
                   "it says which of its own buffers a branch passes on");
    return;
  }
  auto visited = llvm::map_to_vector(branch->getRegions(), [](Region &region) {
    return region.front().back().getPrevNode();
  });
  passThroughCells(onDevice, outlook, state);
  for (auto [region, last] : llvm::zip_equal(branch->getRegions(), visited))
    visitFrom(last ? last->getNextNode() : &region.front().front());
}

Keeper::Next Keeper::visitLoop(Operation *loop) {
  llvm::SaveAndRestore inShadow(isInShadow, isInShadow || shadows.erase(loop));
  Contents contents(loop, values);
  if (contents.needsDevice ||
      (isInGraph && (contents.hasWork || !isPure(loop))))
    return moveToDevice(loop, contents);
  if (contents.obstacle.empty() && contents.hasWork && !isInShadow &&
      persistCounted(loop))
    return Next::Again;
  if (contents.hasWork || !contents.obstacle.empty())
    leaveOnHost(loop, contents.obstacle);
  return Next::After;
}

Keeper::Next Keeper::moveToDevice(Operation *op, const Contents &contents) {
  Outlook outlook = getOutlook(op);
  StringRef obstacle = isInGraph ? StringRef() : contents.obstacle;
  if (obstacle.empty()) {
    outlook.hoist();
    obstacle = settleBuffers(outlook);
  }
  if (obstacle.empty()) {
    if (isBranch(op) && isPure(op))
      return Next::Again;
    outlook.hoist();
    if (canPersist(op, state)) {
      persist(outlook);
      return Next::Again;
    }
    if (!isInGraph)
      obstacle = prepareForGraph(outlook, state);
  }
  if (!obstacle.empty()) {
    leaveOnHost(op, obstacle);
    return Next::After;
  }

  // A trip's first kernel must know of a failure in the one before.
  op->walk([&](Operation *inner) {
    auto launch = dyn_cast<gpu::LaunchFuncOp>(inner);
    if (launch ? hasChecks(state.getKernel(launch).function)
               : isa<cf::AssertOp>(inner))
      values.arm();
  });
  makeConditional(outlook, state);
  return Next::Again;
}

void Keeper::leaveOnHost(Operation *op, StringRef obstacle) {
  std::string cause =
      (Twine("it steers a ") + (isLoop(op) ? "loop" : "branch") +
       " that the host runs, because " + obstacle)
          .str();
  values.fetch(op, cause);
  if (isBranch(op))
    return visitHostBranch(op);
  values.flush(op);
  for (Region &region : op->getRegions())
    visitFrom(&region.front().front(), cause);
}

static void launchAllCopies(Outlook &outlook, DeviceState &state) {
  outlook.scope->walk([&](memref::CopyOp copy) { launchInstead(copy, state); });
  outlook.hoist();
}

void Keeper::persist(Outlook &outlook) {
  Operation *op = outlook.scope;
  launchAllCopies(outlook, state);
  SmallVector<Value> results(llvm::make_filter_range(
      op->getResults(), [](Value result) { return !result.use_empty(); }));
  Cells cells(results, outlook, state);
  IndexBuilder host(op);
  host.setInsertionPointAfter(op);
  for (auto [result, value] : llvm::zip_equal(results, cells.load(host)))
    result.replaceAllUsesWith(value);

  Kernel kernel = makePersistent(outlook, state);
  if (!results.empty()) {
    IndexBuilder b = kernel.append();
    enterLeader(b);
    cells.store(b, results);
  }
  if (hasChecks(kernel.function))
    fallible.insert(kernel.launch);
}

/// The host still goes through such a loop, though with no launches, so that it
/// knows the results without asking. If the sizes turn out to be large, it
/// makes the launches too.
bool Keeper::persistCounted(Operation *loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  std::optional<APInt> trips =
      counted ? counted.getStaticTripCount() : std::nullopt;
  // One that cuts a forall into launches almost never makes a second trip.
  bool cutsForall =
      counted && getConstantIntValue(counted.getStep()) >= INT32_MAX;
  if ((trips && trips->ult(kMinTrips)) || cutsForall ||
      !hasOnlyLocalBuffers(loop) || !canPersist(loop, state))
    return false;
  Outlook outlook = getOutlook(loop);
  outlook.hoist();
  if (!settleBuffers(outlook).empty())
    return false;
  outlook.hoist();

  IndexBuilder b(loop);
  Outlook twin = getOutlook(b.clone(*loop));
  launchAllCopies(twin, state);
  twin.scope->walk([](CountCopyOp count) { count.erase(); });
  Value most = getMostThreads(twin);
  b.setInsertionPoint(twin.scope);
  Value isLarge = most ? b.less(b.constant(kMaxBriefThreads), most) : Value();
  if (!isLarge || matchPattern(isLarge, m_One())) {
    twin.scope->erase();
    return false;
  }

  bool stepsMayFail = false;
  twin.scope->walk([&](gpu::LaunchFuncOp launch) {
    stepsMayFail |= hasChecks(state.getKernel(launch).function);
  });
  Kernel kernel = makePersistent(twin, state);
  if (stepsMayFail)
    fallible.insert(kernel.launch);

  // Keeps `op` for when the sizes are large, and leaves `b` on the other side.
  auto keepIfLarge = [&](Operation *op) {
    b.setInsertionPoint(op);
    auto branch = scf::IfOp::create(b, isLarge, /*withElseRegion=*/true);
    op->moveBefore(branch.thenYield());
    b.setInsertionPoint(branch.elseYield());
    return branch;
  };
  SmallVector<scf::IfOp> branches = {keepIfLarge(kernel.launch)};
  kernel.launch->moveBefore(branches.front().elseYield());
  loop->walk([&](Operation *op) {
    if (isa<gpu::LaunchFuncOp, memref::CopyOp>(op))
      branches.push_back(keepIfLarge(op));
    if (auto copy = dyn_cast<memref::CopyOp>(op)) {
      Value bytes = b.constant(getElementBytes(copy.getSource().getType()));
      for (OpFoldResult extent :
           memref::getMixedSizes(b, b.getLoc(), copy.getSource()))
        bytes = b.mul(bytes, b.materialize(extent));
      CountCopyOp::create(b, bytes);
    }
  });
  IRRewriter rewriter(loop);
  for (scf::IfOp branch : branches)
    resolveControlFlow(rewriter, branch);
  shadows.insert(loop);
  return true;
}

/// A kernel would not notice, where the host fails the call.
static void checkDivisor(Operation *op) {
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
           arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op))
    return;
  IndexBuilder b(op);
  Value divisor = op->getOperand(1);
  if (getConstantIntValue(divisor).value_or(0) != 0)
    return;
  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(divisor.getType()));
  b.check(arith::CmpIOp::create(b, arith::CmpIPredicate::ne, divisor, zero),
          "integer division by zero");
}

namespace {
struct KeepOnDevicePass : raddle::impl::KeepOnDevicePassBase<KeepOnDevicePass> {
  using KeepOnDevicePassBase::KeepOnDevicePassBase;
  void runOnOperation() override;
};
} // namespace

void KeepOnDevicePass::runOnOperation() {
  ModuleOp module = getOperation();
  bool hasLoads = false, hasLoops = false;
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  if (functions.size() != 1 || !functions.front().getBody().hasOneBlock())
    return;
  func::FuncOp entry = functions.front();
  entry.walk([&](Operation *op) {
    hasLoads |= isa<memref::LoadOp>(op);
    hasLoops |= isLoop(op);
  });
  bool moves = !hostControl && (hasLoads || hasLoops);
  auto existing = module.getOps<gpu::GPUModuleOp>();
  if (!moves && llvm::none_of(existing, hasChecks))
    return;
  if (moves && hasLoads)
    entry.walk(checkDivisor);

  auto b = OpBuilder::atBlockEnd(module.getBody());
  gpu::GPUModuleOp kernels =
      existing.empty() ? gpu::GPUModuleOp::create(b, module.getLoc(), "kernels")
                       : *existing.begin();
  Keeper(entry, kernels).run(moves);
  eraseDeadCode(entry);

  DenseSet<StringAttr> launched;
  entry.walk(
      [&](gpu::LaunchFuncOp op) { launched.insert(op.getKernelName()); });
  for (auto kernel :
       llvm::make_early_inc_range(kernels.getOps<gpu::GPUFuncOp>()))
    if (!launched.contains(kernel.getNameAttr()))
      kernel.erase();
  if (launched.empty())
    return kernels.erase();
  module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                  b.getUnitAttr());
}
