//===- Placer.h - Gives each tensor a place ---------------------*- C++ -*-===//
//
// This is register allocation for tensors. One walk in the order of the text
// gives each tensor a view of a buffer, and never takes that back:
//
//  - A fusion can write anywhere, so it takes the place that it wishes for,
//  else
//    that of an input that dies in it, else a new buffer. It never costs a
//    copy.
//  - An insertion, a forall and a loop update their operand where it is. If a
//    later read is in the way, the smaller of the two tensors is copied.
//  - Where paths join, they agree on one place if they can. On the host, whole
//    buffers can also change hands there, as when a loop swaps two of them.
//
// The walk writes its choices into the program, as destinations of fusions and
// as `bufferization.materialize_in_destination` ops. The program keeps its
// meaning, and has that same meaning if each op is then run in place.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_PLACER_H
#define RADDLE_PIPELINE_BUFFERIZE_PLACER_H

#include "dialects/Raddle.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Bufferize/CopyReason.h"
#include "pipeline/Bufferize/Occupancy.h"
#include "pipeline/Bufferize/Placement.h"
#include "pipeline/Bufferize/Wishes.h"

namespace raddle::bufferize {

class Placer : mlir::OpBuilder::Listener {
public:
  explicit Placer(mlir::func::FuncOp function);
  Placement run();

private:
  /// A tensor that has to be in `target` before the op that uses it.
  struct Move {
    mlir::OpOperand *operand;
    View *target;
    CopyReason reason;
  };

  /// A change of some windows of a tensor, by the op that uses it.
  struct Update {
    mlir::OpOperand &operand;
    /// None means any part.
    llvm::SmallVector<Window, 1> windows;
    Moment moment;
    /// The tensor whose wish says where a copy should go, if any.
    mlir::Value successor;
    /// False if nothing of the old value survives.
    bool keepsContents = true;
    /// The places that the op updates through its earlier operands.
    llvm::ArrayRef<View *> taken = {};
  };

  class Join;
  class Loop;

  // Placer.cpp
  void notifyOperationInserted(mlir::Operation *op,
                               mlir::OpBuilder::InsertPoint) override;
  mlir::OpBuilder before(mlir::Operation *op);
  bool isOnHost(mlir::Operation *op) const;
  View *getPlace(mlir::Value tensor) const {
    return occupancy.getPlace(tensor);
  }
  bool fits(mlir::Value tensor, const Shape &shape, mlir::Operation *op) const;
  bool canStandIn(View *local, mlir::Value join) const;
  View *adoptBuffer(mlir::Value tensor, Buffer::Kind kind);
  View *allocate(mlir::Value like, mlir::Operation *op,
                 mlir::Attribute memorySpace = {});
  void placeBlock(mlir::Block &block);
  void placeOp(mlir::Operation *op);
  void placeEmpty(mlir::Operation *op);
  void placeToTensor(mlir::Operation *op);
  void placeFusion(FusionOp fusion);
  void placeInsert(mlir::Operation *op);
  void placeReturn(mlir::Operation *op);
  View *getWishedPlace(mlir::Value tensor, mlir::Operation *op);
  View *prepareWindow(mlir::Operation *insert, mlir::Operation *op);
  bool placeEarly(mlir::Value tensor, mlir::Operation *op, unsigned depth);

  // PlaceCopies.cpp
  mlir::Value buildCopy(mlir::Value source, View *target, mlir::Operation *op,
                        const CopyReason &reason, bool keepsContents = true);
  void perform(const Move &move, mlir::Operation *op);
  void performTogether(llvm::SmallVector<Move> moves, mlir::Operation *op);
  llvm::SmallVector<View *> getWritten(const Update &update);
  void makeUpdatable(const Update &update, mlir::Operation *op);
  bool saveSlices(const Conflicts &conflicts, const Update &update,
                  mlir::Operation *op);
  void copyOperand(const Update &update, const Conflicts &conflicts,
                   mlir::Operation *op);

  // PlaceBranches.cpp

  void fix(mlir::Value join, View *view, mlir::Operation *op);
  void mergeInto(Buffer &local, View *outer);
  void placeBranch(mlir::Operation *op);

  // PlaceLoops.cpp
  void placeFor(mlir::scf::ForOp op);
  void placeWhile(mlir::scf::WhileOp op);

  // PlaceForalls.cpp
  void placeForall(mlir::scf::ForallOp forall);

  mlir::func::FuncOp function;
  ExtentValues extents;
  Timeline timeline;
  Wishes wishes;
  Views views;
  Occupancy occupancy;
  /// The place that each join under way would like its tensors to be in.
  llvm::DenseMap<mlir::Value, View *> targets;
  /// The insertions whose windows are being prepared.
  llvm::SmallPtrSet<mlir::Operation *, 4> preparing;
  Placement placement;
};

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_PLACER_H
