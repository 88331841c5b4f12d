//===- ElementIndices.cpp - Extents and indices in a fusion's body --------===//

#include "pipeline/Schedule/Emit/ElementEmitter.h"

#include "pipeline/Analysis/Shapes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

Indices ElementEmitter::inferExtents(OpResult tensor) {
  return *inferShape(
      tensor, [&](Value source) { return getExtents(source); },
      [&](OpFoldResult size) { return index.lift(size); },
      [&](ArrayRef<LinearForm> factors) { return index.product(factors); });
}

Indices ElementEmitter::getLoopExtents(linalg::GenericOp op) const {
  return inferLoopExtents(op, [&](Value tensor) { return getExtents(tensor); });
}

static LinearForm applyLinear(AffineExpr expr, ArrayRef<LinearForm> dims) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(expr);
  LinearForm lhs = applyLinear(binary.getLHS(), dims);
  LinearForm rhs = applyLinear(binary.getRHS(), dims);
  return expr.getKind() == AffineExprKind::Add ? lhs + rhs
                                               : lhs * rhs.getConstant();
}

Point ElementEmitter::applyMap(AffineMap map, const Point &point) {
  Point mapped{{}, point.row};
  for (AffineExpr expr : map.getResults())
    mapped.indices.push_back(applyLinear(expr, point.indices));
  return mapped;
}

/// Returns the point of a generic's loops that gives an element of `result`.
Point ElementEmitter::getLoopPoint(OpResult result, const Point &point) {
  auto op = cast<linalg::GenericOp>(result.getOwner());
  Point loops{Indices(op.getNumLoops()), point.row};
  for (auto [expr, i] : llvm::zip_equal(
           op.getIndexingMapMatchingResult(result).getResults(), point.indices))
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      loops.indices[dim.getPosition()] = i;
  return loops;
}

/// Returns where an element of a reshape, a slice or a pad is in its source.
Point ElementEmitter::getSourcePoint(Operation *view, const Point &point) {
  Point source{{}, point.row};
  ArrayRef<LinearForm> at = point.indices;
  ArrayRef<LinearForm> from = getExtents(view->getResult(0));
  ArrayRef<LinearForm> to = getExtents(view->getOperand(0));
  TypeSwitch<Operation *>(view)
      .Case([&](tensor::CastOp) { source = point; })
      .Case([&](tensor::CollapseShapeOp op) {
        for (auto [i, group] : llvm::zip(at, op.getReassociationIndices()))
          llvm::append_range(
              source.indices,
              index.delinearize(i, to.slice(group[0], group.size())));
        source.indices.resize(to.size());
      })
      .Case([&](tensor::ExpandShapeOp op) {
        for (const ReassociationIndices &group : op.getReassociationIndices())
          source.indices.push_back(
              index.linearize(at.slice(group[0], group.size()),
                              from.slice(group[0], group.size())));
      })
      .Case([&](tensor::ExtractSliceOp op) {
        llvm::SmallBitVector dropped = op.getDroppedDims();
        for (auto [axis, offset, stride] :
             llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
          LinearForm &i = source.indices.emplace_back(index.lift(offset));
          if (!dropped.test(axis))
            i += index.multiply(at.consume_front(), index.lift(stride));
        }
      })
      .Case([&](tensor::PadOp op) {
        for (auto [i, low] : llvm::zip_equal(at, op.getMixedLowPad()))
          source.indices.push_back(i - index.lift(low));
      });
  return source;
}

Value ElementEmitter::isInsidePadding(tensor::PadOp pad, const Point &source) {
  Value isInside;
  for (auto [i, extent, low, high] :
       llvm::zip_equal(source.indices, getExtents(pad.getSource()),
                       pad.getMixedLowPad(), pad.getMixedHighPad())) {
    // Side by side, the two tests of an axis become one that is unsigned.
    Value isAbove = isZeroInteger(low) ? Value() : index.lessThan(-1, i);
    Value isBelow = isZeroInteger(high) ? Value() : index.lessThan(i, extent);
    isInside = index.both(isInside, index.both(isAbove, isBelow));
  }
  return isInside;
}
