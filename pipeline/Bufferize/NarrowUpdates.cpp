//===- NarrowUpdates.cpp - Updates of a window, not of a whole tensor -----===//
//
// An iteration of a forall may update a tensor that all iterations see, and
// then look at only a part of what it made. If one window holds all the
// updates, they are made to a slice instead. That slice is updated in place if
// the iteration has it to itself, and is otherwise all that needs copying.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Bufferize/Placement.h"
#include "pipeline/Bufferize/Timeline.h"
#include "pipeline/Bufferize/Views.h"
#include "pipeline/Bufferize/Wishes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// How many windows are tried for one tensor, and in how many nested foralls.
static constexpr unsigned kMaxCandidates = 8, kMaxNarrowings = 4;

namespace {
/// The tensors that one iteration makes out of `root` by updating it.
struct Versions {
  Value root;
  SetVector<Value> tensors = {};
  SmallVector<OpOperand *> rootUses = {};
  /// The uses that insert or extract a window.
  SmallVector<OpOperand *> accesses = {};
  /// The uses for which `root` is as good.
  SmallVector<OpOperand *> unaffected = {};
  /// The slice to start from instead, and the op that it goes before.
  Window window = {};
  Operation *first = nullptr;
};

class Narrower {
public:
  explicit Narrower(func::FuncOp function);
  /// Returns true if anything has been narrowed.
  bool run(ArrayRef<OpOperand *> updates);

private:
  void link(MutableArrayRef<OpOperand> operands, ValueRange values);
  bool collect(Versions &versions, OpOperand &update, Operation *forall);
  View *project(const Window &window, size_t axis);
  unsigned tryWindow(Versions &versions, Operation *candidate);
  bool chooseWindow(Versions &versions, scf::ForallOp forall);

  ExtentValues extents;
  Timeline timeline;
  Views views;
  /// An axis of any length, along which windows are compared.
  View *line = nullptr;
  /// What each operand is passed on as, perhaps updated, and the reverse.
  DenseMap<OpOperand *, SmallVector<Value, 2>> successors;
  DenseMap<Value, SmallVector<OpOperand *, 2>> predecessors;
};
} // namespace

static MutableArrayRef<OpOperand> getUpdatedOperands(Operation *op) {
  return TypeSwitch<Operation *, MutableArrayRef<OpOperand>>(op)
      .Case<tensor::InsertOp, tensor::InsertSliceOp>(
          [&](auto) { return op->getOpOperands().slice(1, 1); })
      .Case<scf::ForOp, scf::WhileOp, scf::ForallOp>(
          [&](auto) { return cast<LoopLikeOpInterface>(op).getInitsMutable(); })
      .Default(MutableArrayRef<OpOperand>());
}

/// Returns true if all the iterations of `forall` see `tensor`, or what it is a
/// slice of.
static bool isSharedIn(Value tensor, Operation *forall) {
  if (auto slice = tensor.getDefiningOp<tensor::ExtractSliceOp>())
    tensor = slice.getSource();
  Operation *owner = tensor.getParentBlock()->getParentOp();
  return owner == forall ? isa<BlockArgument>(tensor)
                         : !forall->isAncestor(owner);
}

static bool isExtraction(OpOperand *use) {
  return isa<tensor::ExtractOp, tensor::ExtractSliceOp>(use->getOwner());
}

Narrower::Narrower(func::FuncOp function)
    : extents(function), timeline(function), views(function, timeline) {
  walkOutsideFusions(function, [&](Operation *op) {
    MutableArrayRef<OpOperand> updated = getUpdatedOperands(op);
    if (auto loop = dyn_cast<scf::WhileOp>(op)) {
      link(updated, loop.getBeforeArguments());
      link(loop.getYieldOp()->getOpOperands(), loop.getBeforeArguments());
      auto passed = loop.getConditionOp()->getOpOperands().drop_front();
      link(passed, loop.getAfterArguments());
      link(passed, op->getResults());
      return;
    }
    link(updated, op->getResults());
    if (isLoop(op))
      link(updated, cast<LoopLikeOpInterface>(op).getRegionIterArgs());
    if (!isa<scf::YieldOp>(op) || isa<scf::WhileOp>(op->getParentOp()))
      return;
    link(op->getOpOperands(), op->getParentOp()->getResults());
    if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()))
      link(op->getOpOperands(), loop.getRegionIterArgs());
  });
}

