//===- PersistentKernel.cpp - Many launches as one kernel -----------------===//
//
// Every thread runs the code that the host would have run, so all agree on each
// branch. A launch becomes a *step*: a loop in which the blocks that are there
// take turns at being the blocks that were asked for. If a step's blocks are
// smaller than the kernel's, each block acts as several.
//
//   while (...) {                 while (...) {
//     launch @a <<<n, 128>>>        for (v = me; v < n; v += all) a(v)
//     %x = load %sum        =>      grid barrier
//   }                               %x = load %sum }
//
// Which barriers are needed depends on the path, so each thread keeps a mask of
// the buffers that were read and written since the last one. Where the path is
// plain, LLVM folds the masks away.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Map/PersistentKernel.h"

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Analysis/Launches.h"
#include "pipeline/Analysis/RollCalls.h"
#include "pipeline/Map/CopyKernel.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

/// Beyond these a kernel is heavy. It runs long enough to hide its launch, or
/// needs the registers or the shared memory of a multiprocessor to itself.
static constexpr int64_t kMaxLightThreads = int64_t{1} << 20;
static constexpr int64_t kMaxCarriedElements = 48;
static constexpr int64_t kMaxSharedBytes = 48 << 10;
/// Beyond these ptxas gets slow, and the parameters do not fit.
static constexpr int64_t kMaxOps = 16384;
static constexpr size_t kMaxInputs = 256;

/// Barrier 0 is the whole block's.
static constexpr int64_t kNamedBarriers = 15;
static constexpr int64_t kSharedAlignment = 128;

//===----------------------------------------------------------------------===//
// Which kernels are light
//===----------------------------------------------------------------------===//

static bool needsOwnLaunch(Operation *op) {
  // These leave nothing behind that the next step could trip over.
  if (isa<NVVM::CpAsyncCommitGroupOp, NVVM::CpAsyncOp, NVVM::CpAsyncWaitGroupOp,
          NVVM::InlinePtxOp, NVVM::LdMatrixOp, NVVM::MembarOp, NVVM::MmaOp,
          NVVM::ReduxOp, NVVM::ShflOp, NVVM::SyncWarpOp, NVVM::VoteSyncOp,
          nvgpu::DeviceAsyncCopyOp, nvgpu::DeviceAsyncCreateGroupOp,
          nvgpu::DeviceAsyncWaitOp, nvgpu::LdMatrixOp, nvgpu::MmaSyncOp>(op))
    return false;
  if (isa<nvgpu::NVGPUDialect, NVVM::NVVMDialect>(op->getDialect()) ||
      isa<TensorMapOp>(op))
    return !isMemoryEffectFree(op);
  int64_t carried = 0;
  if (isLoop(op))
    for (Type type : op->getResultTypes())
      carried +=
          isa<VectorType>(type) ? cast<VectorType>(type).getNumElements() : 1;
  return carried > kMaxCarriedElements;
}

Step::Step(Kernel kernel) {
  auto [launch, function] = kernel;
  threads = *getConstantIntValue(launch.getBlockSizeX());
  if (Value bytes = launch.getDynamicSharedMemorySize())
    sharedBytes =
        llvm::alignTo(getConstantIntValue(bytes).value_or(kMaxSharedBytes + 1),
                      kSharedAlignment);
  function.walk([&](Operation *op) {
    ++numOps;
    hasBarriers |= isa<gpu::BarrierOp>(op);
    hasChecks |= isa<cf::AssertOp>(op);
    joinsLanes |= needsAllLanes(op) || isa<NVVM::SyncWarpOp>(op);
    copiesAhead |= isa<NVVM::CpAsyncOp, nvgpu::DeviceAsyncCopyOp>(op);
    isHeavy |= needsOwnLaunch(op);
  });
  // One block's shared memory is the next one's.
  hasBarriers |= sharedBytes != 0;
  int64_t blocks = getConstantIntValue(launch.getGridSizeX()).value_or(1);
  isHeavy |= blocks * threads > kMaxLightThreads || numOps > kMaxOps ||
             sharedBytes > kMaxSharedBytes ||
             function->hasAttr(NVVM::NVVMDialect::getClusterDimAttrName());
}

