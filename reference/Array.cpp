//===- Array.cpp - A strided view of shared host memory -------------------===//

#include "reference/Array.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

using namespace mlir;

namespace raddle::reference {

std::string formatExtents(ArrayRef<int64_t> extents) {
  return llvm::formatv("[{0:$[, ]}]", llvm::iterator_range(extents));
}

bool advance(MutableArrayRef<int64_t> point, ArrayRef<int64_t> shape) {
  for (size_t axis = point.size(); axis-- > 0;) {
    if (++point[axis] < shape[axis])
      return true;
    point[axis] = 0;
  }
  return false;
}

unsigned getElementBytes(Type elementType) {
  return std::bit_ceil((getWidth(elementType) + 7) / 8);
}

/// Multiplies modulo 2^64: the other extents of an empty array may be huge.
static int64_t multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<Bits>(a) * static_cast<Bits>(b));
}

static Extents getDenseStrides(ArrayRef<int64_t> shape) {
  Extents strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = multiply(strides[axis], shape[axis]);
  return strides;
}

static int64_t getOffset(ArrayRef<int64_t> point, ArrayRef<int64_t> strides) {
  int64_t offset = 0;
  for (auto [index, stride] : llvm::zip(point, strides))
    offset += multiply(index, stride);
  return offset;
}

/// Calls `action` with a value of the unsigned type that has `bytes` bytes.
template <typename Action>
static void withUnsignedType(unsigned bytes, Action action) {
  switch (bytes) {
  case 1:
    return action(uint8_t{});
  case 2:
    return action(uint16_t{});
  case 4:
    return action(uint32_t{});
  default:
    return action(uint64_t{});
  }
}

llvm::Expected<Array> Array::allocate(Type elementType,
                                      ArrayRef<int64_t> shape) {
  Array array;
  array.elementType = elementType;
  array.elementBytes = getElementBytes(elementType);
  uint64_t bytes = array.elementBytes;
  for (int64_t extent : shape) {
    if (extent < 0)
      return llvm::createStringError("the shape " + formatExtents(shape) +
                                     " has a negative extent");
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, extent);
  }
  array.origin = static_cast<char *>(std::malloc(std::max<size_t>(bytes, 1)));
  if (!array.origin)
    return llvm::createStringError("out of memory for an array of shape " +
                                   formatExtents(shape));
  array.memory.reset(array.origin, std::free);
  array.shape.assign(shape);
  array.strides = getDenseStrides(shape);
  if (getWidth(elementType) == 8 * array.elementBytes)
    std::memset(array.origin, 0xff, bytes);
  else
    array.fill(IntFormat(elementType).wrap(-1));
  return array;
}

int64_t Array::getNumElements() const {
  int64_t count = 1;
  for (int64_t extent : shape)
    count = multiply(count, extent);
  return count;
}

MutableArrayRef<char> Array::getBytes() const {
  return {origin, static_cast<size_t>(getNumElements()) * elementBytes};
}

void Array::load(int64_t offset, int64_t stride, size_t count,
                 Bits *values) const {
  withUnsignedType(elementBytes, [&]<typename Element>(Element) {
    const auto *element = reinterpret_cast<const Element *>(origin) + offset;
    for (size_t i = 0; i < count; ++i, element += stride)
      values[i] = *element;
  });
}

void Array::store(int64_t offset, int64_t stride, size_t count,
                  const Bits *values) const {
  withUnsignedType(elementBytes, [&]<typename Element>(Element) {
    auto *element = reinterpret_cast<Element *>(origin) + offset;
    for (size_t i = 0; i < count; ++i, element += stride)
      *element = static_cast<Element>(values[i]);
  });
}

Bits Array::load(int64_t offset) const {
  Bits value = 0;
  load(offset, 0, 1, &value);
  return value;
}

void Array::store(int64_t offset, Bits value) const {
  store(offset, 0, 1, &value);
}

Array Array::view(int64_t offset, ArrayRef<int64_t> newShape,
                  ArrayRef<int64_t> newStrides) const {
  Array result = *this;
  result.origin += multiply(offset, elementBytes);
  result.shape.assign(newShape);
  result.strides.assign(newStrides);
  return result;
}

Array Array::slice(ArrayRef<int64_t> offsets, ArrayRef<int64_t> sizes,
                   ArrayRef<int64_t> steps) const {
  Array result = view(getOffset(offsets, strides), sizes, strides);
  for (auto [stride, step] : llvm::zip(result.strides, steps))
    stride = multiply(stride, step);
  return result;
}

Array Array::reshape(ArrayRef<int64_t> newShape) const {
  return view(0, newShape, getDenseStrides(newShape));
}

Array Array::bitcast(Type newElementType) const {
  Array result = *this;
  result.elementType = newElementType;
  return result;
}

void Array::fill(Bits value) const {
  Array source = *this;
  withUnsignedType(elementBytes, [&]<typename Element>(Element element) {
    element = static_cast<Element>(value);
    source.origin = reinterpret_cast<char *>(&element);
    llvm::fill(source.strides, 0);
    copyFrom(source);
  });
}

void Array::copyFrom(const Array &source) const {
  if (llvm::is_contained(shape, 0))
    return;
  if (shape.empty())
    return store(0, source.load(0));
  Extents row(shape.size() - 1, 0);
  int64_t length = shape.back();
  int64_t toStride = strides.back();
  int64_t fromStride = source.strides.back();
  withUnsignedType(elementBytes, [&]<typename Element>(Element) {
    do {
      auto *to = reinterpret_cast<Element *>(origin) + getOffset(row, strides);
      const auto *from = reinterpret_cast<const Element *>(source.origin) +
                         getOffset(row, source.strides);
      for (int64_t i = 0; i < length; ++i)
        to[i * toStride] = from[i * fromStride];
    } while (advance(row, shape));
  });
}

Array Array::clone() const {
  llvm::Expected<Array> copy = allocate(elementType, shape);
  if (!copy)
    llvm::reportFatalUsageError(copy.takeError());
  copy->copyFrom(*this);
  return *copy;
}

} // namespace raddle::reference
