//===- PlaceTemporaries.cpp - Registers, shared memory or scratch ---------===//
//
// Needs:      mapped foralls on buffers.
// Guarantees: a kernel allocates only allocas of single threads, and its shared
//             memory as one workgroup memref.alloc of bytes, whose size the
//             host knows. Every other temporary is a memref.view of that, or of
//             a scratch buffer that the host allocates around the launch.
// Refuses:    workgroup buffers that do not fit the target.
// Method:     each temporary gets a row of equal slots, one for every instance
//             that can exist at once:
//
//               slot = ((block * owners) + owner) * copies + copy
//
//             There are several copies only if a loop carries the buffer into
//             the trip that allocates it again, and `block` is 0 on chip.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Map/Accesses.h"
#include "pipeline/Map/Passes.h"
#include "pipeline/Map/Temporaries.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_PLACETEMPORARIESPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

/// The driver reserves local memory for every thread that can be resident, so
/// a larger buffer of one thread goes to the scratch area.
static constexpr int64_t kMaxLocalBytes = 4096;
/// Up to this much shared memory for each thread, a multiprocessor runs out of
/// threads first. Reuse would gain nothing then, and may cost a barrier.
static constexpr int64_t kFreeSharedBytesPerThread = 48;
/// A launch has fewer blocks rather than more scratch than this.
static constexpr int64_t kScratchBudget = int64_t{256} << 20;
/// The least room for a buffer whose size only the kernel knows.
static constexpr int64_t kMinGuessedElements = 16384;

//===----------------------------------------------------------------------===//
// Deciding
//===----------------------------------------------------------------------===//

namespace {
/// Where a temporary lies in shared memory.
struct Span {
  const Temporary *temporary;
  int64_t begin, end;
};

struct Plan {
  SmallVector<const Temporary *> local, scratch;
  SmallVector<Span> shared;
  /// Workgroup buffers with no constant bound. They follow the others.
  SmallVector<const Temporary *> sharedAtRunTime;
  int64_t sharedBytes = 0;
};
} // namespace

static int64_t getBlockBytes(const Temporary &temporary) {
  return *temporary.bytes * temporary.owners * temporary.getNumCopies();
}

/// Returns the lowest place for `temporary` among `taken`, which is sorted.
static Span findRoom(const Temporary &temporary, ArrayRef<Span> taken,
                     bool reuse) {
  int64_t begin = 0, bytes = getBlockBytes(temporary);
  for (const Span &span : taken)
    if ((!reuse || temporary.livesWith(*span.temporary)) &&
        span.begin < begin + bytes && begin < span.end)
      begin = llvm::alignTo(span.end, temporary.alignment);
  return {&temporary, begin, begin + bytes};
}