bool control::canPersist(Operation *scope, DeviceState &state) {
  SmallVector<Step> steps;
  int64_t threads = 0, numOps = 0;
  WalkResult walked = scope->walk([&](Operation *op) {
    if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op)) {
      const Step &step = steps.emplace_back(state.getKernel(launch));
      threads = std::max(threads, step.threads);
      numOps += step.numOps;
      return WalkResult(failure(step.isHeavy || numOps > kMaxOps));
    }
    if (isa<memref::CopyOp>(op))
      threads = std::max(threads, kCopyThreads);
    return WalkResult::advance();
  });
  SetVector<Value> inputs;
  getUsedValuesDefinedAbove(scope->getRegions(), inputs);
  inputs.remove_if(
      [](Value input) { return matchPattern(input, m_Constant()); });

  // A thread that fails exits, which only a barrier of the whole block
  // forgives.
  return !walked.wasInterrupted() &&
         (steps.size() <= 1 || inputs.size() <= kMaxInputs) &&
         llvm::none_of(steps, [&](const Step &step) {
           return step.hasBarriers && step.hasChecks &&
                  step.threads < threads && step.threads > GpuTarget::kWarpSize;
         });
}

Value control::getMostThreads(Outlook &outlook) {
  IndexBuilder b(outlook.scope);
  Value most = b.constant(0);
  outlook.scope->walk([&](gpu::LaunchFuncOp launch) {
    Value blocks = outlook.getBound(launch.getGridSizeX());
    Value threads = outlook.getBound(launch.getBlockSizeX());
    most = most && blocks ? b.max(most, b.mul(blocks, threads)) : Value();
  });
  return most;
}

//===----------------------------------------------------------------------===//
// The kernel
//===----------------------------------------------------------------------===//

namespace {
/// A set of accesses: in the lower half the buffers that are read, and in the
/// upper those that are written. Buffers may share a bit.
using Mask = uint64_t;

struct Footprint {
  Mask accesses = 0;
  /// What must be over before it.
  Mask conflicts = 0;
  /// Only the first block takes part.
  bool isNarrow = false;
};

class Persister {
public:
  Persister(Outlook &outlook, DeviceState &state)
      : outlook(outlook), scope(outlook.scope), state(state) {}

  Kernel run();

private:
  /// Stands for the call's status, which a check may write.
  static constexpr Mask kStatus = Mask{1} << 31;

  int64_t getGroups(const Step &step) const;
  Value chooseBlocks();
  void findFootprints();
  Mask findHazards(Operation *op, Mask pending);
  void separate(Operation *op);
  void inlineStep(gpu::LaunchFuncOp launch, const Step &step);

  Outlook &outlook;
  Operation *scope;
  DeviceState &state;
  llvm::MapVector<Operation *, Step> steps;
  llvm::MapVector<Operation *, Footprint> footprints;
  /// The ops that some path reaches with a conflict pending.
  DenseSet<Operation *> hazards;
  int64_t threads = 1;
  bool mayFail = false, isOneBlock = false;
  /// The accesses since the last grid barrier: all, and those of other blocks
  /// than the first.
  Value pendingAll, pendingWide;
};
} // namespace

/// Returns how many blocks of `step` one block of the kernel acts as.
int64_t Persister::getGroups(const Step &step) const {
  int64_t groups = threads / step.threads;
  if (step.sharedBytes)
    groups = std::min(groups, kMaxSharedBytes / step.sharedBytes);
  return step.hasBarriers ? std::min(groups, kNamedBarriers) : groups;
}

/// Barriers cost more among more blocks, so it takes no more than keep each
/// multiprocessor busy, or than a step needs to make one pass.
Value Persister::chooseBlocks() {
  IndexBuilder b(scope);
  int64_t multiprocessors = GpuTarget::of(scope).multiprocessors;
  Value plenty = b.constant(32 * multiprocessors), wanted = b.constant(1);
  for (auto &[op, step] : steps) {
    Value blocks = outlook.getBound(cast<gpu::LaunchFuncOp>(op).getGridSizeX());
    if (!blocks)
      return plenty;
    blocks = b.max(blocks, b.constant(1));
    wanted = b.max(wanted, b.min(blocks, b.constant(multiprocessors)));
    wanted = b.max(wanted, b.ceilDiv(blocks, b.constant(getGroups(step))));
  }
  return b.min(wanted, plenty);
}

void Persister::findFootprints() {
  DenseMap<Value, Mask> bits;
  for (auto &[op, step] : steps) {
    auto launch = cast<gpu::LaunchFuncOp>(op);
    Mask writes = step.hasChecks ? kStatus : 0;
    for (Value origin : findWritten(launch, state.getKernel(launch).function))
      writes |=
          bits.try_emplace(origin, Mask{1} << bits.size() % 31).first->second;
    footprints[op] = {writes << 32, writes << 32 | writes,
                      isOneInteger(launch.getGridSizeX())};
  }
  scope->walk([&](Operation *op) {
    if (!isa<gpu::LaunchFuncOp, memref::LoadOp, cf::AssertOp>(op))
      return;
    Mask reads = 0;
    for (Value buffer : llvm::make_filter_range(op->getOperands(), isBuffer))
      for (Value origin : findOrigins(buffer))
        reads |= bits.lookup(origin);
    footprints[op].accesses |= reads;
    // No step runs with a thread missing, and no later check is reported first.
    footprints[op].conflicts |= (reads | kStatus) << 32;
  });
}

