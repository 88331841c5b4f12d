//===- Ops.h - The meaning of each family of ops ----------------*- C++ -*-===//
//
// Each decodeX returns the step of an op of its family, and null for any other.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_REFERENCE_OPS_H
#define RADDLE_REFERENCE_OPS_H

#include "reference/Decoder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/AffineExpr.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

#include <functional>

namespace raddle::reference {

Step decodeAffine(Decoder &decoder, mlir::Operation *op);
Step decodeConstant(Decoder &decoder, mlir::Operation *op);
Step decodeControl(Decoder &decoder, mlir::Operation *op);
Step decodeElementwise(Decoder &decoder, mlir::Operation *op);
Step decodeLinalg(Decoder &decoder, mlir::Operation *op);
Step decodeMemory(Decoder &decoder, mlir::Operation *op);
Step decodeTensor(Decoder &decoder, mlir::Operation *op);

/// Puts the ops of each graph region in an order that runs, and replaces TOSA.
mlir::LogicalResult prepare(mlir::func::FuncOp function);

/// Emits an error at `op`, without the note that prints the whole op.
inline mlir::InFlightDiagnostic fail(mlir::Operation *op) {
  return mlir::emitError(op->getLoc());
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

/// The slots that a scalar op computes on.
struct Wiring {
  mlir::Operation *op;
  llvm::SmallVector<Bits *, 3> in;
  llvm::SmallVector<Bits *, 2> out;
  const size_t *lanes;
};

Step decodeIntegerOp(const Wiring &wiring);
Step decodeFloatOp(const Wiring &wiring);

/// The function of two scalars that `kind` names.
std::function<Bits(Bits, Bits)> decodeCombiner(Decoder &decoder,
                                               mlir::arith::AtomicRMWKind kind,
                                               mlir::Value operand);

/// The bits of an IntegerAttr or FloatAttr.
Bits getBits(mlir::Attribute scalar);

/// The value of `expr`, given its dimensions and then its symbols. Fails if it
/// divides by a number that is not positive.
mlir::FailureOr<int64_t> evaluate(mlir::Operation *op, mlir::AffineExpr expr,
                                  llvm::ArrayRef<int64_t> operands,
                                  unsigned numDims);

/// Runs `body` at each point of a box, last axis fastest.
mlir::LogicalResult
forEachPoint(mlir::Operation *op, llvm::ArrayRef<int64_t> lower,
             llvm::ArrayRef<int64_t> upper, llvm::ArrayRef<int64_t> steps,
             llvm::ArrayRef<Slot> indices, const Step &body);

//===----------------------------------------------------------------------===//
// Arrays. Each of these reports its failure at `op`.
//===----------------------------------------------------------------------===//

mlir::FailureOr<Array> allocate(mlir::Operation *op, mlir::Type elementType,
                                llvm::ArrayRef<int64_t> shape);

/// The elements of a constant.
mlir::FailureOr<Array> decodeElements(mlir::Operation *op,
                                      mlir::ElementsAttr elements);

mlir::LogicalResult checkSameShape(mlir::Operation *op,
                                   llvm::ArrayRef<int64_t> a,
                                   llvm::ArrayRef<int64_t> b);

/// The offset of the element at `point`.
mlir::FailureOr<int64_t> locate(mlir::Operation *op, const Array &array,
                                llvm::ArrayRef<int64_t> point);

/// The step that makes the one result of `op` what `compute` returns, provided
/// that its shape fits the result's type.
Step produce(Decoder &decoder, mlir::Operation *op,
             std::function<mlir::FailureOr<Array>()> compute);

/// The step of an op that allocates its result, given the dynamic extents.
Step decodeAllocation(Decoder &decoder, mlir::Operation *op,
                      mlir::ValueRange dynamicExtents);

/// The offsets, sizes and strides of a slice op.
class Window {
public:
  Window(Decoder &decoder, mlir::OffsetSizeAndStrideOpInterface op,
         mlir::ShapedType sliceType);

  /// The view of `whole`, without the unit axes that the op drops.
  mlir::FailureOr<Array> select(const Array &whole) const;
  /// Copies `part` into that view.
  mlir::LogicalResult assign(const Array &whole, const Array &part) const;

private:
  mlir::Operation *op;
  Indices offsets;
  Indices sizes;
  Indices steps;
  llvm::SmallVector<size_t, 4> keptAxes;
};

} // namespace raddle::reference

#endif // RADDLE_REFERENCE_OPS_H
