//===- Abi.h - What an artifact and the runtime agree on --------*- C++ -*-===//
//
// The one header that the compiler and the runtime share. An artifact is a
// shared library with a `Note` and one exported symbol, a `Description`. The
// data of its constants follows the library in the same file.
//
// Released artifacts must load for ever, so nothing here changes its meaning.
// There are two ways to grow. An artifact imports functions by name, so a new
// service is a new name. Records are reached through pointers, so a field can
// be appended to any of them, together with a step of `kVersion`.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_RUNTIME_ABI_H
#define RADDLE_RUNTIME_ABI_H

#include "runtime/raddle.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace raddle::abi {

inline constexpr uint32_t kVersion = 1;
inline constexpr char kDescriptionSymbol[] = "raddle_artifact";

//===----------------------------------------------------------------------===//
// The note, which is read before the library is loaded
//===----------------------------------------------------------------------===//

/// An ELF note with its header. Every version begins like this.
struct Note {
  uint32_t ownerBytes = 7;
  uint32_t payloadBytes = 20;
  uint32_t type = 1;
  char owner[8] = "Raddle";
  uint32_t version = kVersion;
  uint64_t fileBytes = 0;
  uint64_t checksum = 0;
};

/// The bytes that identify the note.
inline constexpr size_t kNoteHeaderBytes = offsetof(Note, version);

/// Hashes all of a file but the checksum of the note at `noteOffset`. Each step
/// is a bijection, so damage within one word always shows.
inline uint64_t computeChecksum(std::string_view file, size_t noteOffset) {
  size_t hole = noteOffset + offsetof(Note, checksum);
  uint64_t hash = 0;
  auto mix = [&](const char *bytes, size_t count) {
    uint64_t word = 0;
    std::memcpy(&word, bytes, count);
    hash = std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 29);
  };
  for (std::string_view part : {file.substr(0, hole), file.substr(hole + 8)}) {
    for (; part.size() >= 8; part.remove_prefix(8))
      mix(part.data(), 8);
    if (!part.empty())
      mix(part.data(), part.size());
  }
  return hash;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// What an entry's code is given. Values travel as 64-bit words: a scalar in
/// the first bytes of one, a tensor as its address and then all its extents.
struct Frame {
  const uint64_t *arguments;
  uint64_t *results;
  /// The device address of each constant.
  const uint64_t *constants;
  /// The device address of a 32-bit word that is 0, or 1 + a failed site.
  uint64_t status;
  /// Where `read` leaves its values: `kReadSlots` words.
  const uint64_t *slots;
  uint64_t multiprocessors;
  /// The device address of a word that kernels add their `copyBytes` to, or 0.
  uint64_t copyCounter;
};

using EntryCode = void (*)(Frame *);

/// Every buffer that host code is given, or allocates, is aligned to this.
inline constexpr uint64_t kAlignment = 16;

/// No extent is larger, not even in an empty tensor. The compiler counts on it.
inline constexpr int64_t kMaxExtent = int64_t(1) << 48;

inline constexpr uint64_t kReadSlots = 256;

/// The words of a launch are the grid, the block, the dynamic shared bytes, the
/// number of tensor maps and the flags; then one for each other parameter; and
/// then the tensor maps, which are the kernel's last parameters.
inline constexpr uint64_t kLaunchMapsWord = 7, kLaunchFlagsWord = 8,
                          kLaunchHeaderWords = 9;

/// The kernel's blocks wait for each other. It gets no more than can be
/// resident, and must do its work with any number.
inline constexpr uint64_t kCooperative = 1;
/// The kernel begins with `griddepcontrol.wait`, so it may be launched early.
inline constexpr uint64_t kOverlapping = 2;

/// The kinds of `raddle.conditional`.
enum Conditional : uint8_t { kWhile, kIf, kSwitch };

/// A `raddle.tensor_map`, which the runtime encodes. Sizes count elements.
struct TensorMap {
  uint64_t address, elementBytes;
  uint64_t lines, length, stride;
  uint64_t boxLines, boxLength;
};

/// What host code imports besides libm. Each takes the frame, then 64-bit
/// arguments, and returns a word. Where that is 0 the call has failed, and the
/// entry must return; the runtime frees what it held.
namespace service {
/// (elementBytes, rank, extents *, result or -1, site of a bad shape) ->
/// address
inline constexpr char kAllocate[] = "raddle_allocate";
/// (address)
inline constexpr char kFree[] = "raddle_free";
/// (kernel, words *)
inline constexpr char kLaunch[] = "raddle_launch";
/// (to, from, bytes)
inline constexpr char kCopy[] = "raddle_copy";
/// (bytes): the next launch does nothing but copy.
inline constexpr char kCountCopy[] = "raddle_count_copy";
/// (address, bytes): sets them to 0.
inline constexpr char kClear[] = "raddle_clear";
/// (Conditional, bodies, selector, signal): the launches and copies that follow
/// are its bodies, each up to a `kEndBody`. No other service may come between.
inline constexpr char kOpen[] = "raddle_open";
/// ()
inline constexpr char kEndBody[] = "raddle_end_body";
/// (slot, from, bytes): the slot is filled by the time of the next wait.
inline constexpr char kRead[] = "raddle_read";
/// ()
inline constexpr char kWait[] = "raddle_wait";
/// (external, words *): its arguments and then its results, as in a frame.
inline constexpr char kExternal[] = "raddle_external";
/// (site) -> 0
inline constexpr char kFail[] = "raddle_fail";
} // namespace service

//===----------------------------------------------------------------------===//
// The description
//===----------------------------------------------------------------------===//

template <typename T>
struct List {
  uint64_t size;
  T *const *items;

  T &operator[](uint64_t index) const { return *items[index]; }
  std::span<T *const> all() const { return {items, size}; }
};

struct Bytes {
  uint64_t size;
  const char *data;
};

/// Kernels that were assembled together.
struct Module {
  Bytes cubin;
  /// Ends in a null byte.
  const char *ptx;
};

struct Kernel {
  const char *name;
  uint64_t module;
  uint64_t numParameters;
  /// Nonzero if it may write the status word.
  uint64_t hasChecks;
};

/// Bytes to upload. Variants that have the same constant share its data.
struct Constant {
  uint64_t size;
  /// From the start of the file's data.
  uint64_t offset;
};

/// The program as compiled for one architecture.
struct Variant {
  /// A compute capability, such as 80.
  uint64_t arch;
  /// Nonzero if later GPUs cannot run it, as with sm_90a.
  uint64_t archSpecific;
  List<const Module> modules;
  List<const Kernel> kernels;
  /// The message of each check.
  List<const char> sites;
  /// The code of each entry.
  const EntryCode *code;
  List<const Constant> constants;
  /// The functions that the caller must have registered.
  List<const RaddleEntry> externals;
};

/// The runtime fills in `address` before any of the artifact's code runs.
struct Import {
  const char *name;
  void *address;
};

struct Description {
  List<Import> imports;
  List<const RaddleEntry> entries;
  List<const Variant> variants;
  /// So many bytes at the end of the file are the constants' data.
  uint64_t dataBytes;
};

} // namespace raddle::abi

#endif // RADDLE_RUNTIME_ABI_H