static FailureOr<Plan> makePlan(scf::ForallOp grid,
                                ArrayRef<Temporary> temporaries) {
  Plan plan;
  SmallVector<const Temporary *> wanted;
  int64_t total = 0;
  for (const Temporary &temporary : temporaries) {
    bool isWorkgroup = isWorkgroupBuffer(temporary.getType());
    bool isFree = !temporary.getType().getMemorySpace();
    if (!temporary.bytes) {
      (isWorkgroup ? plan.sharedAtRunTime : plan.scratch).push_back(&temporary);
    } else if (isWorkgroup || (isFree && temporary.level != Level::Thread)) {
      wanted.push_back(&temporary);
      total += getBlockBytes(temporary) + temporary.alignment;
    } else {
      bool isLocal = isFree && *temporary.bytes <= kMaxLocalBytes;
      (isLocal ? plan.local : plan.scratch).push_back(&temporary);
    }
  }

  auto getPriority = [](const Temporary *temporary) {
    return std::tuple(isWorkgroupBuffer(temporary->getType()),
                      temporary->alignment, getBlockBytes(*temporary));
  };
  llvm::sort(wanted, [&](const Temporary *a, const Temporary *b) {
    return std::pair(getPriority(a), b) > std::pair(getPriority(b), a);
  });
  const GpuTarget &target = GpuTarget::of(grid);
  int64_t freeBytes = kFreeSharedBytesPerThread * getBlockSize(grid);
  int64_t limit =
      plan.sharedAtRunTime.empty() ? target.sharedBytesPerBlock : freeBytes;
  for (const Temporary *temporary : wanted) {
    Span span = findRoom(*temporary, plan.shared, total > freeBytes);
    if (!isWorkgroupBuffer(temporary->getType()) && span.end > limit) {
      plan.scratch.push_back(temporary);
      continue;
    }
    if (span.end > target.sharedBytesPerBlock)
      return temporary->alloc->emitError("with this buffer, each block needs ")
             << span.end << " bytes of workgroup memory, but " << target.name
             << " allows " << target.sharedBytesPerBlock;
    plan.shared.insert(llvm::partition_point(plan.shared,
                                             [&](const Span &other) {
                                               return other.begin < span.begin;
                                             }),
                       span);
    plan.sharedBytes = std::max(plan.sharedBytes, span.end);
  }
  return plan;
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

static MemRefType getBytesType(Builder &b, Attribute memorySpace = {},
                               int64_t size = ShapedType::kDynamic) {
  return MemRefType::get({size}, b.getI8Type(), AffineMap(), memorySpace);
}

static Value alignUp(IndexBuilder &b, Value bytes, int64_t alignment) {
  Value unit = b.constant(alignment);
  return b.mul(b.ceilDiv(bytes, unit), unit);
}

/// Builds the size of `temporary` in bytes, given what stands for each of its
/// dynamic extents. Returns null if nothing stands for one.
static Value buildBytes(IndexBuilder &b, const Temporary &temporary,
                        function_ref<Value(Value)> getExtent) {
  MemRefType type = temporary.getType();
  Value bytes = b.constant(getElementBytes(type));
  for (int64_t extent : type.getShape())
    if (ShapedType::isStatic(extent))
      bytes = b.mul(bytes, b.constant(extent));
  for (Value dynamic : temporary.alloc->getOperands()) {
    Value extent = getExtent(dynamic);
    if (!extent)
      return nullptr;
    bytes = b.mul(bytes, b.max(extent, b.constant(0)));
  }
  return bytes;
}

/// Builds the view that `temporary` is, at `offset` in `memory`.
static Value buildView(IndexBuilder &b, const Temporary &temporary,
                       Value memory, Value offset, ArrayRef<int64_t> span) {
  MemRefType type = temporary.getType();
  MemRefType placed = MemRefType::Builder(type).setMemorySpace(
      cast<MemRefType>(memory.getType()).getMemorySpace());
  auto view = memref::ViewOp::create(b, placed, memory, offset,
                                     temporary.alloc->getOperands());
  if (!span.empty())
    view->setAttr(kSpanAttrName, b.getDenseI64ArrayAttr(span));
  if (placed == type)
    return view;
  return memref::MemorySpaceCastOp::create(b, type, view);
}

/// Replaces `temporary` by the first of its copies that no rival is.
static void replace(const Temporary &temporary,
                    function_ref<Value(IndexBuilder &, int64_t)> buildCopy) {
  IndexBuilder b(temporary.alloc);
  auto getAddress = [&](Value buffer) -> Value {
    return memref::ExtractAlignedPointerAsIndexOp::create(b, buffer);
  };
  Value chosen = buildCopy(b, 0);
  for (int64_t copy = 1; copy < temporary.getNumCopies(); ++copy) {
    Value isTaken = arith::ConstantIntOp::create(b, 0, 1);
    for (Value rival : temporary.rivals)
      isTaken = b.createOrFold<arith::OrIOp>(
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, getAddress(chosen),
                                getAddress(rival)),
          isTaken);
    chosen = arith::SelectOp::create(b, isTaken, buildCopy(b, copy), chosen);
  }
  temporary.alloc->getResult(0).replaceAllUsesWith(chosen);
}

namespace {
/// Carries out the plan of one kernel.
class Placer {
public:
  explicit Placer(scf::ForallOp grid) : grid(grid), host(grid) {}

  void placeInShared(const Plan &plan);
  void placeInScratch(ArrayRef<const Temporary *> temporaries);
  void placeLocally(const Temporary &temporary);

private:
  Value getSlotBytes(const Temporary &temporary, function_ref<Value()> guess);
  Value guessScratchBytes(const Temporary &temporary);
  void placeInRow(const Temporary &temporary, Value memory, Value start,
                  Value slotBytes, Value block, ArrayRef<int64_t> span);

  scf::ForallOp grid;
  IndexBuilder host;
};
} // namespace

