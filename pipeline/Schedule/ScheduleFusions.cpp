//===- ScheduleFusions.cpp - Turn each fusion into a nest of foralls ------===//
//
// Needs:      fusions on memrefs, as Fuse makes them, and mapped foralls.
// Guarantees: no fusion is left.
//
// A fusion on the host whose shapes or offsets are dynamic gets two versions if
// that pays. The fast one has 32-bit indices, and assumes that the values which
// decide its vectors' alignment are multiples of their width. The host checks
// both, and else launches the one that assumes nothing. A product whose rows
// are dynamic gets one more, for calls in which they are few.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Attention.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/BoundExtents.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Elementwise/Windows.h"
#include "pipeline/Schedule/Passes.h"
#include "pipeline/Schedule/Product/FewRows.h"
#include "pipeline/Schedule/Schedules.h"

namespace raddle {
#define GEN_PASS_DEF_SCHEDULEFUSIONSPASS
#include "pipeline/Schedule/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// Tensors below this size have 32-bit indices, with room for tiles that reach
/// past their end.
static constexpr int64_t kNarrowLimit = (int64_t{1} << 31) - (1 << 24);

static std::optional<Attention> matchAttention(FusionOp fusion) {
  if (fusion->hasAttr(kAttentionAttrName) &&
      getLevelAround(fusion) == Level::Host)
    for (auto op : fusion.getOps<linalg::GenericOp>())
      if (op.getNumReductionLoops() != 0)
        return Attention::match(op);
  return std::nullopt;
}

namespace {

class FusionScheduler {
public:
  explicit FusionScheduler(FusionOp fusion);

  void run();

private:
  void countCopy();
  Indices getSizes();
  linalg::GenericOp getLoneReduction();
  void emit(Assumptions &assumptions);
  void emitIfRowsAreFew(const Indices &sizes);
  Value check(const Assumptions &assumptions, const Indices &sizes);

