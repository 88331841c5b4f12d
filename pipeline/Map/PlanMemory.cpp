//===- PlanMemory.cpp - Temporaries share one arena -----------------------===//
//
// Needs:      host code in which launches and copies run in the order of the
// text. Guarantees: each temporary that is freed in the block that allocates
// it, and
//             whose size is known by the time of the first one, is a view of
//             one allocation. Two that are alive at once do not overlap.
// Method:     those of a constant size are placed from the largest down, each
// at
//             the lowest offset that is free for all its life. The others take
//             turns in slots, each as large as its largest member.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Analysis/Arena.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Passes.h"
#include "llvm/Support/CheckedArithmetic.h"

#include <map>

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_PLANMEMORYPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

/// Buffers start on a boundary as coarse as the driver's, and small ones on a
/// sector of their own.
static constexpr int64_t kAlignment = 256;
static constexpr int64_t kSectorBytes = 32;
/// More than any GPU has. Sizes stop here, so that their sums cannot wrap.
static constexpr int64_t kTooManyBytes = int64_t(1) << 46;
/// How deep an expression is computed again for the arena, and how many free
/// slots a buffer chooses among.
static constexpr unsigned kMaxDepth = 12;
static constexpr size_t kMaxChoices = 16;

namespace {
struct Temporary {
  memref::AllocOp alloc;
  Operation *dealloc;
  unsigned birth, death;
  /// The size is this times the dynamic extents.
  int64_t bytes;
  /// In the arena: a constant, or else a slot.
  int64_t offset = 0;
  size_t slot = 0;
};

/// Computes, at one point of the entry block, what later code will compute.
class Foresight {
public:
  explicit Foresight(Operation *point) : builder(point) {
    Block *entry = point->getBlock();
    copies.map(entry->getArguments(), entry->getArguments());
    for (Operation &op : llvm::make_range(entry->begin(), point->getIterator()))
      copies.map(op.getResults(), op.getResults());
    reached[entry] = always = arith::ConstantIntOp::create(builder, 1, 1);
  }

  /// Returns the bytes of `temporary`, which are 0 if it will not be reached,
  /// or null if that cannot be known yet.
  Value getBytes(const Temporary &temporary) {
    memref::AllocOp alloc = temporary.alloc;
    Value bytes = builder.constant(temporary.bytes);
    for (Value extent : alloc.getDynamicSizes()) {
      Value early = get(extent);
      if (!early)
        return {};
      bytes = multiply(bytes, builder.max(early, builder.constant(0)));
    }
    Value isReached = getIsReached(alloc->getBlock());
    return isReached ? builder.createOrFold<arith::SelectOp>(
                           isReached, bytes, builder.constant(0))
                     : Value();
  }

  IndexBuilder builder;

private:
  Value get(Value value, unsigned depth = 0) {
    if (Value known = copies.lookupOrNull(value))
      return known;
    Operation *op = value.getDefiningOp();
    if (!op || depth == kMaxDepth || op->getNumRegions() != 0 ||
        !(isPure(op) || isa<memref::DimOp>(op)) ||
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<ShapedType>) ||
        !llvm::all_of(op->getOperands(),
                      [&](Value operand) { return get(operand, depth + 1); }))
      return {};
    builder.clone(*op, copies);
    return copies.lookup(value);
  }

  Value multiply(Value lhs, Value rhs) {
    Value limit = builder.constant(kTooManyBytes);
    Value most = builder.div(limit, builder.max(rhs, builder.constant(1)));
    return builder.createOrFold<arith::SelectOp>(builder.less(most, lhs), limit,
                                                 builder.mul(lhs, rhs));
  }

  Value getIsReached(Block *block) {
    if (auto found = reached.find(block); found != reached.end())
      return found->second;
    Value around = getIsReached(block->getParentOp()->getBlock());
    Value here = around ? getIsEntered(block) : Value();
    // Where `around` is false, `here` may be poison.
    return reached[block] =
               here
                   ? builder.createOrFold<arith::SelectOp>(around, here, around)
                   : here;
  }