/// Builds, on the host, a size that is enough for an instance of `temporary`.
/// If only the kernel can know that, takes `guess` and has the kernel check it.
Value Placer::getSlotBytes(const Temporary &temporary,
                           function_ref<Value()> guess) {
  if (temporary.bytes)
    return host.constant(*temporary.bytes);
  if (Value bytes = buildBytes(host, temporary, [&](Value extent) {
        return buildUpperBound(host, grid, extent);
      }))
    return alignUp(host, host.max(bytes, host.constant(1)),
                   temporary.alignment);

  Value unit = host.constant(temporary.alignment);
  Value room = host.mul(host.div(guess(), unit), unit);
  Value end = host.add(room, host.constant(1));
  IndexBuilder b(temporary.alloc);
  b.check(b.less(buildBytes(b, temporary, std::identity()), end),
          "this temporary is larger than the room set aside for it; bound its "
          "size by a value that is known before the forall");
  return room;
}

/// A temporary is most often a piece of some buffer that the kernel is given.
Value Placer::guessScratchBytes(const Temporary &temporary) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(grid.getRegion(), captured);
  Value largest = host.constant(kMinGuessedElements);
  for (Value buffer : captured) {
    if (!isa<MemRefType>(buffer.getType()))
      continue;
    Value elements = host.constant(1);
    for (OpFoldResult extent :
         memref::getMixedSizes(host, host.getLoc(), buffer))
      elements = host.mul(elements, host.materialize(extent));
    largest = host.max(largest, elements);
  }
  return host.min(
      host.mul(largest, host.constant(getElementBytes(temporary.getType()))),
      host.constant(kScratchBudget / temporary.owners));
}

void Placer::placeInRow(const Temporary &temporary, Value memory, Value start,
                        Value slotBytes, Value block, ArrayRef<int64_t> span) {
  replace(temporary, [&](IndexBuilder &b, int64_t copy) {
    Value owner = b.add(b.mul(block, b.constant(temporary.owners)),
                        getOwnerNumber(b, temporary.alloc, temporary.level));
    Value slot = b.add(b.mul(owner, b.constant(temporary.getNumCopies())),
                       b.constant(copy));
    return buildView(b, temporary, memory, b.add(start, b.mul(slot, slotBytes)),
                     span);
  });
}

void Placer::placeInShared(const Plan &plan) {
  if (plan.shared.empty() && plan.sharedAtRunTime.empty())
    return;
  IndexBuilder b(&grid.getBody()->front());
  b.setLoc(grid.getLoc());
  Value zero = host.constant(0), end = host.constant(plan.sharedBytes);
  auto memory = memref::AllocOp::create(
      b,
      getBytesType(b, gpu::AddressSpaceAttr::get(b.getContext(),
                                                 gpu::AddressSpace::Workgroup)),
      end);
  int64_t alignment = GpuTarget::kVectorBytes;
  for (auto [temporary, begin, spanEnd] : plan.shared) {
    alignment = std::max(alignment, temporary->alignment);
    placeInRow(*temporary, memory, host.constant(begin),
               host.constant(*temporary->bytes), zero, {begin, spanEnd});
  }

  int64_t limit = GpuTarget::of(grid).sharedBytesPerBlock;
  for (const Temporary *temporary : plan.sharedAtRunTime) {
    alignment = std::max(alignment, temporary->alignment);
    int64_t slots = temporary->owners * temporary->getNumCopies();
    Value slotBytes = getSlotBytes(*temporary, [&] {
      int64_t share = (limit - plan.sharedBytes) / plan.sharedAtRunTime.size();
      return host.constant(std::max<int64_t>(share - temporary->alignment, 0) /
                           slots);
    });
    Value start = alignUp(host, end, temporary->alignment);
    end = host.add(start, host.mul(slotBytes, host.constant(slots)));
    host.setLoc(temporary->alloc->getLoc());
    host.check(host.less(end, host.constant(limit + 1)),
               "with this buffer, a block needs more than the " + Twine(limit) +
                   " bytes of workgroup memory that it may have");
    placeInRow(*temporary, memory, start, slotBytes, zero, {0, 0});
  }
  host.setLoc(grid.getLoc());
  memory->setOperand(0, end);
  memory.setAlignment(alignment);
}