  FusionOp fusion;
  OpBuilder builder;
  Location loc;
  Assumptions nothing;
  /// For what all versions share.
  IndexAlgebra index;
  SmallVector<Buffer, 0> buffers;
  SmallVector<linalg::GenericOp> reductions;
};

} // namespace

FusionScheduler::FusionScheduler(FusionOp fusion)
    : fusion(fusion), builder(fusion), loc(fusion.getLoc()),
      index(builder, loc, nothing) {
  for (OpOperand &operand : fusion->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    Indices extents = index.liftAll(fusion.getMixedExtents(operand));
    buffers.push_back(Buffer::describe(builder, index, operand.get(), extents));
  }
  for (auto op : fusion.getOps<linalg::GenericOp>())
    if (op.getNumReductionLoops() != 0)
      reductions.push_back(op);
}

/// Counts a launch that only moves elements, and keeps their order, as a copy.
void FusionScheduler::countCopy() {
  if (llvm::any_of(fusion.getOps(),
                   llvm::IsaPred<linalg::GenericOp, tensor::PadOp>))
    return;
  LinearForm bytes = 0;
  for (OpOperand &output : fusion.getOutputsMutable())
    bytes += index.product(index.liftAll(fusion.getMixedExtents(output))) *
             getElementBytes(output.get().getType());
  CountCopyOp::create(builder, loc, index.toIndex(bytes));
}

/// Returns numbers that no index of the fusion exceeds.
Indices FusionScheduler::getSizes() {
  ElementEmitter shapes(builder, fusion, buffers, nothing);
  Indices sizes;
  auto add = [&](const LinearForm &size) {
    if (!llvm::is_contained(sizes, size))
      sizes.push_back(size);
  };
  // An empty tensor can still have a long axis. An attention never numbers its
  // scores.
  auto addShape = [&](const Indices &extents) {
    llvm::for_each(extents, add);
    if (!fusion->hasAttr(kAttentionAttrName))
      add(shapes.index.product(extents));
  };
  for (const Buffer &buffer : buffers)
    add(buffer.size);
  for (Operation &op : fusion.getOps())
    for (Value tensor : op.getResults())
      addShape(shapes.getExtents(tensor));
  for (linalg::GenericOp op : reductions) {
    SmallVector<unsigned> reduced;
    op.getReductionDims(reduced);
    Indices loops = shapes.getLoopExtents(op);
    addShape(
        llvm::map_to_vector<4>(reduced, [&](unsigned i) { return loops[i]; }));
  }
  return sizes;
}

/// Returns the one reduction, if the fusion has a grid to itself and stores
/// only what follows from its results.
linalg::GenericOp FusionScheduler::getLoneReduction() {
  bool isLone = reductions.size() == 1 && !fusion.getUnreduced() &&
                getLevelAround(fusion) == Level::Host;
  return isLone ? reductions.front() : nullptr;
}

/// Fails if `op` is of no kind that has a schedule of its own.
static LogicalResult scheduleLoneReduction(ElementEmitter &emitter, Team &team,
                                           linalg::GenericOp op) {
  if (std::optional<FewRowProduct> product = FewRowProduct::match(op);
      product && product->rows &&
      succeeded(scheduleFewRows(emitter, team, *product)))
    return success();
  std::optional<Contraction> product = Contraction::match(op);
  if (!product)
    return scheduleWindows(emitter, team, op);
  scheduleContraction(emitter, team, *product);
  return success();
}

void FusionScheduler::emit(Assumptions &assumptions) {
  ElementEmitter emitter(builder, fusion, buffers, assumptions);
  Team team(fusion, builder, emitter.index);
  if (std::optional<Attention> attention = matchAttention(fusion)) {
    assumptions.areMissed |= !assumptions.isNarrow;
    return scheduleAttention(emitter, team, *attention);
  }
  if (reductions.empty())
    return schedulePointwise(emitter, team);

  linalg::GenericOp op = getLoneReduction();
  if (!op || failed(scheduleLoneReduction(emitter, team, op)))
    return scheduleReductions(emitter, team, reductions);
  // These have much index arithmetic in their loops.
  assumptions.areMissed |= !assumptions.isNarrow;
}

/// Leaves the builder where the other calls go.
void FusionScheduler::emitIfRowsAreFew(const Indices &sizes) {
  linalg::GenericOp op = getLoneReduction();
  std::optional<FewRowProduct> product =
      op ? FewRowProduct::match(op) : std::nullopt;
  if (!product || product->rows)
    return;
  ElementEmitter shapes(builder, fusion, buffers, nothing);
  LinearForm rows = 1;
  for (unsigned loop : product->activations.loops)
    rows = shapes.index.multiply(rows, shapes.getLoopExtents(op)[loop]);
  Value areFew =
      index.both(shapes.index.lessThan(0, rows),
                 shapes.index.lessThan(rows, FewRowProduct::kMaxRows + 1));

  auto versions = scf::IfOp::create(builder, loc, index.lessThan(0, 0),
                                    /*withElseRegion=*/true);
  Assumptions fast{
      .isNarrow = true, .mayAssume = true, .host = fusion->getParentRegion()};
  builder.setInsertionPoint(versions.thenYield());
  ElementEmitter emitter(builder, fusion, buffers, fast);
  Team team(fusion, builder, emitter.index);
  if (succeeded(scheduleFewRows(emitter, team, *product))) {
    builder.setInsertionPoint(versions);
    versions.getConditionMutable().assign(
        index.both(areFew, check(fast, sizes)));
  }
  builder.setInsertionPoint(versions.elseYield());
}

Value FusionScheduler::check(const Assumptions &assumptions,
                             const Indices &sizes) {
  Value holds = arith::ConstantIntOp::create(builder, loc, 1, 1);
  auto require = [&](arith::CmpIPredicate predicate, Value value,
                     int64_t other) {
    Value comparison = arith::CmpIOp::create(builder, loc, predicate, value,
                                             index.toIndex(other));
    holds = builder.createOrFold<arith::AndIOp>(loc, comparison, holds);
  };
  for (const LinearForm &size : sizes)
    require(arith::CmpIPredicate::ult, index.toIndex(index.lift(size)),
            kNarrowLimit);
  for (auto [value, factor] : assumptions.multiples)
    require(
        arith::CmpIPredicate::eq,
        arith::AndIOp::create(builder, loc, value, index.toIndex(factor - 1)),
        0);
  return holds;
}

void FusionScheduler::run() {
  bool isOnHost = getLevelAround(fusion) == Level::Host;
  if (isOnHost)
    countCopy();
  Indices sizes = getSizes();
  auto mayBeLarge = [](const LinearForm &size) {
    return getConstantBound(size).value_or(kNarrowLimit) >= kNarrowLimit;
  };
  bool isSmall = llvm::none_of(sizes, mayBeLarge);
  if (!isOnHost) {
    Assumptions fixed{.isNarrow = isSmall};
    return emit(fixed);
  }

  emitIfRowsAreFew(sizes);
  auto versions = scf::IfOp::create(builder, loc, index.lessThan(0, 0),
                                    /*withElseRegion=*/true);
  Assumptions general{.isNarrow = isSmall, .host = fusion->getParentRegion()};
  builder.setInsertionPoint(versions.elseYield());
  emit(general);
  if (!general.areMissed)
    return;

  Assumptions fast{.isNarrow = true, .mayAssume = true, .host = general.host};
  builder.setInsertionPoint(versions.thenYield());
  emit(fast);
  builder.setInsertionPoint(versions);
  versions.getConditionMutable().assign(check(fast, sizes));
}

/// Refuses a fusion that Fuse and Bufferize would not have left.
static LogicalResult checkSchedulable(FusionOp fusion) {
  if (fusion.getOutputs().empty() ||
      llvm::any_of(fusion->getOperandTypes(), llvm::IsaPred<TensorType>))
    return fusion.emitError(
        "only a fusion that writes memrefs can be scheduled");
  for (Operation &op : fusion.getBody()->without_terminator())
    if (!isa<linalg::GenericOp, tensor::CastOp, tensor::CollapseShapeOp,
             tensor::ConcatOp, tensor::EmptyOp, tensor::ExpandShapeOp,
             tensor::ExtractSliceOp, tensor::PadOp>(op))
      return op.emitOpError("cannot be scheduled as part of a fusion");
  if (fusion->hasAttr(kAttentionAttrName) && !matchAttention(fusion))
    return fusion.emitError("this fusion is not an attention on the host");
  return success();
}

namespace {
struct ScheduleFusions
    : raddle::impl::ScheduleFusionsPassBase<ScheduleFusions> {
  using Base::Base;
  explicit ScheduleFusions(Tuning tuning) : tuning(std::move(tuning)) {}

  LogicalResult initialize(MLIRContext *context) override {
    if (record.empty())
      return success();
    llvm::Expected<TuningRecord> read = TuningRecord::read(record);
    if (!read)
      return emitError(UnknownLoc::get(context), toString(read.takeError()));
    tuning.record = std::move(*read);
    return success();
  }

  void runOnOperation() override {
    SmallVector<FusionOp> fusions;
    getOperation()->walk([&](FusionOp fusion) { fusions.push_back(fusion); });
    if (!llvm::all_of(llvm::map_range(fusions, checkSchedulable), succeeded))
      return signalPassFailure();
    for (FusionOp fusion : fusions) {
      scheduleAsTuned(fusion, tuning, [&] { FusionScheduler(fusion).run(); });
      fusion.erase();
    }
  }

  Tuning tuning;
};
} // namespace

std::unique_ptr<Pass> raddle::createScheduleFusionsPass(Tuning tuning) {
  return std::make_unique<ScheduleFusions>(std::move(tuning));
}
