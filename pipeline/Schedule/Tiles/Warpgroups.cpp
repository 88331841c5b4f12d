//===- Warpgroups.cpp - Producer and consumer warps on sm_90 --------------===//

#include "pipeline/Schedule/Tiles/Warpgroups.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Tiles/TensorMap.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// A multiprocessor's registers, and the unit in which a thread gets them.
static constexpr int64_t kRegisters = 64 << 10, kRegisterUnit = 8;

//===----------------------------------------------------------------------===//
// Warpgroups
//===----------------------------------------------------------------------===//

bool Warpgroups::canRun(FusionOp fusion) {
  return GpuTarget::of(fusion).hasWarpgroups &&
         !fusion.walk([](cf::AssertOp) { return WalkResult::interrupt(); })
              .wasInterrupted();
}

Warpgroups::Warpgroups(ElementEmitter &emitter, Team &team,
                       const LinearForm &thread, int64_t consumers,
                       int64_t cluster)
    : emitter(emitter), team(team), thread(thread), consumers(consumers),
      cluster(cluster) {
  ImplicitLocOpBuilder b = builder();
  IndexAlgebra &index = emitter.index;
  // Without a bound on its blocks, ptxas would not know how many registers a
  // thread starts with, and ignore `setmaxnreg`.
  NamedAttrList directives;
  directives.set(NVVM::NVVMDialect::getMinctasmAttrName(),
                 b.getI32IntegerAttr(1));
  if (cluster > 1)
    directives.set(
        NVVM::NVVMDialect::getClusterDimAttrName(),
        b.getDenseI32ArrayAttr({static_cast<int32_t>(cluster), 1, 1}));
  Operation *grid = b.getBlock()->getParentOp();
  while (!grid->hasAttr(kThreadsAttrName))
    grid = grid->getParentOp();
  grid->setAttr(kDirectivesAttrName, directives.getDictionary(b.getContext()));

  // What comes from a shuffle can live in uniform registers.
  Value number =
      gpu::ShuffleOp::create(b, getInt32(emitter, index.divide(thread, kWarp)),
                             0, kWarp, gpu::ShuffleMode::IDX)
          .getShuffleResult();
  if (index.getType().isIndex())
    number = arith::IndexCastOp::create(b, index.getType(), number);
  LinearForm warpInBlock = index.declare(number, (consumers + 1) * kWarps - 1);
  group = index.declare(index.materialize(index.divide(warpInBlock, kWarps)),
                        consumers);
  warp = index.digit(warpInBlock, 1, kWarps);
  lane = index.digit(thread, 1, kWarp);
  member = index.digit(thread, 1, kThreads);
}

Value Warpgroups::allocateTiles(Type type, int64_t bytes) {
  Value memory = team.allocateShared(type, bytes / getElementBytes(type));
  memory.getDefiningOp<memref::AllocOp>().setAlignment(TileLayout::kAlignment);
  return memory;
}

void Warpgroups::split(int64_t producerRegisters, function_ref<void()> producer,
                       function_ref<void()> consumer) {
  ImplicitLocOpBuilder b = builder();
  // The mbarriers must be seen by bulk copies, and by the other blocks.
  fenceSharedWrites();
  NVVM::FenceMbarrierInitOp::create(b);
  if (cluster > 1) {
    NVVM::ClusterArriveRelaxedOp::create(b, /*aligned=*/nullptr);
    NVVM::ClusterWaitOp::create(b, /*aligned=*/nullptr);
  } else {
    gpu::BarrierOp::create(b);
  }

  int64_t atStart =
      llvm::alignDown(kRegisters / kThreads / (consumers + 1), kRegisterUnit);
  int64_t consumerRegisters = llvm::alignDown(
      atStart + (atStart - producerRegisters) / consumers, kRegisterUnit);
  auto play = [&](int64_t registers, NVVM::SetMaxRegisterAction action,
                  function_ref<void()> role) {
    // Two warpgroups already have all that a thread can use.
    if (consumers > 1)
      NVVM::SetMaxRegisterOp::create(emitter.builder, emitter.loc, registers,
                                     action);
    role();
  };
  FlowBuilder(emitter.builder, emitter.loc, emitter.index)
      .branch(
          emitter.index.lessThan(group, consumers),
          [&] {
            play(consumerRegisters, NVVM::SetMaxRegisterAction::increase,
                 consumer);
          },
          [&] {
            play(producerRegisters, NVVM::SetMaxRegisterAction::decrease,
                 producer);
          });
}

void Warpgroups::inOneLane(function_ref<void()> body) {
  ImplicitLocOpBuilder b = builder();
  FlowBuilder(emitter.builder, emitter.loc, emitter.index)
      .branch(
          NVVM::ElectSyncOp::create(b, b.getI1Type(), /*membermask=*/nullptr),
          body);
}

