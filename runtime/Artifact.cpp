//===- Artifact.cpp - Opening a compiled file -----------------------------===//

#include "runtime/Artifact.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>
#include <utility>

using namespace raddle;
using namespace raddle::runtime;

template <typename... Parts>
static Error badArtifact(const Parts &...parts) {
  return makeError(RADDLE_ERROR_BAD_ARTIFACT, parts...);
}

static Error systemError(const char *step) {
  return badArtifact("cannot ", step, ": ",
                     std::generic_category().message(errno));
}

template <typename T>
static std::optional<T> readAt(std::string_view file, uint64_t offset) {
  if (offset > file.size() || sizeof(T) > file.size() - offset)
    return std::nullopt;
  T value;
  std::memcpy(&value, file.data() + offset, sizeof(T));
  return value;
}

std::optional<uint64_t> runtime::findNote(std::string_view file) {
  auto header = readAt<Elf64_Ehdr>(file, 0);
  if (!header || !file.starts_with(ELFMAG))
    return std::nullopt;
  const abi::Note wanted;
  for (uint64_t index = 0; index < header->e_phnum; ++index) {
    auto segment =
        readAt<Elf64_Phdr>(file, header->e_phoff + index * sizeof(Elf64_Phdr));
    if (!segment || segment->p_type != PT_NOTE)
      continue;
    auto note = readAt<abi::Note>(file, segment->p_offset);
    if (note && !std::memcmp(&*note, &wanted, abi::kNoteHeaderBytes))
      return segment->p_offset;
  }
  return std::nullopt;
}

Error runtime::checkNote(std::string_view file) {
  std::optional<uint64_t> offset = findNote(file);
  if (!offset)
    return badArtifact("not a Raddle artifact");
  abi::Note note = *readAt<abi::Note>(file, *offset);
  if (note.version > abi::kVersion)
    return badArtifact("the artifact has format ", note.version,
                       ", but this runtime reads up to ", abi::kVersion,
                       "; use a later Raddle");
  if (note.fileBytes != file.size())
    return badArtifact("the artifact was cut short or altered: it has ",
                       file.size(), " bytes, and was written with ",
                       note.fileBytes);
  if (note.checksum != abi::computeChecksum(file, *offset))
    return badArtifact("the artifact is damaged: its checksum is wrong");
  return {};
}

/// Runs `body` on the contents of an open file.
template <typename Body>
static Error withContents(int file, Body body) {
  struct stat status;
  if (fstat(file, &status))
    return systemError("read the artifact");
  if (!S_ISREG(status.st_mode))
    return badArtifact("not a regular file");
  size_t size = status.st_size;
  if (!size)
    return body(std::string_view());
  void *data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED)
    return systemError("read the artifact");
  Error error = body(std::string_view(static_cast<char *>(data), size));
  munmap(data, size);
  return error;
}

Error Artifact::open(std::string_view bytes) {
  // A foreign file may be huge, so it is turned away before it is copied.
  if (!findNote(bytes))
    return checkNote(bytes);
  if (Error error = copy(bytes))
    return error;
  if (Error error = checkNote(contents))
    return error;
  return load();
}

Error Artifact::copy(std::string_view bytes) {
  file = memfd_create("raddle-artifact", MFD_CLOEXEC);
  if (file < 0)
    return systemError("copy the artifact");
  for (std::string_view rest = bytes; !rest.empty();) {
    ssize_t written = write(file, rest.data(), rest.size());
    if (written < 0)
      return systemError("copy the artifact");
    rest.remove_prefix(written);
  }
  void *data = mmap(nullptr, bytes.size(), PROT_READ, MAP_SHARED, file, 0);
  if (data == MAP_FAILED)
    return systemError("copy the artifact");
  contents = {static_cast<char *>(data), bytes.size()};
  return {};
}

/// dlopen takes equal paths for the same library, and a descriptor's number is
/// soon reused. So each path spells a serial number, in parts with no meaning.
static std::string makeUniquePath(int file) {
  static std::atomic<uint64_t> count;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = ++count; bits; bits >>= 1)
    path += bits & 1 ? "./" : "/";
  return concat(path, file);
}

Error Artifact::load() {
  std::string path = makeUniquePath(file);
  // Other code may have loaded a library by this path, and closed its file.
  while (void *stale = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(stale);
    path.insert(0, "/.");
  }
  library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  // A process may hold more artifacts than it may hold open files.
  close(std::exchange(file, -1));
  void *symbol = library ? dlsym(library, abi::kDescriptionSymbol) : nullptr;
  if (!symbol)
    return badArtifact("cannot load the artifact: ", dlerror());
  description = static_cast<const abi::Description *>(symbol);

  for (abi::Import *import : description->imports.all()) {
    import->address = findImport(import->name);
    if (!import->address)
      return badArtifact("the artifact needs ", import->name,
                         ", which this runtime lacks; use a later Raddle");
  }
  return {};
}

Artifact::~Artifact() {
  if (library)
    dlclose(library);
  if (!contents.empty())
    munmap(const_cast<char *>(contents.data()), contents.size());
  if (file >= 0)
    close(file);
}

//===----------------------------------------------------------------------===//
// C API
//===----------------------------------------------------------------------===//

RaddleError *raddleArtifactOpenBytes(const void *bytes, size_t size,
                                     RaddleArtifact **artifact) {
  *artifact = nullptr;
  auto opened = std::make_shared<Artifact>();
  if (Error error = opened->open({static_cast<const char *>(bytes), size}))
    return error.release();
  *artifact = new RaddleArtifact{opened};
  return nullptr;
}

RaddleError *raddleArtifactOpen(const char *path, RaddleArtifact **artifact) {
  *artifact = nullptr;
  Error error;
  // Without O_NONBLOCK, opening a pipe by mistake would hang.
  if (int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); file >= 0) {
    error = withContents(file, [&](std::string_view bytes) {
      return Error(
          raddleArtifactOpenBytes(bytes.data(), bytes.size(), artifact));
    });
    close(file);
  } else {
    error = systemError("open the artifact");
  }
  if (error)
    error->message = concat(path, ": ", error->message);
  return error.release();
}

void raddleArtifactRelease(RaddleArtifact *artifact) { delete artifact; }

int raddleArtifactArch(const RaddleArtifact *artifact) {
  const auto &variants = (*artifact)->description->variants;
  return std::ranges::min(variants.all(), {}, &abi::Variant::arch)->arch;
}

int raddleArtifactArchAt(const RaddleArtifact *artifact, size_t index) {
  const auto &variants = (*artifact)->description->variants;
  return index < variants.size ? variants[index].arch : 0;
}

const void *raddleArtifactBytes(const RaddleArtifact *artifact, size_t *size) {
  *size = (*artifact)->contents.size();
  return (*artifact)->contents.data();
}

size_t raddleArtifactNumEntries(const RaddleArtifact *artifact) {
  return (*artifact)->description->entries.size;
}

const RaddleEntry *raddleArtifactEntry(const RaddleArtifact *artifact,
                                       size_t index) {
  const auto &entries = (*artifact)->description->entries;
  return index < entries.size ? &entries[index] : nullptr;
}