/// Returns the accesses that may be pending after `op`.
Mask Persister::findHazards(Operation *op, Mask pending) {
  if (auto *found = footprints.find(op); found != footprints.end()) {
    if (pending & found->second.conflicts)
      hazards.insert(op);
    return pending | found->second.accesses;
  }
  if (isLoop(op))
    op->walk([&](Operation *inner) {
      pending |= footprints.lookup(inner).accesses;
    });
  Mask after = pending;
  for (Region &region : op->getRegions()) {
    Mask here = pending;
    for (Operation &inner : region.getOps())
      here = findHazards(&inner, here);
    after |= here;
  }
  return after;
}

/// Builds the barrier before `op`, for the paths that need one.
void Persister::separate(Operation *op) {
  const Footprint &footprint = footprints[op];
  IndexBuilder b(op);
  auto mask = [&](Mask bits) -> Value {
    return arith::ConstantIntOp::create(b, static_cast<int64_t>(bits), 64);
  };
  auto branchOnConflict = [&](Value pending) {
    Value bits = arith::AndIOp::create(
        b, memref::LoadOp::create(b, pending, ValueRange()),
        mask(footprint.conflicts));
    return scf::IfOp::create(
        b, arith::CmpIOp::create(b, arith::CmpIPredicate::ne, bits, mask(0)),
        /*withElseRegion=*/true);
  };
  auto joinBlock = [&] {
    if (mayFail)
      state.buildGuard(b);
    else
      gpu::BarrierOp::create(b);
  };

  if (hazards.contains(op)) {
    b.setInsertionPoint(branchOnConflict(pendingAll).thenYield());
    if (footprint.isNarrow && !isOneBlock && !mayFail) {
      scf::IfOp isWide = branchOnConflict(pendingWide);
      b.setInsertionPoint(isWide.elseYield());
      joinBlock();
      b.setInsertionPoint(isWide.thenYield());
    }
    if (isOneBlock && mayFail)
      gpu::BarrierOp::create(b);
    if (isOneBlock)
      joinBlock();
    else
      state.buildGridBarrier(b, mayFail);
    for (Value pending : {pendingAll, pendingWide})
      memref::StoreOp::create(b, mask(0), pending, ValueRange());
    b.setInsertionPoint(op);
  }
  for (Value pending : {pendingAll, pendingWide})
    if (footprint.accesses && (pending == pendingAll || !footprint.isNarrow))
      memref::StoreOp::create(
          b,
          arith::OrIOp::create(b,
                               memref::LoadOp::create(b, pending, ValueRange()),
                               mask(footprint.accesses)),
          pending, ValueRange());
}

