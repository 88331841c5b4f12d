//===- TuningFuzzer.cpp - Reads any text as a record, and writes it back --===//

#include "pipeline/Schedule/TuningRecord.h"

#include <cassert>

using raddle::TuningRecord;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  auto record = llvm::expectedToOptional(
      TuningRecord::parse({reinterpret_cast<const char *>(data), size}));
  if (!record)
    return 0;
  std::string text = record->print();
  auto again = llvm::expectedToOptional(TuningRecord::parse(text));
  assert(again && again->print() == text);
  return 0;
}
