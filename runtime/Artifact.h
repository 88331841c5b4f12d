//===- Artifact.h - Opening a compiled file ---------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_ARTIFACT_H
#define RADDLE_RUNTIME_ARTIFACT_H

#include "runtime/Abi.h"
#include "runtime/Error.h"

#include <optional>

namespace raddle::runtime {

/// Returns the offset of the note, which begins a segment.
std::optional<uint64_t> findNote(std::string_view file);

/// Whether `file` is a whole artifact in a known format. This is all that is
/// read before dlopen, and it takes any bytes.
Error checkNote(std::string_view file);

/// A private copy of an artifact, in an anonymous file. dlopen caches by path,
/// and the original may be replaced at any time, so only the copy is checked
/// and loaded.
class Artifact {
public:
  ~Artifact();

  Error open(std::string_view bytes);

  const char *getData(const abi::Constant &constant) const {
    return contents.end() - description->dataBytes + constant.offset;
  }

  const abi::Description *description = nullptr;
  /// The copy, mapped.
  std::string_view contents;

private:
  Error copy(std::string_view bytes);
  Error load();

  /// The copy, until it is loaded.
  int file = -1;
  void *library = nullptr;
};

/// Returns the function that artifacts import under `name`, or null.
void *findImport(std::string_view name);

} // namespace raddle::runtime

struct RaddleArtifact : std::shared_ptr<raddle::runtime::Artifact> {};

#endif // RADDLE_RUNTIME_ARTIFACT_H
