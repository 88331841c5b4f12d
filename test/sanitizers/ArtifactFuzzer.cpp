//===- ArtifactFuzzer.cpp - Checks any bytes as an artifact ---------------===//
//
// Nothing is loaded: past this check, an artifact is trusted as native code.
//
//===----------------------------------------------------------------------===//

#include "runtime/Artifact.h"

#include <cassert>
#include <vector>

using namespace raddle;
using namespace raddle::runtime;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::vector<char> bytes(data, data + size);
  std::string_view file(bytes.data(), size);
  Error asGiven = checkNote(file);
  std::optional<uint64_t> offset = findNote(file);
  if (!offset) {
    assert(asGiven);
    return 0;
  }

  // No mutation keeps the length and the checksum right, so they are set here.
  auto set = [&](size_t field, auto value) {
    std::memcpy(&bytes[*offset + field], &value, sizeof(value));
  };
  set(offsetof(abi::Note, version), abi::kVersion);
  set(offsetof(abi::Note, fileBytes), uint64_t{size});
  uint64_t checksum = abi::computeChecksum(file, *offset);
  set(offsetof(abi::Note, checksum), checksum);
  // The note may overlap the headers that lead to it.
  if (findNote(file) != offset)
    return 0;
  assert(!checkNote(file));
  bytes[checksum % size] ^= 1;
  assert(checkNote(file));
  return 0;
}
