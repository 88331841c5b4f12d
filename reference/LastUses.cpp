//===- LastUses.cpp - When a tensor's memory can be given up --------------===//
//
// Backward liveness, one region at a time. A region may give up the values that
// it defines. One that runs at most once also inherits those that die with its
// op, so an update under scf.if is in place too.
//
//===----------------------------------------------------------------------===//

#include "reference/LastUses.h"

#include "dialects/Raddle.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/STLExtras.h"

using namespace mlir;

namespace raddle::reference {

static bool isArray(Value value) { return isa<ShapedType>(value.getType()); }

static bool runsOneRegionOnce(Operation &op) {
  return isa<scf::IfOp, scf::IndexSwitchOp, scf::ExecuteRegionOp,
             affine::AffineIfOp, GraphOp>(op);
}

void LastUses::findCaptures(Region &body) {
  body.walk([&](Operation *op) {
    for (Value value : llvm::make_filter_range(op->getOperands(), isArray)) {
      Operation *inner = op;
      while (inner->getParentRegion() != value.getParentRegion()) {
        inner = inner->getParentOp();
        if (!captures[inner].insert(value))
          break;
      }
    }
  });
}

LastUses::Values LastUses::getReads(Operation &op) const {
  Values reads = captures.lookup(&op);
  reads.insert_range(llvm::make_filter_range(op.getOperands(), isArray));
  return reads;
}

void LastUses::analyze(Region &body) {
  findCaptures(body);
  analyze(body, {});
}

void LastUses::analyze(Region &region, const Values &inherited) {
  auto isOwned = [&](Value value) {
    return value.getParentRegion() == &region || inherited.contains(value);
  };

  // A value is live into every block on a path from its definition to a read.
  DenseMap<Block *, Values> liveIn;
  for (Block &block : region) {
    for (Operation &op : block) {
      for (Value value : getReads(op)) {
        SmallVector<Block *> work(isOwned(value), &block);
        while (!work.empty()) {
          Block *next = work.pop_back_val();
          if (next != value.getParentBlock() && liveIn[next].insert(value))
            llvm::append_range(work, next->getPredecessors());
        }
      }
    }
  }

  for (Block &block : region) {
    Values leaving;
    for (Block *successor : block.getSuccessors())
      leaving.insert_range(liveIn[successor]);
    DenseSet<Value> live(llvm::from_range, leaving);
    leaving.insert_range(
        llvm::make_filter_range(getReads(block.back()), isOwned));
    for (Block *successor : block.getSuccessors()) {
      deadOnEdge[{&block, successor}] = llvm::filter_to_vector(
          leaving, [&](Value v) { return !liveIn[successor].contains(v); });
    }

    auto isDead = [&](Value v) { return isArray(v) && !live.contains(v); };
    for (Operation &op : llvm::reverse(block)) {
      SmallVector<Value> dead(llvm::make_filter_range(op.getResults(), isDead));
      Values dying;
      for (Value value : getReads(op)) {
        if (isOwned(value) && live.insert(value).second)
          dying.insert(value);
      }
      llvm::append_range(dead, dying);
      if (!dead.empty())
        deadAfter[&op] = std::move(dead);

      Values readLater = captures.lookup(&op);
      for (OpOperand &use : llvm::reverse(op.getOpOperands())) {
        if (dying.contains(use.get()) && readLater.insert(use.get()))
          last.insert(&use);
      }
      for (Region &nested : op.getRegions())
        analyze(nested, runsOneRegionOnce(op) ? dying : Values());
    }
    deadOnEntry[&block].assign(SmallVector<Value>(
        llvm::make_filter_range(block.getArguments(), isDead)));
  }
}

} // namespace raddle::reference
