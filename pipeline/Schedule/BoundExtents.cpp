//===- BoundExtents.cpp - Says in the IR how large an extent can be -------===//
//
// Needs:      fusions on memrefs, and each slice after its checks.
// Guarantees: where a check, a condition or a slice shows that a size which the
//             device may compute is at most some other, the minimum of the two
//             takes its place. That is the same number, but with a bound that
//             shows whatever later passes do to the arithmetic around it.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/BoundExtents.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Passes.h"
#include "llvm/Support/CheckedArithmetic.h"

namespace raddle {
#define GEN_PASS_DEF_BOUNDEXTENTSPASS
#include "pipeline/Schedule/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

using Predicate = arith::CmpIPredicate;

/// How far away arithmetic on a size is sought, to be done again on its bound.
static constexpr unsigned kMaxDistance = 128;

std::optional<int64_t> raddle::getConstantBound(const LinearForm &size) {
  std::optional<int64_t> bound = size.getConstant();
  for (auto [atom, coefficient] : size.getTerms()) {
    Operation *op = atom.getDefiningOp();
    if (coefficient < 0 || !isa_and_present<arith::MinSIOp, arith::MinUIOp>(op))
      return std::nullopt;
    int64_t most = getConstantIntValue(op->getOperand(1)).value_or(-1);
    bound = llvm::checkedMulAdd(coefficient, most, *bound);
    if (most < 0 || !bound)
      return std::nullopt;
  }
  return bound;
}

namespace {
class Bounder {
public:
  explicit Bounder(func::FuncOp function);

  void visit(Block &block);

private:
  void learn(Value condition, Operation *from,
             function_ref<Value(Value)> rename = std::identity());
  void learn(OffsetSizeAndStrideOpInterface slice, Operation *holder,
             Operation *from);
  void limit(Value size, Value most, bool isUnsigned, Operation *from);

  /// The extents of buffers and fusions, and those with what they are computed
  /// from.
  SetVector<Value> extents, sizes;
  /// What the host may not know.
  DenseSet<Value> varying;
  /// The minimums that this pass has made.
  DenseSet<Value> bounded;
};
} // namespace

static bool isArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect>(op ? op->getDialect() : nullptr);
}

Bounder::Bounder(func::FuncOp function) {
  function.walk([&](Operation *op) {
    if (isa<memref::AllocOp>(op))
      sizes.insert_range(op->getOperands());
    if (auto fusion = dyn_cast<FusionOp>(op))
      sizes.insert_range(fusion.getExtents());
  });
  extents = sizes;
  for (size_t next = 0; next < sizes.size(); ++next)
    if (Operation *op = sizes[next].getDefiningOp(); isArithmetic(op))
      sizes.insert_range(op->getOperands());
}

/// From the op `from` on, `size` is at most `most`.
void Bounder::limit(Value size, Value most, bool isUnsigned, Operation *from) {
  if (!varying.contains(size) || varying.contains(most) ||
      bounded.contains(size))
    return;
  Block *block = from->getBlock();
  Operation *first = from;
  for (unsigned step = 0; step < kMaxDistance && first->getPrevNode(); ++step)
    first = first->getPrevNode();
  SmallVector<Operation *> near;
  for (; first && near.size() < 2 * kMaxDistance; first = first->getNextNode())
    if (isArithmetic(first) && sizes.contains(first->getResult(0)))
      near.push_back(first);

  IndexBuilder b(from);
  Value least =
      isUnsigned ? arith::MinUIOp::create(b, size, most) : b.min(size, most);
  bounded.insert(least);
  IRMapping mapping;
  mapping.map(size, least);
  SmallVector<Value> replaced = {size};
  for (Operation *op : near) {
    Value value = op->getResult(0);
    // Fuse spells an extent in its own way.
    std::optional<int64_t> excess;
    if (extents.contains(value) && size.getType().isIndex())
      excess = (LinearForm::of(value) - LinearForm::of(size)).asConstant();
    if (value == size)
      continue;
    if (excess)
      mapping.map(value, b.add(least, b.constant(*excess)));
    else if (op->isBeforeInBlock(from) &&
             llvm::any_of(op->getOperands(),
                          [&](Value part) { return mapping.contains(part); }))
      b.clone(*op, mapping);
    else
      continue;
    replaced.push_back(value);
  }
  for (Value old : replaced) {
    Value value = mapping.lookup(old);
    varying.insert(value);
    sizes.insert(value);
    if (extents.contains(old))
      extents.insert(value);
    old.replaceUsesWithIf(value, [&](OpOperand &use) {
      Operation *user = block->findAncestorOpInBlock(*use.getOwner());
      return user && !user->isBeforeInBlock(from);
    });
  }
}

