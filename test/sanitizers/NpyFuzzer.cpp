//===- NpyFuzzer.cpp - Reads any bytes as an array, and writes it back ----===//

#include "tools/raddle/Npy.h"

#include <cassert>

using namespace raddle::tool;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  auto array = llvm::expectedToOptional(
      parseNpy({reinterpret_cast<const char *>(data), size}, &context));
  if (!array)
    return 0;
  auto again = llvm::expectedToOptional(parseNpy(formatNpy(*array), &context));
  assert(again && again->getElementType() == array->getElementType());
  assert(again->getShape() == array->getShape());
  assert(again->getBytes() == array->getBytes());
  return 0;
}
