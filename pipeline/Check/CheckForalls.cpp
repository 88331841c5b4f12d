//===- CheckForalls.cpp - Foralls that cannot be kernels ------------------===//
//
// Needs:      structured code on tensors.
// Guarantees: nothing is changed, and every violation is reported.
// Refuses:    mappings that the hardware has no place for, workgroup buffers
//             that cannot fit, and iterations that provably write one element.
// Method:     two writes overlap if a system of linear constraints, over two
//             copies of the loop counters, has an integer solution. Only exact
//             systems count. An axis whose extent is not constant is taken to
//             have at most two iterations, so what is refused goes wrong as
//             soon as there is anything to do in parallel.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/IndexSystem.h"
#include "pipeline/Check/Passes.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_CHECKFORALLSPASS
#include "pipeline/Check/Passes.h.inc"
} // namespace raddle

//===----------------------------------------------------------------------===//
// Mappings
//===----------------------------------------------------------------------===//

static StringRef getPluralName(Level level) {
  return level == Level::Block  ? "blocks"
         : level == Level::Warp ? "warps"
                                : "threads";
}

static ArrayRef<Attribute> getMapping(scf::ForallOp forall) {
  ArrayAttr mapping = forall.getMappingAttr();
  return mapping ? mapping.getValue() : ArrayRef<Attribute>();
}

