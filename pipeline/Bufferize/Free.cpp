//===- Free.cpp - Frees each buffer after its last use --------------------===//
//
// Each buffer of the host has one owner: the block that allocates it or gets it
// from a loop or a branch. The owner frees it after the last op that uses it by
// any name, unless that op takes it over. A branch that takes it over on some
// side owns it on each side. No flag is carried; only where a writable argument
// may have changed hands is the address compared with that argument's.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Bufferize/Placement.h"
#include "pipeline/Bufferize/Timeline.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

namespace {
class Owners {
public:
  Owners(func::FuncOp function, const Placement &placement)
      : function(function), placement(placement), timeline(function) {}

  void run() {
    collect(function.front(), /*isOnHost=*/true);
    for (auto [buffer, block] : buffers)
      release(buffer, block);
    for (auto [buffer, next] : frees)
      free(buffer, next);
  }

private:
  /// The ops that use a buffer, and those that take it over, in order.
  struct History {
    SmallVector<Operation *> uses, takes;
  };

  void own(Value buffer, Block &block) {
    buffersOf[buffer] = {buffer};
    buffers.emplace_back(buffer, &block);
  }

  /// Returns the values that `operand` may hand its buffer to.
  SmallVector<Value, 2> getHeirs(OpOperand &operand) const {
    Operation *op = operand.getOwner(), *parent = op->getParentOp();
    unsigned index = operand.getOperandNumber();
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return {loop.getTiedLoopRegionIterArg(&operand),
              loop.getTiedLoopResult(&operand)};
    if (auto loop = dyn_cast<scf::WhileOp>(op))
      return {loop.getBeforeArguments()[index]};
    if (isa<scf::ConditionOp>(op))
      return {cast<scf::WhileOp>(parent).getAfterArguments()[index - 1],
              parent->getResult(index - 1)};
    if (!isa<scf::YieldOp>(op))
      return {};
    if (auto loop = dyn_cast<scf::WhileOp>(parent))
      return {loop.getBeforeArguments()[index]};
    if (placement.borrowed.contains(parent->getResult(index)))
      return {};
    return {parent->getResult(index)};
  }

  void noteUse(OpOperand &operand) {
    Operation *op = operand.getOwner();
    SmallVector<Value, 2> heirs = getHeirs(operand);
    for (Value heir : heirs)
      circles.unionSets(skipCasts(operand.get()), heir);
    for (Value buffer : buffersOf.lookup(operand.get())) {
      histories[buffer].uses.push_back(op);
      if (!heirs.empty() || isa<func::ReturnOp>(op))
        histories[buffer].takes.push_back(op);
    }
  }

  void noteResult(OpResult result, bool isOnHost) {
    Operation *op = result.getOwner();
    SetVector<Value> named;
    if (isa<tensor::CastOp, tensor::ExtractSliceOp>(op))
      named.insert_range(buffersOf.lookup(op->getOperand(0)));
    else if (placement.borrowed.contains(result))
      for (Region &region : op->getRegions())
        named.insert_range(buffersOf.lookup(
            region.front().back().getOperand(result.getResultNumber())));
    else if (isOnHost && isa<bufferization::AllocTensorOp, scf::ForOp,
                             scf::WhileOp, scf::IfOp, scf::IndexSwitchOp>(op))
      return own(result, *op->getBlock());
    buffersOf[result].assign(named.begin(), named.end());
  }

  void collect(Block &block, bool isOnHost) {
    if (isOnHost && !isa<func::FuncOp>(block.getParentOp()))
      for (Value argument : block.getArguments())
        if (isTensor(argument))
          own(argument, block);
    for (Operation &op : block) {
      for (OpOperand &operand : op.getOpOperands())
        if (isTensor(operand.get()))
          noteUse(operand);
      if (isBranch(&op) || isLoop(&op))
        for (Region &region : op.getRegions())
          for (Block &inner : region)
            collect(inner, isOnHost && !isa<scf::ForallOp>(op));
      for (OpResult result : op.getResults())
        if (isTensor(result))
          noteResult(result, isOnHost);
    }
  }

  /// Returns the op of `block` that is or holds the last of `ops` in it.
  Operation *findLast(ArrayRef<Operation *> ops, Block *block) const {
    const auto *end = llvm::partition_point(ops, [&](Operation *op) {
      return !timeline.precedes(&block->back(), op);
    });
    return end == ops.begin() ? nullptr
                              : block->findAncestorOpInBlock(*end[-1]);
  }

