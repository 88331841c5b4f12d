//===- Array.h - A strided view of shared host memory -----------*- C++ -*-===//
//
// Tensors, memrefs, and the arguments and results of a call are all Arrays.
// Copying an Array shares its memory. The Array of a tensor is dense and row
// major, and is written only while nothing else shares it.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_REFERENCE_ARRAY_H
#define RADDLE_REFERENCE_ARRAY_H

#include "reference/Numbers.h"

#include "mlir/IR/Types.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace raddle::reference {

/// A shape, its strides or a point in it.
using Extents = llvm::SmallVector<int64_t, 4>;

/// Spells a shape or a point as "[2, 3]".
std::string formatExtents(llvm::ArrayRef<int64_t> extents);

/// Steps `point` through `shape`, last axis fastest. Returns false, and leaves
/// the point at the origin, once it has been everywhere.
bool advance(llvm::MutableArrayRef<int64_t> point,
             llvm::ArrayRef<int64_t> shape);

/// The bytes that one element takes in memory: 1, 2, 4 or 8.
unsigned getElementBytes(mlir::Type elementType);

class Array {
public:
  Array() = default;

  /// A dense array with every bit of every element set (NaN, or -1), so that a
  /// read before the first write shows. Fails on a shape that is negative or
  /// does not fit in memory.
  static llvm::Expected<Array> allocate(mlir::Type elementType,
                                        llvm::ArrayRef<int64_t> shape);

  mlir::Type getElementType() const { return elementType; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  /// Strides and offsets count elements.
  llvm::ArrayRef<int64_t> getStrides() const { return strides; }
  size_t getRank() const { return shape.size(); }
  int64_t getNumElements() const;
  bool isShared() const { return memory.use_count() > 1; }

  /// The memory of a dense array.
  llvm::MutableArrayRef<char> getBytes() const;

  /// Reads or writes `count` elements that lie `stride` apart.
  void load(int64_t offset, int64_t stride, size_t count, Bits *values) const;
  void store(int64_t offset, int64_t stride, size_t count,
             const Bits *values) const;
  Bits load(int64_t offset) const;
  void store(int64_t offset, Bits value) const;

  // Views. They check nothing: the caller knows that they are in range.
  Array view(int64_t offset, llvm::ArrayRef<int64_t> newShape,
             llvm::ArrayRef<int64_t> newStrides) const;
  /// An empty `steps` means 1 along every axis.
  Array slice(llvm::ArrayRef<int64_t> offsets, llvm::ArrayRef<int64_t> sizes,
              llvm::ArrayRef<int64_t> steps = {}) const;
  /// The same elements of a dense array, in another shape.
  Array reshape(llvm::ArrayRef<int64_t> newShape) const;
  /// The same bits, as another type of their width.
  Array bitcast(mlir::Type newElementType) const;

  void fill(Bits value) const;
  /// `source` has this shape, and does not overlap this view.
  void copyFrom(const Array &source) const;
  /// A dense copy in memory of its own.
  Array clone() const;

private:
  std::shared_ptr<char> memory;
  char *origin = nullptr;
  mlir::Type elementType;
  unsigned elementBytes = 0;
  Extents shape;
  Extents strides;
};

} // namespace raddle::reference

#endif // RADDLE_REFERENCE_ARRAY_H