static LogicalResult checkMapping(scf::ForallOp forall) {
  Level widest = Level::Thread;
  DenseSet<Attribute> seen;
  for (Attribute entry : getMapping(forall)) {
    std::optional<Level> level = getMappedLevel(entry);
    if (!level)
      return forall.emitError("the mapping ")
             << entry << " is not supported; map to #gpu.block, #gpu.warp, "
             << "#gpu.thread or #gpu.lane, or leave the mapping out";
    if (!seen.insert(entry).second)
      return forall.emitError("two axes are mapped to ") << entry;
    widest = std::min(widest, *level);
  }

  for (auto outer = forall->getParentOfType<scf::ForallOp>();
       outer && widest != Level::Thread;
       outer = outer->getParentOfType<scf::ForallOp>()) {
    for (Attribute entry : getMapping(outer)) {
      if (getMappedLevel(entry) <= widest)
        continue;
      InFlightDiagnostic error = forall.emitError("a forall mapped to ");
      error << getPluralName(widest) << " cannot be inside one mapped to "
            << getPluralName(*getMappedLevel(entry));
      error.attachNote(outer.getLoc())
          << "the outer forall is here; swap the two mappings, or remove one";
      return error;
    }
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Overlapping writes
//===----------------------------------------------------------------------===//

/// How many later writes to the same tensor each one is compared with.
static constexpr size_t kMaxComparedWrites = 16;

namespace {
/// The window of an outer tensor or buffer that every iteration writes.
struct Write {
  Operation *op;
  SmallVector<OpFoldResult> offsets, sizes, strides;
};
} // namespace

/// Assumes that the window does reach `position` along an axis of this size.
static void assumeWithin(IndexSystem &system, IndexSystem::Side side,
                         const IndexExpr &position, OpFoldResult size,
                         bool &isSure) {
  IndexExpr extent = system.get(size, side);
  system.assumeAtMost(position, extent - 1);
  if (system.getPrecision(extent) == IndexSystem::Exact)
    return;
  // A ragged tile is the lesser of a whole one and of what remains.
  auto ragged = cast<Value>(size).getDefiningOp<arith::MinSIOp>();
  if (ragged && (getConstantIntValue(ragged.getLhs()) ||
                 getConstantIntValue(ragged.getRhs()))) {
    for (Value limit : ragged.getOperands())
      isSure &=
          system.getPrecision(system.get(limit, side)) != IndexSystem::Loose;
    return;
  }
  // Of any other window, only the first element is sure to be there.
  system.assumeEqual(position, 0);
  isSure &= system.getPrecision(extent) == IndexSystem::Symbolic;
}

static bool provablyOverlap(scf::ForallOp forall, const Write &first,
                            const Write &second) {
  constexpr std::array kSides = {IndexSystem::First, IndexSystem::Second};
  IndexSystem system(forall);
  for (Value var : forall.getInductionVars()) {
    for (IndexSystem::Side side : kSides) {
      IndexExpr trip = system.getTrip(var, side);
      if (system.getPrecision(trip) != IndexSystem::Exact) {
        system.assumeAtMost(trip, 1);
        system.assumeExact(trip);
      }
    }
  }
  system.assumeReached(forall);

  bool isSure = true;
  for (size_t axis : llvm::seq(first.offsets.size())) {
    auto getIndex = [&](const Write &write, IndexSystem::Side side) {
      IndexExpr position = system.addVariable(IndexSystem::Exact);
      system.assumeAtMost(0, position);
      assumeWithin(system, side, position, write.sizes[axis], isSure);
      std::optional<int64_t> stride = getConstantIntValue(write.strides[axis]);
      if (!stride)
        system.assumeEqual(position, 0);
      return system.get(write.offsets[axis], side) +
             position * stride.value_or(0);
    };
    IndexExpr lhs = getIndex(first, IndexSystem::First);
    IndexExpr rhs = getIndex(second, IndexSystem::Second);
    system.assumeEqual(lhs, rhs);
    isSure &= system.getPrecision(lhs - rhs) == IndexSystem::Exact;
  }
  return isSure && llvm::any_of(forall.getInductionVars(), [&](Value var) {
           return system
               .canDiffer(system.getTrip(var, IndexSystem::First),
                          system.getTrip(var, IndexSystem::Second))
               .value_or(false);
         });
}

static LogicalResult checkWrites(scf::ForallOp forall) {
  llvm::MapVector<Value, SmallVector<Write, 1>> writes;
  OpFoldResult one = Builder(forall.getContext()).getIndexAttr(1);
  for (auto store : forall.getOps<memref::StoreOp>()) {
    SmallVector<OpFoldResult> ones(store.getIndices().size(), one);
    if (forall.isDefinedOutsideOfLoop(store.getMemRef()))
      writes[store.getMemRef()].push_back(
          {store, getAsOpFoldResult(store.getIndices()), ones, ones});
  }
  for (auto insert :
       forall.getTerminator().getOps<tensor::ParallelInsertSliceOp>())
    writes[insert.getDest()].push_back({insert, insert.getMixedOffsets(),
                                        insert.getMixedSizes(),
                                        insert.getMixedStrides()});

  LogicalResult result = success();
  for (ArrayRef<Write> group : llvm::make_second_range(writes)) {
    for (auto [i, write] : llvm::enumerate(group)) {
      for (const Write &other : llvm::reverse(
               group.take_front(i + 1).take_back(kMaxComparedWrites))) {
        if (!provablyOverlap(forall, other, write))
          continue;
        InFlightDiagnostic error = write.op->emitError(
            "different iterations of a forall write the same element, which "
            "is a race");
        if (other.op != write.op)
          error.attachNote(other.op->getLoc()) << "the other write is here";
        error.attachNote(forall.getLoc())
            << "give each iteration a window of its own, or use scf.for to "
               "run them in order";
        result = error;
        break;
      }
    }
  }
  return result;
}

//===----------------------------------------------------------------------===//
// Memory on the chip
//===----------------------------------------------------------------------===//

/// Returns the address space that `op` allocates in, if it names one.
static std::optional<gpu::AddressSpace> getAllocatedSpace(Operation *op) {
  Attribute space;
  if (auto alloc = dyn_cast<bufferization::AllocTensorOp>(op))
    space = alloc.getMemorySpaceAttr();
  else if (isa<memref::AllocOp, memref::AllocaOp>(op))
    space = cast<MemRefType>(op->getResult(0).getType()).getMemorySpace();
  if (auto named = dyn_cast_if_present<gpu::AddressSpaceAttr>(space))
    return named.getValue();
  return std::nullopt;
}

static LogicalResult checkHasKernel(Operation *op) {
  std::optional<gpu::AddressSpace> space = getAllocatedSpace(op);
  if (!space || space == gpu::AddressSpace::Global ||
      op->getParentOfType<scf::ForallOp>())
    return success();
  return op->emitError() << gpu::stringifyAddressSpace(*space)
                         << " memory exists only inside a forall; move this "
                            "buffer into one, or remove its memory space";
}

/// Returns a number of bytes that a block needs for `alloc`, or more.
static uint64_t getLeastBytes(Operation *alloc) {
  auto type = cast<ShapedType>(alloc->getResult(0).getType());
  uint64_t bytes = getElementBytes(type);
  for (int64_t extent : type.getShape())
    bytes = llvm::SaturatingMultiply<uint64_t>(
        bytes, ShapedType::isStatic(extent) ? extent : 0);

  // Each warp or thread has its own, and a block is at least half full of them.
  auto forall = alloc->getParentOfType<scf::ForallOp>();
  if (getMappedLevel(forall) > Level::Block &&
      getLevelAround(forall) == Level::Block &&
      forall.getNumOperands() == forall.getNumResults()) {
    int64_t most = GpuTarget::kMaxThreadsPerBlock / 2;
    if (getMappedLevel(forall) == Level::Warp)
      most /= GpuTarget::kWarpSize;
    bytes = llvm::SaturatingMultiply<uint64_t>(
        bytes, std::min(getIterationBound(forall).value_or(most), most));
  }
  return bytes;
}

/// Returns the ops that use `buffer`, or a later version or a window of it.
static SmallVector<Operation *> getUsersOfStorage(Value buffer) {
  SmallVector<Operation *> users;
  SmallVector<Value> versions = {buffer};
  while (!versions.empty()) {
    for (OpOperand &use : versions.pop_back_val().getUses()) {
      Operation *user = users.emplace_back(use.getOwner());
      auto styled = dyn_cast<DestinationStyleOpInterface>(user);
      if (styled && styled.isDpsInit(&use) && user->getNumResults() > 0)
        versions.push_back(styled.getTiedOpResult(&use));
      else if (auto loop = dyn_cast<scf::ForOp>(user))
        versions.push_back(loop.getTiedLoopResult(&use));
      else if (isa<tensor::ExtractSliceOp, memref::SubViewOp>(user))
        versions.push_back(user->getResult(0));
    }
  }
  return users;
}

/// Checks the workgroup buffers that one launch has in use at the same time.
static LogicalResult checkCapacity(scf::ForallOp launch) {
  struct Buffer {
    Operation *alloc;
    uint64_t bytes;
    unsigned birth = UINT_MAX, death = 0;
  };
  SmallVector<Buffer> buffers;
  DenseMap<Operation *, unsigned> times;
  launch.walk([&](Operation *op) {
    times.try_emplace(op, times.size());
    if (getAllocatedSpace(op) == gpu::AddressSpace::Workgroup)
      buffers.push_back({op, getLeastBytes(op)});
  });
  for (Buffer &buffer : buffers) {
    for (Operation *user : getUsersOfStorage(buffer.alloc->getResult(0))) {
      buffer.birth = std::min(buffer.birth, times.lookup(user));
      buffer.death = std::max(buffer.death, times.lookup(user));
    }
  }
  llvm::sort(buffers, [&](const Buffer &a, const Buffer &b) {
    return std::pair(a.birth, times.lookup(a.alloc)) <
           std::pair(b.birth, times.lookup(b.alloc));
  });

  const GpuTarget &target = GpuTarget::of(launch);
  LogicalResult result = success();
  SmallVector<Buffer> live;
  for (const Buffer &buffer : buffers) {
    llvm::erase_if(live, [&](Buffer &old) { return old.death < buffer.birth; });
    uint64_t total = buffer.bytes;
    for (const Buffer &other : live)
      total = llvm::SaturatingAdd(total, other.bytes);
    if (std::cmp_less_equal(total, target.sharedBytesPerBlock)) {
      live.push_back(buffer);
      continue;
    }
    InFlightDiagnostic error = buffer.alloc->emitError("each block needs ");
    error << total << " bytes of workgroup memory, but " << target.name
          << " allows " << target.sharedBytesPerBlock;
    for (const Buffer &other : live)
      error.attachNote(other.alloc->getLoc())
          << other.bytes << " of them are for this buffer, in use at that time";
    error.attachNote() << "use a smaller tile, or remove its memory space to "
                          "let it go to global memory";
    result = error;
  }
  return result;
}

namespace {
struct CheckForallsPass : raddle::impl::CheckForallsPassBase<CheckForallsPass> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (failed(checkForalls(getOperation())))
      signalPassFailure();
  }
};
} // namespace

LogicalResult raddle::checkForalls(Operation *root) {
  bool isValid = true;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    isValid &= succeeded(checkHasKernel(op));
    if (auto forall = dyn_cast<scf::ForallOp>(op)) {
      isValid &= succeeded(checkMapping(forall));
      isValid &= succeeded(checkWrites(forall));
    }
  });
  for (scf::ForallOp launch : getChildForalls(root))
    isValid &= succeeded(checkCapacity(launch));
  return success(isValid);
}