  void release(Value buffer, Block *block) {
    const History &history = histories[buffer];
    if (Operation *taker = findLast(history.takes, block)) {
      if (isBranch(taker))
        for (Region &region : taker->getRegions())
          release(buffer, &getOrCreateBlock(region));
      return;
    }
    Operation *last = findLast(history.uses, block);
    if (!last && buffer.getParentBlock() == block)
      last = buffer.getDefiningOp();
    frees.emplace_back(buffer, last ? last->getNextNode() : &block->front());
  }

  Block &getOrCreateBlock(Region &region) {
    if (region.empty()) {
      Operation *branch = region.getParentOp();
      OpBuilder builder(branch);
      builder.createBlock(&region);
      timeline.adopt(scf::YieldOp::create(builder, branch->getLoc()), branch);
    }
    return region.front();
  }

  void free(Value buffer, Operation *next) {
    ImplicitLocOpBuilder builder(buffer.getLoc(), next);
    auto toMemRef = [&](Value tensor) -> Value {
      return bufferization::ToBufferOp::create(
          builder,
          bufferization::getMemRefTypeWithStaticIdentityLayout(
              cast<TensorType>(tensor.getType()), getMemorySpace(tensor)),
          tensor);
    };
    auto getAddress = [&](Value tensor) -> Value {
      return memref::ExtractAlignedPointerAsIndexOp::create(builder,
                                                            toMemRef(tensor));
    };
    for (Value argument : function.getArguments()) {
      if (buffer.getDefiningOp<bufferization::AllocTensorOp>() ||
          !circles.isEquivalent(argument, buffer))
        continue;
      Value isOurs =
          arith::CmpIOp::create(builder, arith::CmpIPredicate::ne,
                                getAddress(buffer), getAddress(argument));
      builder.setInsertionPoint(
          scf::IfOp::create(builder, isOurs, /*withElseRegion=*/false)
              .thenYield());
    }
    memref::DeallocOp::create(builder, toMemRef(buffer));
  }

  static Attribute getMemorySpace(Value tensor) {
    auto alloc = tensor.getDefiningOp<bufferization::AllocTensorOp>();
    return alloc ? alloc.getMemorySpaceAttr() : Attribute();
  }

  func::FuncOp function;
  const Placement &placement;
  Timeline timeline;
  SmallVector<std::pair<Value, Block *>> buffers;
  /// The buffers that each tensor may be a part of.
  DenseMap<Value, SmallVector<Value, 1>> buffersOf;
  DenseMap<Value, History> histories;
  /// The values among which buffers change hands.
  llvm::EquivalenceClasses<Value> circles;
  SmallVector<std::pair<Value, Operation *>> frees;
};
} // namespace

/// Adds the deallocations of `memref` and its views to `frees`. Returns false
/// if some branch or loop passes it on.
static bool collectFrees(Value memref, SmallVectorImpl<Operation *> &frees) {
  return llvm::all_of(memref.getUsers(), [&](Operation *user) {
    if (isa<memref::DeallocOp>(user))
      frees.push_back(user);
    if (isa<ViewLikeOpInterface>(user))
      return collectFrees(user->getResult(0), frees);
    return !user->hasTrait<OpTrait::IsTerminator>() &&
           llvm::none_of(user->getResultTypes(), llvm::IsaPred<BaseMemRefType>);
  });
}

/// A tensor may outlive the program's own `memref.dealloc` of its memory.
static void freeMemRefsLast(func::FuncOp function, const Placement &placement) {
  SmallVector<memref::AllocOp> allocs;
  function.walk([&](memref::AllocOp alloc) { allocs.push_back(alloc); });
  for (memref::AllocOp alloc : allocs) {
    SmallVector<Operation *> frees;
    if (!collectFrees(alloc, frees))
      continue;
    for (Operation *op : frees)
      op->erase();
    OpBuilder builder(alloc->getBlock()->getTerminator());
    if (!alloc->getParentOfType<scf::ForallOp>() &&
        !placement.returnedMemRefs.contains(alloc))
      memref::DeallocOp::create(builder, alloc.getLoc(), alloc);
  }
}

void bufferize::freeBuffers(func::FuncOp function, const Placement &placement) {
  freeMemRefsLast(function, placement);
  Owners(function, placement).run();
}
