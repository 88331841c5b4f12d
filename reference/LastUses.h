//===- LastUses.h - When a tensor's memory can be given up ------*- C++ -*-===//
//
// A tensor is updated in place when one reference to its memory is left, which
// makes a loop of tensor.insert linear. This analysis says where to drop the
// references of values that will not be read again. A reference that is held
// too long costs a copy, never a wrong value.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_REFERENCE_LASTUSES_H
#define RADDLE_REFERENCE_LASTUSES_H

#include "mlir/IR/Operation.h"
#include "mlir/IR/Region.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"

#include <utility>

namespace raddle::reference {

class LastUses {
public:
  /// Adds the facts for the body of a function.
  void analyze(mlir::Region &body);

  /// Whether nothing reads the value after this operand does. An op reads its
  /// operands in order.
  bool isLast(mlir::OpOperand &use) const { return last.contains(&use); }

  /// The tensors and memrefs that die at each kind of program point.
  llvm::SmallVector<mlir::Value> getDeadAfter(mlir::Operation *op) const {
    return deadAfter.lookup(op);
  }
  llvm::SmallVector<mlir::Value> getDeadOnEntry(mlir::Block *block) const {
    return deadOnEntry.lookup(block);
  }
  llvm::SmallVector<mlir::Value> getDeadOnEdge(mlir::Block *from,
                                               mlir::Block *to) const {
    return deadOnEdge.lookup({from, to});
  }

private:
  using Values = llvm::SmallSetVector<mlir::Value, 4>;

  void findCaptures(mlir::Region &body);
  Values getReads(mlir::Operation &op) const;
  void analyze(mlir::Region &region, const Values &inherited);

  /// What the regions of an op read from outside it.
  llvm::DenseMap<mlir::Operation *, Values> captures;
  llvm::DenseSet<mlir::OpOperand *> last;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Value>> deadAfter;
  llvm::DenseMap<mlir::Block *, llvm::SmallVector<mlir::Value>> deadOnEntry;
  llvm::DenseMap<std::pair<mlir::Block *, mlir::Block *>,
                 llvm::SmallVector<mlir::Value>>
      deadOnEdge;
};

} // namespace raddle::reference

#endif // RADDLE_REFERENCE_LASTUSES_H