  Value getIsEntered(Block *block) {
    Operation *parent = block->getParentOp();
    bool isFirst = block->getParent()->getRegionNumber() == 0;
    if (isa<scf::WhileOp>(parent) && isFirst)
      return always;
    if (auto branch = dyn_cast<scf::IfOp>(parent)) {
      Value condition = get(branch.getCondition());
      return !condition || isFirst
                 ? condition
                 : builder.createOrFold<arith::XOrIOp>(condition, always);
    }
    auto loop = dyn_cast<scf::ForOp>(parent);
    if (!loop || loop.getUnsignedCmp())
      return {};
    Value first = get(loop.getLowerBound()), end = get(loop.getUpperBound());
    return first && end ? builder.less(first, end) : Value();
  }

  Value always;
  IRMapping copies;
  DenseMap<Block *, Value> reached;
};

struct PlanMemoryPass : raddle::impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override;
};
} // namespace

/// Returns the bytes of `type` if its dynamic extents are all 1.
static std::optional<int64_t> getUnitBytes(MemRefType type) {
  std::optional<int64_t> bytes = getElementBytes(type);
  for (int64_t extent : type.getShape())
    if (bytes && ShapedType::isStatic(extent))
      bytes = llvm::checkedMul(*bytes, extent);
  return bytes < kTooManyBytes ? bytes : std::nullopt;
}

/// Returns them in the order of their births.
static SmallVector<Temporary> findTemporaries(func::FuncOp function) {
  SmallVector<Temporary> temporaries;
  DenseMap<Value, unsigned> births;
  unsigned clock = 0;
  function.walk([&](Operation *op) {
    if (isa<memref::AllocOp>(op))
      births[op->getResult(0)] = clock++;
    auto alloc = isa<memref::DeallocOp>(op)
                     ? op->getOperand(0).getDefiningOp<memref::AllocOp>()
                     : nullptr;
    if (!alloc || alloc->getBlock() != op->getBlock() ||
        !alloc.getType().getLayout().isIdentity() ||
        alloc.getType().getMemorySpace() || alloc.getAlignment() > kAlignment)
      return;
    if (std::optional<int64_t> bytes = getUnitBytes(alloc.getType()))
      temporaries.push_back({alloc, op, births.at(alloc), clock++, *bytes});
  });
  llvm::sort(temporaries, [](const Temporary &lhs, const Temporary &rhs) {
    return lhs.birth < rhs.birth;
  });
  return temporaries;
}

/// Gives offsets to `temporaries`, and returns the bytes that they span.
static int64_t assignOffsets(MutableArrayRef<Temporary> temporaries) {
  SmallVector<SmallVector<Temporary *>> larger(temporaries.size());
  for (auto [index, first] : llvm::enumerate(temporaries)) {
    for (Temporary &second : temporaries.drop_front(index + 1)) {
      if (second.birth > first.death)
        break;
      if (first.bytes >= second.bytes)
        larger[&second - temporaries.begin()].push_back(&first);
      else
        larger[index].push_back(&second);
    }
  }

  auto order = llvm::to_vector(llvm::seq(temporaries.size()));
  llvm::sort(order, [&](size_t lhs, size_t rhs) {
    return std::pair(-temporaries[lhs].bytes, lhs) <
           std::pair(-temporaries[rhs].bytes, rhs);
  });
  int64_t end = 0;
  for (size_t index : order) {
    Temporary &next = temporaries[index];
    int64_t alignment =
        std::max<int64_t>(next.bytes < kAlignment ? kSectorBytes : kAlignment,
                          next.alloc.getAlignment().value_or(1));
    llvm::sort(larger[index], [](Temporary *lhs, Temporary *rhs) {
      return lhs->offset < rhs->offset;
    });
    for (Temporary *placed : larger[index])
      if (placed->offset < next.offset + next.bytes)
        next.offset = std::max<int64_t>(
            next.offset,
            llvm::alignTo(placed->offset + placed->bytes, alignment));
    end = std::max(end, next.offset + next.bytes);
  }
  return end;
}

