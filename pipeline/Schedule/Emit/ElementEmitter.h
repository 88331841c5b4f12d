//===- ElementEmitter.h - Computes a fusion's elements ----------*- C++ -*-===//
//
// Every schedule decides which thread computes which elements, and leaves the
// computing to this class. It walks a fusion's body backwards from a tensor to
// the inputs, for a bundle of points at once and op by op, so that what the
// points share is computed once and their loads become vectors.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_EMIT_ELEMENTEMITTER_H
#define RADDLE_PIPELINE_SCHEDULE_EMIT_ELEMENTEMITTER_H

#include "dialects/Raddle.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Schedule/Emit/Buffer.h"

namespace raddle {

/// An element of a tensor, or a point of an op's loops.
struct Point {
  Indices indices;
  /// Which of the values given to `provide` its reductions have.
  unsigned row = 0;
};

/// A value for each point of a bundle.
using Lanes = llvm::SmallVector<mlir::Value, 4>;

/// How the bundles of a rehearsal touched memory.
struct Traffic {
  /// Of bundles of two: the estimated size of the inputs in which the second
  /// point's element follows the first's, and of those in which it does not.
  double adjacentBytes = 0, scatteredBytes = 0;
  /// The lanes that fill a vector of the widest adjacent elements, or 0.
  int64_t vectorWidth = 0;
  /// The bytes that were loaded and stored in vectors, and one by one; and
  /// those that were loaded. Small inputs do not count.
  int64_t vectorBytes = 0, singleBytes = 0, loadedBytes = 0;

  struct Input {
    /// How often a bundle was loaded, and the first element of the last.
    int64_t loads = 0;
    mlir::Value last;
    bool isLarge = false, isAdjacent = false, isScattered = false;
    /// Whether a load is under a branch or in a loop.
    bool isNested = false;
  };
  llvm::SmallMapVector<mlir::Value, Input, 4> inputs;
};

class ElementEmitter {
public:
  /// `buffers` describes the fusion's inputs, then its outputs.
  ElementEmitter(mlir::OpBuilder &builder, FusionOp fusion,
                 llvm::ArrayRef<Buffer> buffers, Assumptions &assumptions);

  mlir::OpBuilder &builder;
  mlir::Location loc;
  FusionOp fusion;
  IndexAlgebra index;

  const Indices &getExtents(mlir::Value tensor) const {
    return extents.at(tensor);
  }
  Indices getLoopExtents(mlir::linalg::GenericOp op) const;
  static Point applyMap(mlir::AffineMap map, const Point &point);

  /// Returns elements of a tensor in the fusion's body.
  Lanes evaluate(mlir::Value tensor, llvm::ArrayRef<Point> points);

  /// Returns an operand's elements at points of its generic's loops.
  Lanes evaluate(mlir::OpOperand &operand, llvm::ArrayRef<Point> points);

  /// Runs the payload of `op` at points of its loops, and returns each result.
  /// `known` has the values of the operands that are not to be evaluated.
  llvm::SmallVector<Lanes>
  evaluatePayload(mlir::linalg::GenericOp op, llvm::ArrayRef<Point> points,
                  const llvm::SmallDenseMap<mlir::OpOperand *, Lanes> &known);

  /// Returns a scalar that the payload of `op` has or captures, at points of
  /// its loops. Runs only the ops that it needs.
  Lanes evaluateScalar(mlir::linalg::GenericOp op, mlir::Value scalar,
                       llvm::ArrayRef<Point> points);

  /// Gives `evaluate` a tensor, such as a reduction's result: a value for each
  /// `Point::row`.
  void provide(mlir::Value result, Lanes rows) {
    provided[result] = std::move(rows);
  }

  /// Computes and stores `outputs` at the row-major positions that `points`
  /// have in `space`. Reads all that it needs before it writes.
  void store(llvm::ArrayRef<int64_t> outputs, llvm::ArrayRef<Point> points,
             llvm::ArrayRef<LinearForm> space);

  /// The same for all outputs, at points of the first.
  void storeAll(llvm::ArrayRef<Point> points);

  LinearForm getAddress(mlir::BlockArgument input, const Point &point) {
    return buffers[input.getArgNumber()].getAddress(index, point.indices);
  }

  /// Where an element is stored, or else that it is zero.
  struct Place {
    mlir::Value flat;
    LinearForm address;
    mlir::Value isStored;
  };
  /// Finds an operand's element at a point of its generic's loops, if getting
  /// it takes no arithmetic.
  std::optional<Place> locate(mlir::OpOperand &operand, const Point &point);

  /// The two halves of `store`, for one output.
  Lanes evaluateOutput(int64_t output, llvm::ArrayRef<Point> points,
                       llvm::ArrayRef<LinearForm> space);
  Place locateOutput(int64_t output, const Point &point,
                     llvm::ArrayRef<LinearForm> space);

  /// The elements that `evaluate` has computed so far.
  ScopedMemo &getElements() { return elements; }
  const Traffic &getTraffic() const { return traffic; }

  /// Runs `emit` with another emitter, and drops the ops and the assumptions.
  Traffic rehearse(llvm::function_ref<void(ElementEmitter &)> emit);

  /// For a rehearsal: an index of which nothing is known.
  LinearForm getUnknown();

  /// For a rehearsal: two points in `extents` that are neighbours along `axis`,
  /// the first of them where any vector may start.
  llvm::SmallVector<Point, 0> getNeighbours(llvm::ArrayRef<LinearForm> extents,
                                            size_t axis);

private:
  const Buffer &getOutput(int64_t output) {
    return buffers[fusion.getInputs().size() + output];
  }
  Indices inferExtents(mlir::OpResult tensor);
  Point getLoopPoint(mlir::OpResult result, const Point &point);
  Point getSourcePoint(mlir::Operation *view, const Point &point);
  mlir::Value isInsidePadding(mlir::tensor::PadOp pad, const Point &source);
  std::optional<Place> locate(mlir::Value tensor, const Point &point);
  ScopedMemo::Key getKey(mlir::Value tensor, const Point &point);

  Lanes compute(mlir::Value tensor, llvm::ArrayRef<Point> points);
  Lanes load(mlir::BlockArgument input, llvm::ArrayRef<Point> points);
  Lanes computeGeneric(mlir::OpResult result, llvm::ArrayRef<Point> points);
  Lanes computeConcat(mlir::tensor::ConcatOp concat, mlir::ValueRange pieces,
                      llvm::ArrayRef<Point> points);
  using Evaluator = llvm::function_ref<Lanes(llvm::ArrayRef<Point>)>;
  Lanes choose(mlir::Type type, llvm::ArrayRef<Point> points,
               llvm::function_ref<mlir::Value(const Point &)> getCondition,
               Evaluator whenTrue, Evaluator whenFalse);
  void cloneForLanes(mlir::Operation &op, llvm::ArrayRef<Point> points,
                     llvm::MutableArrayRef<mlir::IRMapping> lanes);

  mlir::Block *outermost;
  llvm::ArrayRef<Buffer> described;
  Assumptions &assumptions;
  llvm::SmallVector<Buffer, 0> buffers;
  llvm::DenseMap<mlir::Value, Indices> extents;
  llvm::DenseMap<mlir::Value, Lanes> provided;
  ScopedMemo elements;
  Traffic traffic;
  /// The estimated number of points that the kernel visits.
  double workCount;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_EMIT_ELEMENTEMITTER_H