void Persister::inlineStep(gpu::LaunchFuncOp launch, const Step &step) {
  IndexBuilder b(launch);
  auto narrow = [&](Value index) {
    return b.createOrFold<arith::IndexCastUIOp>(b.getI32Type(), index);
  };
  int64_t groups = getGroups(step);
  Value thread =
      gpu::ThreadIdOp::create(b, gpu::Dimension::x, b.getIndexAttr(threads));
  Value group = b.constant(0), size = b.constant(step.threads);
  if (step.threads < threads) {
    group = b.div(thread, size);
    thread = b.rem(thread, size);
  }
  if (groups * step.threads < threads)
    enterIf(b, b.less(group, b.constant(groups)));

  // Neighbours go to different multiprocessors.
  Value blocks = gpu::GridDimOp::create(b, gpu::Dimension::x);
  Value first =
      b.add(b.mul(group, blocks), gpu::BlockIdOp::create(b, gpu::Dimension::x));
  auto loop =
      scf::ForOp::create(b, narrow(first), narrow(launch.getGridSizeX()),
                         narrow(b.mul(blocks, b.constant(groups))));
  loop.setUnsignedCmp(true);
  b.setInsertionPointToStart(loop.getBody());
  Value block =
      arith::IndexCastUIOp::create(b, b.getIndexType(), loop.getInductionVar());

  gpu::GPUFuncOp function = state.getKernel(launch).function;
  IRMapping mapping;
  mapping.map(function.getArguments(), launch.getKernelOperands());
  for (Operation &op : function.front().without_terminator())
    b.clone(op, mapping);
  if (step.copiesAhead) {
    NVVM::CpAsyncCommitGroupOp::create(b);
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
  }
  // The next turn must not start with a thread missing.
  Operation *join = nullptr;
  if (step.sharedBytes || (step.hasChecks && step.hasBarriers))
    join = gpu::BarrierOp::create(b);
  else if (step.hasChecks && step.joinsLanes)
    join = NVVM::SyncWarpOp::create(b, arith::ConstantIntOp::create(b, -1, 32));
  if (join && step.hasChecks)
    join->setAttr(kRollCallAttrName, b.getUnitAttr());

  loop.walk([&](Operation *op) {
    IndexBuilder here(op);
    if (isa<gpu::ThreadIdOp, gpu::BlockIdOp, gpu::GridDimOp>(op)) {
      op->getResult(0).replaceAllUsesWith(isa<gpu::ThreadIdOp>(op) ? thread
                                          : isa<gpu::BlockIdOp>(op)
                                              ? block
                                              : launch.getGridSizeX());
      op->erase();
    } else if (isa<gpu::DynamicSharedMemoryOp>(op) && groups > 1) {
      here.setInsertionPointAfter(op);
      Value whole = op->getResult(0), bytes = here.constant(step.sharedBytes);
      auto part = memref::ViewOp::create(here, whole.getType(), whole,
                                         here.mul(group, bytes), bytes);
      whole.replaceAllUsesExcept(part, part);
    } else if (isa<gpu::BarrierOp>(op) && step.threads < threads) {
      if (step.threads <= GpuTarget::kWarpSize)
        NVVM::SyncWarpOp::create(here,
                                 arith::ConstantIntOp::create(here, -1, 32))
            ->setDiscardableAttrs(op->getDiscardableAttrDictionary());
      else
        NVVM::BarrierOp::create(
            here, Type(),
            arith::IndexCastUIOp::create(here, here.getI32Type(),
                                         here.add(group, here.constant(1))),
            arith::ConstantIntOp::create(here, step.threads, 32), nullptr,
            nullptr);
      op->erase();
    }
  });

  // The next step divides the shared memory in its own way.
  b.setInsertionPoint(launch);
  if (step.sharedBytes)
    gpu::BarrierOp::create(b);
  launch.erase();
}

Kernel Persister::run() {
  scope->walk([&](gpu::LaunchFuncOp launch) {
    Step step(state.getKernel(launch));
    threads = std::max(threads, step.threads);
    mayFail |= step.hasChecks;
    steps.insert({launch, step});
  });
  int64_t sharedBytes = 0;
  for (auto &[op, step] : steps)
    sharedBytes = std::max(sharedBytes, step.sharedBytes * getGroups(step));
  Value blocks = chooseBlocks();
  isOneBlock = isOneInteger(blocks);
  findFootprints();
  findHazards(scope, 0);

  IndexBuilder host(scope);
  Kernel kernel =
      state.addKernel(host, steps.empty() ? "scalars" : "persistent", blocks,
                      threads, sharedBytes);
  IndexBuilder b = kernel.append();
  // ptxas would spill to make room for a second block.
  if (getConstantIntValue(blocks).value_or(INT64_MAX) <=
      GpuTarget::of(scope).multiprocessors)
    kernel.function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                             b.getI32IntegerAttr(1));
  if (!hazards.empty()) {
    for (Value *pending : {&pendingAll, &pendingWide}) {
      *pending =
          memref::AllocaOp::create(b, MemRefType::get({}, b.getI64Type()));
      memref::StoreOp::create(b, arith::ConstantIntOp::create(b, 0, 64),
                              *pending, ValueRange());
    }
    if (!isOneBlock)
      kernel.launch->setAttr(kCooperativeAttrName, b.getUnitAttr());
  }
  scope->moveBefore(&*b.getInsertionPoint());
  if (!hazards.empty())
    for (Operation *op : llvm::to_vector(footprints.keys()))
      separate(op);
  scope->walk([&](CountCopyOp count) {
    IndexBuilder here(count);
    state.buildCopyCount(here, count.getBytes());
    count.erase();
  });
  for (auto &[op, step] : steps)
    inlineStep(cast<gpu::LaunchFuncOp>(op), step);
  return kernel;
}

Kernel control::makePersistent(Outlook &outlook, DeviceState &state) {
  return Persister(outlook, state).run();
}
