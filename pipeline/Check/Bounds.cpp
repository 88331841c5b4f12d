//===- Bounds.cpp - Constant indices out of bounds ------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/LinearForm.h"
#include "pipeline/Check/Rules.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;
using llvm::formatv;

/// Returns the value of an index made of constants and static extents. The
/// program may not have been folded yet.
static std::optional<int64_t> evaluate(OpFoldResult index) {
  auto resolve = [](Value atom) -> LinearForm {
    if (std::optional<int64_t> constant = getConstantIntValue(atom))
      return *constant;
    if (auto dim = atom.getDefiningOp<ShapedDimOpInterface>()) {
      auto type = cast<ShapedType>(dim.getShapedValue().getType());
      std::optional<int64_t> axis = getConstantIntValue(dim.getDimension());
      if (type.hasRank() && axis && *axis >= 0 && *axis < type.getRank() &&
          !type.isDynamicDim(*axis))
        return type.getDimSize(*axis);
    }
    return LinearForm::atom(atom);
  };
  return LinearForm::of(index).substitute(resolve).asConstant();
}

static void checkIndex(Operation *op, ShapedType type, unsigned axis,
                       int64_t index, Report &report) {
  if (index >= 0 && (type.isDynamicDim(axis) || index < type.getDimSize(axis)))
    return;
  report.add(op->getLoc(),
             formatv("index {0} is out of bounds for axis {1} of {2}", index,
                     axis, type),
             "indices start at 0 and stay below the extent of their axis");
}

static void checkElement(Operation *op, ShapedType type, ValueRange indices,
                         Report &report) {
  for (auto [axis, index] : llvm::enumerate(indices))
    if (std::optional<int64_t> known = evaluate(index))
      checkIndex(op, type, axis, *known, report);
}

static void checkExtents(Operation *op, ArrayRef<OpFoldResult> extents,
                         Report &report) {
  for (OpFoldResult extent : extents)
    if (std::optional<int64_t> known = evaluate(extent); known && *known < 0)
      report.add(op->getLoc(), formatv("extent {0} is negative", *known),
                 "an axis has 0 or more elements");
}

static void checkWindow(OffsetSizeAndStrideOpInterface op, ShapedType type,
                        Report &report) {
  checkExtents(op, op.getMixedSizes(), report);
  for (auto [axis, offset, size, stride] : llvm::enumerate(
           op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
    std::optional<int64_t> first = evaluate(offset), count = evaluate(size),
                           step = evaluate(stride);
    if (!first || count.value_or(0) <= 0)
      continue;
    checkIndex(op, type, axis, *first, report);
    int64_t last;
    if (step && !llvm::MulOverflow(*count - 1, *step, last) &&
        !llvm::AddOverflow(*first, last, last))
      checkIndex(op, type, axis, last, report);
  }
}

static void checkAxis(ShapedDimOpInterface op, Report &report) {
  auto type = cast<ShapedType>(op.getShapedValue().getType());
  std::optional<int64_t> axis = evaluate(op.getDimension());
  if (axis && type.hasRank() && (*axis < 0 || *axis >= type.getRank()))
    report.add(op.getLoc(),
               formatv("axis {0} is out of bounds for {1}", *axis, type),
               "axes start at 0 and stay below the rank");
}

void raddle::checkBounds(ModuleOp module, Report &report) {
  module.walk([&](Operation *any) {
    TypeSwitch<Operation *>(any)
        .Case([&](tensor::ExtractOp op) {
          checkElement(op, op.getTensor().getType(), op.getIndices(), report);
        })
        .Case([&](tensor::InsertOp op) {
          checkElement(op, op.getType(), op.getIndices(), report);
        })
        .Case<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp>(
            [&](auto op) {
              checkElement(op, op.getMemRefType(), op.getIndices(), report);
            })
        .Case<tensor::ExtractSliceOp, memref::SubViewOp>(
            [&](auto op) { checkWindow(op, op.getSourceType(), report); })
        .Case<tensor::InsertSliceOp, tensor::ParallelInsertSliceOp>(
            [&](auto op) { checkWindow(op, op.getDestType(), report); })
        .Case<tensor::EmptyOp, bufferization::AllocTensorOp, memref::AllocOp,
              memref::AllocaOp>([&](auto op) {
          checkExtents(op, getAsOpFoldResult(op.getDynamicSizes()), report);
        })
        .Case([&](ShapedDimOpInterface op) { checkAxis(op, report); });
  });
}