/// `condition` holds from the op `from` on, where its operands have new names.
void Bounder::learn(Value condition, Operation *from,
                    function_ref<Value(Value)> rename) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>())
    for (Value part : both->getOperands())
      if (part.getDefiningOp<arith::CmpIOp>())
        learn(part, from, rename);
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare)
    return;
  Predicate predicate = compare.getPredicate();
  if (predicate == Predicate::eq || predicate == Predicate::ne)
    return;
  Value size = compare.getLhs(), most = compare.getRhs();
  if (llvm::is_contained(
          {Predicate::sge, Predicate::sgt, Predicate::uge, Predicate::ugt},
          predicate))
    std::swap(size, most);
  size = rename(size);
  if (size && sizes.contains(size) &&
      most.getParentBlock()->findAncestorOpInBlock(*from))
    limit(size, most, /*isUnsigned=*/predicate >= Predicate::ult, from);
}

/// `holder` is the slice or its fusion, whose checks are all before `from`.
void Bounder::learn(OffsetSizeAndStrideOpInterface slice, Operation *holder,
                    Operation *from) {
  // An empty slice is not checked, so its other sizes may be anything.
  auto mayBeZero = [](OpFoldResult number) {
    return getConstantIntValue(number).value_or(0) == 0;
  };
  SmallVector<OpFoldResult> all = slice.getMixedSizes();
  unsigned axis = llvm::find_if(all, mayBeZero) - all.begin();
  if (llvm::count_if(all, mayBeZero) != 1 ||
      mayBeZero(slice.getMixedStrides()[axis]))
    return;
  auto size = dyn_cast<Value>(all[axis]);
  if (!varying.contains(size) || bounded.contains(size))
    return;

  auto postpone = [&](OpFoldResult operand) {
    auto value = dyn_cast<Value>(operand);
    Operation *maker = value ? value.getDefiningOp() : nullptr;
    if (maker && maker->getBlock() == from->getBlock() &&
        !maker->isBeforeInBlock(from))
      from = maker->getNextNode();
  };
  postpone(size);
  Value whole = slice->getOperand(0);
  auto type = cast<ShapedType>(whole.getType());
  auto input = dyn_cast<BlockArgument>(whole);
  OpFoldResult extent;
  if (!type.isDynamicDim(axis)) {
    extent = Builder(holder).getIndexAttr(type.getDimSize(axis));
  } else if (input && input.getOwner()->getParentOp() == holder) {
    extent = cast<FusionOp>(holder).getMixedExtents(
        holder->getOpOperand(input.getArgNumber()))[axis];
  } else if (slice == holder && !varying.contains(whole)) {
    postpone(whole);
    IndexBuilder b(from);
    extent = memref::getMixedSize(b, b.getLoc(), whole, axis);
  } else {
    return;
  }
  postpone(extent);
  limit(size, IndexBuilder(from).materialize(extent), /*isUnsigned=*/false,
        from);
}

void Bounder::visit(Block &block) {
  Operation *checked = &block.front();
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    auto isVarying = [&](Value value) { return varying.contains(value); };
    if (isa<memref::LoadOp>(op) || op->getNumRegions() != 0 ||
        (!isa<memref::AllocOp>(op) &&
         llvm::any_of(op->getOperands(), isVarying)))
      varying.insert_range(op->getResults());

    if (auto check = dyn_cast<cf::AssertOp>(op)) {
      checked = op->getNextNode();
      learn(check.getArg(), checked);
    } else if (auto slice = dyn_cast<memref::SubViewOp>(op)) {
      learn(slice, op, checked);
    } else if (auto fusion = dyn_cast<FusionOp>(op)) {
      for (auto slice : fusion.getOps<tensor::ExtractSliceOp>())
        learn(slice, op, checked);
    } else if (op->getNumRegions() != 0 && !isa<scf::ForallOp>(op)) {
      checked = op->getNextNode();
      for (Region &region : op->getRegions()) {
        if (region.empty())
          continue;
        varying.insert_range(region.getArguments());
        Operation *first = &region.front().front();
        if (isa<scf::IfOp>(op) && region.getRegionNumber() == 0)
          learn(op->getOperand(0), first);
        if (auto loop = dyn_cast<scf::WhileOp>(op);
            loop && region.getRegionNumber() == 1)
          learn(loop.getConditionOp().getCondition(), first, [&](Value value) {
            for (auto [passed, argument] : llvm::zip_equal(
                     loop.getConditionOp().getArgs(), region.getArguments()))
              if (passed == value)
                return Value(argument);
            return Value();
          });
        visit(region.front());
      }
    }
  }
}

namespace {
struct BoundExtents : raddle::impl::BoundExtentsPassBase<BoundExtents> {
  void runOnOperation() override {
    getOperation()->walk([](func::FuncOp function) {
      WalkResult loads = function.walk<WalkOrder::PreOrder>([](Operation *op) {
        if (isa<FusionOp, scf::ForallOp>(op))
          return WalkResult::skip();
        return WalkResult(failure(isa<memref::LoadOp>(op)));
      });
      if (loads.wasInterrupted())
        Bounder(function).visit(function.front());
    });
  }
};
} // namespace