void Narrower::link(MutableArrayRef<OpOperand> operands, ValueRange values) {
  for (auto [operand, value] : llvm::zip(operands, values)) {
    successors[&operand].push_back(value);
    predecessors[value].push_back(&operand);
  }
}

/// Finds the versions that `update` is one of. Returns false if one of them is
/// used whole, or may come from another tensor.
bool Narrower::collect(Versions &versions, OpOperand &update,
                       Operation *forall) {
  versions.tensors.insert_range(successors.lookup(&update));
  for (size_t next = 0; next < versions.tensors.size(); ++next) {
    Value tensor = versions.tensors[next];
    if (isSharedIn(tensor, forall) || !predecessors.contains(tensor))
      return false;
    for (OpOperand *source : predecessors.at(tensor)) {
      versions.tensors.insert_range(successors.at(source));
      if (source->get() != versions.root) {
        versions.tensors.insert(source->get());
        continue;
      }
      versions.rootUses.push_back(source);
      if (Window::of(source->getOwner()))
        versions.accesses.push_back(source);
    }
    for (OpOperand &use : tensor.getUses()) {
      versions.tensors.insert_range(successors.lookup(&use));
      if (isa<tensor::DimOp>(use.getOwner()))
        versions.unaffected.push_back(&use);
      else if (isExtraction(&use) ||
               (Window::of(use.getOwner()) && use.getOperandNumber() == 1))
        versions.accesses.push_back(&use);
      else if (!successors.contains(&use))
        return false;
    }
  }
  return true;
}

View *Narrower::project(const Window &window, size_t axis) {
  return views.getWindow(line, {{window.offsets[axis]},
                                {window.sizes[axis]},
                                {window.strides[axis]},
                                llvm::SmallBitVector(1)});
}

/// Takes the window of `candidate` along each axis where every access is inside
/// it, or is a read that misses it. Returns the number of those axes.
unsigned Narrower::tryWindow(Versions &versions, Operation *candidate) {
  Window &window = versions.window = *Window::of(candidate);
  Shape shape = extents.get(versions.root);
  Builder builder(candidate);
  unsigned numNarrowed = 0;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    View *range = project(window, axis);
    SmallVector<OpOperand *> inside, outside;
    if (window.sizes[axis] != extent && isOneInteger(window.strides[axis])) {
      for (OpOperand *use : versions.accesses) {
        View *part = project(*Window::of(use->getOwner()), axis);
        if (!isZeroInteger(part->shape.front()) && views.contains(range, part))
          inside.push_back(use);
        else if (isExtraction(use) && !views.mayOverlap(range, part))
          outside.push_back(use);
        else
          break;
      }
    }
    if (!inside.empty() &&
        inside.size() + outside.size() == versions.accesses.size()) {
      versions.accesses = inside;
      versions.unaffected.append(outside);
      ++numNarrowed;
      continue;
    }
    // The offsets of an empty slice are not checked, so it has to stay empty.
    if (window.sizes[axis] != extent &&
        getConstantIntValue(window.sizes[axis]).value_or(0) <= 0)
      return 0;
    window.offsets[axis] = builder.getIndexAttr(0);
    window.sizes[axis] = extent;
    window.strides[axis] = builder.getIndexAttr(1);
  }
  return numNarrowed;
}

/// Returns the first op of `block` that makes one of `tensors`, or null if one
/// is made outside it.
static Operation *findFirstMaker(Block *block, ArrayRef<Value> tensors) {
  Operation *first = nullptr;
  for (Value tensor : tensors) {
    Operation *maker = block->findAncestorOpInBlock(
        isa<OpResult>(tensor) ? *tensor.getDefiningOp()
                              : *tensor.getParentBlock()->getParentOp());
    if (!maker)
      return nullptr;
    if (!first || maker->isBeforeInBlock(first))
      first = maker;
  }
  return first;
}