void Warpgroups::inOneThread(function_ref<void()> body) {
  FlowBuilder(emitter.builder, emitter.loc, emitter.index)
      .branch(emitter.index.lessThan(warp, 1), [&] { inOneLane(body); });
}

void Warpgroups::fenceSharedWrites() {
  ImplicitLocOpBuilder b = builder();
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

static void waitAt(ElementEmitter &emitter, const LinearForm &number,
                   int64_t count) {
  Value barrier = getInt32(emitter, number), threads = getInt32(emitter, count);
  NVVM::BarrierOp::create(
      emitter.builder, emitter.loc, Type(), barrier, threads,
      /*reductionOp=*/nullptr, /*reductionPredicate=*/nullptr);
}

// Barrier 0 is the block's. Each consumer then has one for its turns, and one
// for itself alone.
void Warpgroups::synchronize() { waitAt(emitter, group + 3, kThreads); }

void Warpgroups::waitForTurn() { waitAt(emitter, group + 1, 2 * kThreads); }

void Warpgroups::passTurn() {
  Value barrier = getInt32(emitter, 2 - group),
        threads = getInt32(emitter, 2 * kThreads);
  NVVM::BarrierArriveOp::create(emitter.builder, emitter.loc, barrier, threads);
}

//===----------------------------------------------------------------------===//
// StageRing
//===----------------------------------------------------------------------===//

StageRing::StageRing(Warpgroups &block, int64_t stages, int64_t fills,
                     int64_t readers)
    : block(block), emitter(block.emitter), stages(stages),
      barriers(
          block.team.allocateShared(emitter.builder.getI64Type(), 2 * stages)) {
  auto initialize = [&](Value barrier, int64_t arrivals) {
    NVVM::MBarrierInitOp::create(emitter.builder, emitter.loc, barrier,
                                 getInt32(emitter, arrivals),
                                 /*predicate=*/nullptr);
  };
  // Several lanes would gain nothing: ptxas makes them take turns.
  FlowBuilder(emitter.builder, emitter.loc, emitter.index)
      .branch(emitter.index.lessThan(block.thread, 1), [&] {
        for (int64_t stage : llvm::seq(stages)) {
          initialize(getFull(stage), fills);
          initialize(getFree(stage),
                     readers * Warpgroups::kWarps * block.cluster);
        }
      });
}

LinearForm StageRing::getStage(const LinearForm &position) {
  return emitter.index.digit(position, 1, stages);
}

Value StageRing::getFull(const LinearForm &position) {
  return getSharedPointer(emitter, barriers, getStage(position));
}

Value StageRing::getFree(const LinearForm &position) {
  return getSharedPointer(emitter, barriers, getStage(position) + stages);
}

void StageRing::waitFor(Value barrier, const LinearForm &phase) {
  // The longest that one try may suspend the thread, in nanoseconds.
  constexpr int64_t kPatience = 10'000'000;
  Value parity = getInt32(emitter, phase);
  NVVM::MBarrierTryWaitParityOp::create(emitter.builder, emitter.loc, barrier,
                                        parity, getInt32(emitter, kPatience));
}

/// The phase before a new barrier's first counts as complete.
void StageRing::acquire(const LinearForm &position) {
  waitFor(getFree(position), 1 - emitter.index.digit(position, stages, 2));
}

Value StageRing::expect(const LinearForm &position, int64_t bytes) {
  Value barrier = getFull(position);
  NVVM::MBarrierArriveExpectTxOp::create(
      emitter.builder, emitter.loc, Type(), barrier, getInt32(emitter, bytes),
      NVVM::MemScopeKind::CTA,
      /*relaxed=*/false, /*predicate=*/nullptr);
  return barrier;
}

void StageRing::arriveAfterCopies(const LinearForm &position) {
  NVVM::CpAsyncMBarrierArriveOp::create(emitter.builder, emitter.loc,
                                        getFull(position), /*noinc=*/true);
}

void StageRing::drain(const LinearForm &end) {
  FlowBuilder(emitter.builder, emitter.loc, emitter.index)
      .repeat(stages, /*unroll=*/0,
              [&](const LinearForm &i) { acquire(end + i); });
}

void StageRing::wait(const LinearForm &position) {
  waitFor(getFull(position), emitter.index.digit(position, stages, 2));
}

/// Each warp arrives once in each block, by the lane of that block's rank.
void StageRing::release(const LinearForm &position) {
  OpBuilder &builder = emitter.builder;
  Value barrier = getFree(position);
  FlowBuilder(builder, emitter.loc, emitter.index)
      .branch(emitter.index.lessThan(block.lane, block.cluster), [&] {
        if (block.cluster > 1)
          barrier = NVVM::MapaOp::create(
              builder, emitter.loc,
              builder.getType<LLVM::LLVMPointerType>(
                  static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster)),
              barrier, getInt32(emitter, block.lane));
        NVVM::MBarrierArriveOp::create(builder, emitter.loc, Type(), barrier,
                                       /*count=*/nullptr);
      });
}
