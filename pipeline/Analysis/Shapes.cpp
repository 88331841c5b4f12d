//===- Shapes.cpp - The extents that an op gives its results --------------===//

#include "pipeline/Analysis/Shapes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

using Shape = SmallVector<LinearForm, 4>;

std::optional<Shape>
raddle::inferShape(OpResult tensor, ShapeLookup shapeOf,
                   function_ref<LinearForm(OpFoldResult)> read,
                   function_ref<LinearForm(ArrayRef<LinearForm>)> multiply) {
  auto readAll = [&](ArrayRef<OpFoldResult> sizes) {
    return llvm::map_to_vector<4>(sizes, read);
  };
  return TypeSwitch<Operation *, std::optional<Shape>>(tensor.getOwner())
      .Case([&](tensor::EmptyOp op) { return readAll(op.getMixedSizes()); })
      .Case([&](bufferization::AllocTensorOp op) {
        return readAll(getMixedValues(op.getType().getShape(),
                                      op.getDynamicSizes(), op.getContext()));
      })
      .Case([&](tensor::CastOp op) { return shapeOf(op.getSource()); })
      .Case([&](tensor::ExpandShapeOp op) {
        return readAll(op.getMixedOutputShape());
      })
      .Case([&](tensor::CollapseShapeOp op) {
        Shape source = shapeOf(op.getSrc()), shape;
        for (const ReassociationIndices &group : op.getReassociationIndices())
          shape.push_back(
              multiply(ArrayRef(source).slice(group[0], group.size())));
        return shape;
      })
      .Case(
          [&](tensor::ExtractSliceOp op) { return readAll(getKeptSizes(op)); })
      .Case([&](tensor::PadOp op) {
        Shape shape = shapeOf(op.getSource());
        for (auto [extent, low, high] :
             llvm::zip_equal(shape, op.getMixedLowPad(), op.getMixedHighPad()))
          extent += read(low) + read(high);
        return shape;
      })
      .Case([&](tensor::ConcatOp op) {
        Shape shape = shapeOf(op.getInputs().front());
        for (Value input : op.getInputs().drop_front())
          shape[op.getDim()] += shapeOf(input)[op.getDim()];
        return shape;
      })
      .Case([&](DestinationStyleOpInterface op) {
        return shapeOf(op.getTiedOpOperand(tensor)->get());
      })
      .Default(std::nullopt);
}

Shape raddle::inferLoopExtents(linalg::GenericOp op, ShapeLookup shapeOf) {
  SmallVector<std::optional<LinearForm>> loops(op.getNumLoops());
  for (auto [operand, map] :
       llvm::zip_equal(op->getOperands(), op.getIndexingMapsArray()))
    for (auto [expr, extent] :
         llvm::zip_equal(map.getResults(), shapeOf(operand)))
      if (auto dim = dyn_cast<AffineDimExpr>(expr))
        if (!loops[dim.getPosition()] || extent.asConstant())
          loops[dim.getPosition()] = extent;
  return llvm::map_to_vector<4>(loops, [](auto &loop) { return *loop; });
}