/// Ranks how well a slot that `previous` has left suits `next`. Less is better.
static std::tuple<bool, int64_t, int64_t> getMisfit(Temporary previous,
                                                    Temporary next) {
  OperandRange had = previous.alloc.getDynamicSizes();
  OperandRange needs = next.alloc.getDynamicSizes();
  return {!llvm::equal(had, needs),
          std::abs(std::ssize(had) - std::ssize(needs)),
          std::abs(previous.bytes - next.bytes)};
}

/// Gives slots to `temporaries`, and returns how many there are.
static size_t assignSlots(MutableArrayRef<Temporary> temporaries) {
  size_t numSlots = 0;
  std::map<unsigned, Temporary *> alive;
  SmallVector<Temporary *> dead;
  for (Temporary &next : temporaries) {
    while (!alive.empty() && alive.begin()->first < next.birth)
      dead.push_back(alive.extract(alive.begin()).mapped());
    auto *best =
        std::min_element(dead.end() - std::min(dead.size(), kMaxChoices),
                         dead.end(), [&](Temporary *lhs, Temporary *rhs) {
                           return getMisfit(*lhs, next) < getMisfit(*rhs, next);
                         });
    next.slot = dead.empty() ? numSlots++ : (*best)->slot;
    if (!dead.empty())
      dead.erase(best);
    alive[next.death] = &next;
  }
  return numSlots;
}

static void planMemory(func::FuncOp function) {
  SmallVector<Temporary> temporaries = findTemporaries(function);
  Block &entry = function.front();
  if (temporaries.empty() ||
      (temporaries.size() == 1 && temporaries[0].alloc->getBlock() == &entry))
    return;

  Foresight foresight(entry.findAncestorOpInBlock(*temporaries[0].alloc));
  SmallVector<Temporary> fixed, sized;
  SmallVector<Value> sizes;
  Temporary *last = nullptr;
  for (Temporary &temporary : temporaries) {
    if (temporary.alloc.getType().hasStaticShape()) {
      fixed.push_back(temporary);
    } else if (Value bytes = foresight.getBytes(temporary)) {
      sized.push_back(temporary);
      sizes.push_back(bytes);
    } else {
      continue;
    }
    if (!last || last->death < temporary.death)
      last = &temporary;
  }
  if (!last)
    return;

  IndexBuilder &builder = foresight.builder;
  Value end = builder.constant(assignOffsets(fixed));
  SmallVector<Value> slots(assignSlots(sized), builder.constant(0));
  for (auto [temporary, bytes] : llvm::zip_equal(sized, sizes))
    slots[temporary.slot] = builder.max(slots[temporary.slot], bytes);
  // Each slot's size gives way to its offset.
  for (Value &slot : slots) {
    Value unit = builder.constant(kAlignment);
    Value offset = builder.mul(builder.ceilDiv(end, unit), unit);
    end = builder.add(offset, std::exchange(slot, offset));
  }
  Value arena = memref::AllocOp::create(builder, getAsOpFoldResult(end),
                                        builder.getI8Type());
  builder.setInsertionPointAfter(entry.findAncestorOpInBlock(*last->dealloc));
  memref::DeallocOp::create(builder, arena);

  for (Temporary &temporary : llvm::concat<Temporary>(fixed, sized)) {
    memref::AllocOp alloc = temporary.alloc;
    IndexBuilder here(alloc);
    auto view = memref::ViewOp::create(here, alloc.getType(), arena,
                                       alloc.getType().hasStaticShape()
                                           ? here.constant(temporary.offset)
                                           : slots[temporary.slot],
                                       alloc.getDynamicSizes());
    view->setAttr(kTemporaryAttrName, here.getUnitAttr());
    temporary.dealloc->erase();
    alloc.replaceAllUsesWith(view.getResult());
    alloc.erase();
  }
}

void PlanMemoryPass::runOnOperation() {
  for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
    if (function.getBody().hasOneBlock())
      planMemory(function);
}