/// Only a window that is sure to be accessed is sure to be in bounds.
bool Narrower::chooseWindow(Versions &versions, scf::ForallOp forall) {
  SmallVector<Operation *> candidates;
  if (auto shared = dyn_cast<BlockArgument>(versions.root);
      shared && shared.getOwner() == forall.getBody())
    candidates = forall.getCombiningOps(shared);
  for (OpOperand *use : llvm::reverse(versions.accesses))
    candidates.push_back(use->getOwner());

  Versions best;
  unsigned mostNarrowed = 0;
  for (Operation *candidate : ArrayRef(candidates).take_front(kMaxCandidates)) {
    Versions trial = versions;
    trial.first = findFirstMaker(getStatement(candidate)->getBlock(),
                                 versions.tensors.getArrayRef());
    unsigned numNarrowed = trial.first ? tryWindow(trial, candidate) : 0;
    if (numNarrowed > mostNarrowed &&
        timeline.hoistWindow(candidate, trial.first)) {
      mostNarrowed = numNarrowed;
      best = std::move(trial);
    }
  }
  versions = std::move(best);
  return mostNarrowed != 0;
}

/// Makes the offsets of `access` relative to `origin`.
static void rebase(Operation *access, const Shape &origin) {
  OpBuilder builder(getStatement(access));
  Location loc = access->getLoc();
  Shape offsets = Window::of(access)->offsets;
  for (auto [offset, base] : llvm::zip_equal(offsets, origin)) {
    if (offset == base)
      offset = builder.getIndexAttr(0);
    else if (!isZeroInteger(base))
      offset = getAsOpFoldResult(builder.createOrFold<arith::SubIOp>(
          loc, getValueOrCreateConstantIndexOp(builder, loc, offset),
          getValueOrCreateConstantIndexOp(builder, loc, base)));
  }
  TypeSwitch<Operation *>(access)
      .Case<tensor::ExtractOp, tensor::InsertOp>([&](auto element) {
        element.getIndicesMutable().assign(
            getValueOrCreateConstantIndexOp(builder, loc, offsets));
      })
      .Case<tensor::ExtractSliceOp, tensor::InsertSliceOp,
            tensor::ParallelInsertSliceOp>([&](auto slice) {
        auto [constants, values] = decomposeMixedValues(offsets);
        slice.setStaticOffsets(constants);
        slice.getOffsetsMutable().assign(values);
      });
}

static void narrow(const Versions &versions) {
  OpBuilder builder(versions.first);
  const Window &window = versions.window;
  Value slice = tensor::ExtractSliceOp::create(
      builder, versions.first->getLoc(), versions.root, window.offsets,
      window.sizes, window.strides);
  for (OpOperand *use : versions.rootUses)
    use->set(slice);
  for (OpOperand *use : versions.unaffected)
    use->set(versions.root);
  for (Value tensor : versions.tensors)
    tensor.setType(slice.getType());
  for (OpOperand *use : versions.accesses)
    rebase(use->getOwner(), window.offsets);
}

bool Narrower::run(ArrayRef<OpOperand *> updates) {
  constexpr int64_t kLongestAxis = int64_t{1} << 48;
  Value any = updates.front()->get();
  line =
      views.addBuffer(Buffer::ReadOnly, any,
                      {getAsIndexOpFoldResult(any.getContext(), kLongestAxis)});
  SmallVector<Versions, 0> chosen;
  DenseSet<Value> taken;
  DenseSet<OpOperand *> tried;
  for (OpOperand *update : updates) {
    if (tried.contains(update))
      continue;
    auto forall = update->getOwner()->getParentOfType<scf::ForallOp>();
    Versions versions{update->get()};
    bool isClosed = collect(versions, *update, forall);
    tried.insert_range(versions.rootUses);
    if (isClosed &&
        llvm::none_of(versions.tensors,
                      [&](Value tensor) { return taken.contains(tensor); }) &&
        chooseWindow(versions, forall)) {
      taken.insert_range(versions.tensors);
      chosen.push_back(std::move(versions));
    }
  }
  llvm::for_each(chosen, narrow);
  return !chosen.empty();
}

void bufferize::narrowSharedUpdates(func::FuncOp function) {
  for (unsigned round = 0; round < kMaxNarrowings; ++round) {
    SmallVector<OpOperand *> updates;
    walkOutsideFusions(function, [&](Operation *op) {
      for (OpOperand &operand : getUpdatedOperands(op))
        if (auto forall = op->getParentOfType<scf::ForallOp>();
            forall && isTensor(operand.get()) &&
            isSharedIn(operand.get(), forall))
          updates.push_back(&operand);
    });
    if (updates.empty() || !Narrower(function).run(updates))
      return;
  }
}
