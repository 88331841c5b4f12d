//===- HostBuffers.h - Which memory a buffer of the host is -----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_HOSTBUFFERS_H
#define RADDLE_PIPELINE_MAP_HOSTBUFFERS_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "pipeline/Analysis/Foralls.h"
#include "llvm/ADT/SetVector.h"

namespace raddle::control {

using Values = llvm::SetVector<mlir::Value>;

inline bool isBuffer(mlir::Value value) {
  return llvm::isa<mlir::MemRefType>(value.getType());
}

inline bool isBranch(mlir::Operation *op) {
  return llvm::isa<mlir::scf::IfOp, mlir::scf::IndexSwitchOp>(op);
}

inline bool isLoop(mlir::Operation *op) {
  return llvm::isa<mlir::scf::ForOp, mlir::scf::WhileOp>(op);
}

/// Returns true if `value` is a result of `scope`, or is defined in it.
bool isWithin(mlir::Value value, mlir::Operation *scope);

/// Returns true if `op` could use `value`.
bool isAvailable(mlir::OpFoldResult value, mlir::Operation *op);

/// Returns the buffer that `value` is a view of, or null.
mlir::Value getViewed(mlir::Value value);

/// Returns the values that a branch, a loop or a select makes `value` from.
llvm::SmallVector<mlir::Value, 2> getSources(mlir::Value value);

/// Returns the buffers that `buffer` may be, or be a view of. The search ends
/// at allocations and arguments, and where it leaves `scope`.
Values findOrigins(mlir::Value buffer, mlir::Operation *scope = nullptr);

/// Returns true if `origin` is a constant, or an argument that is read-only.
bool isNeverWritten(mlir::Value origin);

/// Returns `buffers`, with all that may be one of them or a view of one.
Values findAliases(llvm::ArrayRef<mlir::Value> buffers);

/// Returns the origins of what `kernel`, as `launch` calls it, may write.
Values findWritten(mlir::gpu::LaunchFuncOp launch, mlir::gpu::GPUFuncOp kernel);

/// Returns the extent that `buffer` has along `axis` on every path, or null.
mlir::OpFoldResult findExtent(mlir::Value buffer, unsigned axis);

mlir::Value getAddress(IndexBuilder &builder, mlir::Value buffer);

/// Builds a row-major buffer of `type` that begins where `memory` does.
mlir::Value buildDenseView(IndexBuilder &builder, mlir::MemRefType type,
                           mlir::Value memory, mlir::ValueRange dynamicSizes);

/// A value that a branch or a loop passes on, as the scalars that are not known
/// outside that op. A buffer is one of a few from outside, told apart by its
/// address, so only a buffer with several origins needs that.
class Parcel {
public:
  Parcel(mlir::Value value, mlir::Operation *scope,
         llvm::function_ref<bool(mlir::Value)> isKnownOutside);

  /// Returns false for a buffer that may have been allocated in the scope.
  bool isComplete() const { return complete; }
  llvm::SmallVector<mlir::Type> getTypes() const;

  llvm::SmallVector<mlir::Value> pack(IndexBuilder &builder,
                                      mlir::Value value) const;
  mlir::Value unpack(IndexBuilder &builder, mlir::ValueRange scalars) const;

private:
  mlir::Type type;
  Values origins;
  /// The offset, the extents and any strides of a buffer. Null ones are packed.
  llvm::SmallVector<mlir::OpFoldResult> fields;
  bool complete = true;
};

} // namespace raddle::control

#endif // RADDLE_PIPELINE_MAP_HOSTBUFFERS_H