void Placer::placeInScratch(ArrayRef<const Temporary *> temporaries) {
  if (temporaries.empty())
    return;
  SmallVector<Value> slotBytes, rowBytes;
  Value blockBytes = host.constant(0);
  for (const Temporary *temporary : temporaries) {
    slotBytes.push_back(getSlotBytes(
        *temporary, [&] { return guessScratchBytes(*temporary); }));
    rowBytes.push_back(
        host.mul(slotBytes.back(),
                 host.constant(temporary->owners * temporary->getNumCopies())));
    blockBytes = host.add(blockBytes, rowBytes.back());
  }

  // More blocks than can be resident at once would only waste scratch.
  int64_t resident =
      GpuTarget::of(grid).multiprocessors *
      std::min<int64_t>(GpuTarget::kMaxThreadsPerBlock / getBlockSize(grid), 8);
  IterationSpace space(host, grid);
  Value affordable = host.max(
      host.div(host.constant(kScratchBudget), blockBytes), host.constant(1));
  Value blocks = host.min(host.min(affordable, host.constant(resident)),
                          host.max(space.getCount(), host.constant(0)));
  SmallVector<Value> areas;
  for (Value bytes : rowBytes)
    areas.push_back(memref::AllocOp::create(host, getBytesType(host),
                                            host.mul(bytes, blocks)));

  scf::ForallOp bounded = enterForall(host, blocks, Level::Block);
  bounded->setDiscardableAttrs(grid->getDiscardableAttrDictionary());
  Value block = bounded.getInductionVar(0);
  for (auto [temporary, area, bytes] :
       llvm::zip_equal(temporaries, areas, slotBytes))
    placeInRow(*temporary, area, host.constant(0), bytes, block, {0, 0});

  // What the kernel allocates once stays outside the loop over blocks.
  for (Operation &op : llvm::make_early_inc_range(*grid.getBody()))
    if (isa<memref::AllocOp, memref::AllocaOp>(op) && !op.use_empty())
      op.moveBefore(bounded.getTerminator());
  std::optional<int64_t> bound = getIterationBound(grid);
  if (bound && getConstantIntValue(blocks) == bound) {
    space.inlineIteration(host, block, bound);
  } else {
    auto loop = scf::ForOp::create(host, block, space.getCount(), blocks);
    host.setInsertionPointToStart(loop.getBody());
    space.inlineIteration(host, loop.getInductionVar(), bound);
  }
  host.setInsertionPointAfter(bounded);
  for (Value area : areas)
    memref::DeallocOp::create(host, area);
}

void Placer::placeLocally(const Temporary &temporary) {
  replace(temporary, [&](IndexBuilder &b, int64_t) -> Value {
    IndexBuilder entry(&grid.getBody()->front());
    entry.setLoc(b.getLoc());
    IntegerAttr alignment = b.getI64IntegerAttr(temporary.alignment);
    if (temporary.getType().hasStaticShape())
      return memref::AllocaOp::create(entry, temporary.getType(), alignment);
    Value memory = memref::AllocaOp::create(
        entry, getBytesType(b, {}, *temporary.bytes), alignment);
    return buildView(b, temporary, memory, b.constant(0), {});
  });
}

/// Takes private memory as a wish for registers, which a buffer of one thread
/// gets anyway, and which a buffer of several cannot have.
static void dropPrivateSpace(scf::ForallOp grid) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([](MemRefType type) -> Type {
    auto space =
        dyn_cast_if_present<gpu::AddressSpaceAttr>(type.getMemorySpace());
    if (!space || space.getValue() != gpu::AddressSpace::Private)
      return type;
    return MemRefType::Builder(type).setMemorySpace({});
  });
  replacer.recursivelyReplaceElementsIn(grid, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

static LogicalResult placeTemporaries(scf::ForallOp grid) {
  grid.walk([](memref::DeallocOp dealloc) { dealloc.erase(); });
  SmallVector<Temporary, 0> temporaries = findTemporaries(grid);
  if (temporaries.empty())
    return success();
  dropPrivateSpace(grid);
  FailureOr<Plan> plan = makePlan(grid, temporaries);
  if (failed(plan))
    return failure();

  Placer placer(grid);
  for (const Temporary *temporary : plan->local)
    placer.placeLocally(*temporary);
  placer.placeInShared(*plan);
  placer.placeInScratch(plan->scratch);
  for (Temporary &temporary : temporaries)
    temporary.alloc->erase();
  return success();
}

namespace {
struct PlaceTemporariesPass
    : raddle::impl::PlaceTemporariesPassBase<PlaceTemporariesPass> {
  void runOnOperation() override {
    for (scf::ForallOp grid : getChildForalls(getOperation()))
      if (failed(placeTemporaries(grid)))
        signalPassFailure();
  }
};
} // namespace
