//===- Branches.h - The steps of raddle-lift-branches -----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_STRUCTURIZE_BRANCHES_H
#define RADDLE_PIPELINE_STRUCTURIZE_BRANCHES_H

#include "mlir/IR/Builders.h"

#include <deque>

namespace raddle {

/// Leaves `region` with one return, alone in its last block, and without dead
/// blocks, straight lines of blocks, or arguments that always have one value.
/// A branch into ub.unreachable becomes an assertion where it can.
void tidyBranches(mlir::Region &region);

/// Returns what the terminator of a block passes along `edge`.
mlir::OperandRange getEdgeOperands(mlir::BlockOperand &edge);

/// Says where each block of a tidy region goes in the structured code.
class ScopeTree {
public:
  struct Node {
    /// Null for a loop, and for the body of one.
    mlir::Block *block = nullptr;
    /// A loop's body. The first followers of that are the loop's headers.
    Node *body = nullptr;
    /// The blocks by which control enters: this one, or a loop's headers.
    llvm::SmallVector<Node *, 1> entries;
    /// What runs after this node and its arms, and sees its values.
    llvm::SmallVector<Node *, 1> followers;
    /// True if this node is nested in the one branch that leads to it.
    bool isArm = false;
    /// A topological order, back edges aside.
    unsigned id = 0;

    Node *loop = nullptr;
    Node *parent = nullptr;
    bool isHeader = false;

    /// Returns the node that a branch from outside to this block starts.
    Node *getEntered() { return isHeader ? loop : this; }
  };

  /// Also adds block arguments, so that a value is used only below the node
  /// that defines it. Fails, with an error, if the loops nest too deeply.
  mlir::LogicalResult build(mlir::Region &region);

  Node *getNode(mlir::Block *block) const { return nodeOf.at(block); }
  Node *getRoot() const { return order.front(); }
  /// The block that returns. It is in no other node's subtree.
  Node *getExit() const { return exit; }

  /// Only one branch is under way at a time, so the arguments of all blocks
  /// share a few variables, or slots.
  unsigned getSlot(mlir::BlockArgument argument) const {
    return slots.at(argument);
  }
  /// A slot holds values of one type and, if not null, in one memory space.
  using SlotKind = std::pair<mlir::Type, mlir::Attribute>;
  SlotKind getSlotKind(unsigned slot) const { return slotKinds[slot]; }

private:
  mlir::LogicalResult findLoops(llvm::ArrayRef<Node *> members, Node *loop);
  llvm::SmallVector<Node *> getSources(Node *node) const;
  void place(const llvm::DenseSet<Node *> &hoisted);
  llvm::DenseSet<Node *> findDeepNodes() const;
  void passEscapingValues(mlir::Region &region);
  mlir::Attribute getMemorySpace(mlir::Value tensor);
  void assignSlots();

  std::deque<Node> nodes;
  llvm::SmallVector<Node *> order;
  llvm::DenseMap<mlir::Block *, Node *> nodeOf;
  Node *exit = nullptr;
  uint64_t loopsAroundBlocks = 0;
  llvm::DenseMap<mlir::Value, unsigned> slots;
  llvm::SmallVector<SlotKind> slotKinds;
  llvm::DenseMap<mlir::Value, mlir::Attribute> memorySpaces;
};

/// Rewrites `region` as one block of scf ops, as `tree` says.
void emitScopes(mlir::Region &region, const ScopeTree &tree);

/// Returns a value of `type` whose contents do not matter. Unlike poison, a
/// tensor made here can be given a buffer.
mlir::Value createUndefined(mlir::OpBuilder &builder, mlir::Location loc,
                            mlir::Type type, mlir::Attribute memorySpace = {});

mlir::Value createNot(mlir::OpBuilder &builder, mlir::Location loc,
                      mlir::Value condition);

} // namespace raddle

#endif // RADDLE_PIPELINE_STRUCTURIZE_BRANCHES_H
