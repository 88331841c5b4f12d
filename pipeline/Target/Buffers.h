//===- Buffers.h - Memrefs as pointers and integers -------------*- C++ -*-===//
//
// Upstream lowers a memref to a struct, which every launch would pass whole and
// LLVM would have to take apart again. Here a memref is a `Buffer` at compile
// time only: views compute on its parts, and a block argument or a parameter
// becomes just the `fields` that its type does not fix.
//
//     memref<?x8xf32>                         pointer, extent 0
//     memref<4xf32, strided<[?], offset: ?>>  pointer, offset, stride 0
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_TARGET_BUFFERS_H
#define RADDLE_PIPELINE_TARGET_BUFFERS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"

namespace raddle::target {

/// Returns the LLVM type that holds `type` in memory: i8 for i1, and so on.
mlir::Type getStorageType(mlir::Type type);
int64_t getStorageBytes(mlir::Type type);

mlir::LLVM::LLVMPointerType getPointerType(mlir::MemRefType type);

/// Returns the types of the fields of a memref, or any other type as it is.
llvm::SmallVector<mlir::Type> getFieldTypes(mlir::Type type);

/// The offset and the strides count elements.
struct Buffer {
  mlir::Value base;
  mlir::OpFoldResult offset;
  llvm::SmallVector<mlir::OpFoldResult, 4> sizes, strides;
};

/// Removes the memrefs from a function of branches. It lowers views and block
/// arguments; a subclass says where buffers come from and how they are used.
class BufferLowering {
public:
  explicit BufferLowering(mlir::Region &body)
      : body(body), builder(body.getLoc(), body.getContext()) {}
  virtual ~BufferLowering() = default;

protected:
  /// Lowers the body, whose memref arguments must have been defined.
  mlir::LogicalResult lowerBody();

  /// Called for every op, in order of dominance, with the builder before it.
  virtual void prepare(mlir::Operation *op) {}

  /// Called next, unless the op is a view or a branch.
  virtual mlir::LogicalResult lower(mlir::Operation *op) = 0;

  const Buffer &get(mlir::Value memref) const { return buffers.at(memref); }
  void define(mlir::Value memref, Buffer buffer);

  /// Defines a row-major memref, given the extents that its type leaves open.
  void defineDense(mlir::Value memref, mlir::Value base,
                   mlir::ValueRange dynamicSizes);
  void defineFromFields(mlir::Value memref, mlir::ValueRange fields);

  /// Returns the fields of a memref, or any other value as it is.
  llvm::SmallVector<mlir::Value> getFields(mlir::Value value);

  /// Returns the address of an element, by default the first.
  mlir::Value getAddress(mlir::Value memref, mlir::ValueRange indices = {});

  /// Convert between a value and its storage type.
  mlir::Value toStorage(mlir::Value value);
  mlir::Value fromStorage(mlir::Value stored, mlir::Type type);

  mlir::OpFoldResult add(mlir::OpFoldResult a, mlir::OpFoldResult b);
  mlir::OpFoldResult multiply(mlir::OpFoldResult a, mlir::OpFoldResult b);
  mlir::Value materialize(mlir::OpFoldResult index);

  /// Erases `op` once the whole body is lowered.
  void eraseLater(mlir::Operation *op) { lowered.push_back(op); }

  static mlir::LogicalResult refuse(mlir::Operation *op, llvm::StringRef where);

  mlir::Region &body;
  mlir::ImplicitLocOpBuilder builder;

private:
  void expandArguments(mlir::Block &block);
  void expandOperands(mlir::BranchOpInterface branch);
  bool lowerView(mlir::Operation *op);
  mlir::OpFoldResult linearize(const Buffer &buffer,
                               llvm::ArrayRef<mlir::OpFoldResult> indices);

  llvm::DenseMap<mlir::Value, Buffer> buffers;
  llvm::SmallVector<mlir::Operation *> lowered;
};

inline bool isMemRef(mlir::Value value) {
  return llvm::isa<mlir::BaseMemRefType>(value.getType());
}

inline bool touchesMemRef(mlir::Operation *op) {
  return llvm::any_of(op->getOperands(), isMemRef) ||
         llvm::any_of(op->getResults(), isMemRef);
}

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_BUFFERS_H
