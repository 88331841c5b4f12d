//===- Batch.h - Work that a call has yet to queue --------------*- C++ -*-===//
//
// A call first writes down its launches and copies, and hands them to the
// driver when it must: before it frees, reads or returns. Seen together, they
// can be replayed as a graph, and can hold loops and branches.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_RUNTIME_BATCH_H
#define RADDLE_RUNTIME_BATCH_H

#include "runtime/Abi.h"

#include <cstdint>
#include <span>
#include <vector>

namespace raddle::runtime {

struct Command {
  enum class Kind : uint8_t {
    /// `detail` is the kernel, and the words are as abi::service::kLaunch's.
    Launch,
    /// to, from, bytes
    Copy,
    /// address, bytes
    Clear,
    /// bytes
    CountCopy,
    /// `detail` is an abi::Conditional, and the words are the addresses of its
    /// selector and of the signal. Its `bodies` follow, each up to an `End`.
    Open,
    /// The address of the Tally that the body is to be counted in, if any.
    End
  };

  Kind kind;
  uint32_t detail, bodies;
  uint32_t firstWord, numWords;

  bool operator==(const Command &) const = default;
};

/// What only the device can count: the work in conditional bodies and in
/// persistent kernels.
struct Tally {
  uint64_t launches, copyBytes;
};

struct Batch {
  void add(Command::Kind kind, std::span<const uint64_t> newWords,
           uint32_t detail = 0, uint32_t bodies = 0) {
    commands.push_back({kind, detail, bodies, uint32_t(words.size()),
                        uint32_t(newWords.size())});
    words.insert(words.end(), newWords.begin(), newWords.end());
    hasConditionals |= kind == Command::Kind::Open;
    openBodies += bodies - (kind == Command::Kind::End);
  }

  void clear() {
    commands.clear();
    words.clear();
    hasConditionals = false;
    openBodies = 0;
  }

  std::span<const uint64_t> getWords(size_t index) const {
    return {words.data() + commands[index].firstWord, commands[index].numWords};
  }

  /// Returns the position after the body that begins at `index`.
  size_t skipBody(size_t index) const {
    for (uint32_t open = 1; open; ++index)
      open +=
          commands[index].bodies - (commands[index].kind == Command::Kind::End);
    return index;
  }

  std::vector<Command> commands;
  std::vector<uint64_t> words;
  bool hasConditionals = false;
  /// How many bodies have yet to end.
  uint32_t openBodies = 0;
};

/// Returns true if the launch at `index` may begin before the one before it has
/// ended.
inline bool mayOverlap(const Batch &batch, size_t index) {
  return index > 0 && batch.commands[index - 1].kind == Command::Kind::Launch &&
         !(batch.getWords(index - 1)[abi::kLaunchFlagsWord] &
           abi::kCooperative) &&
         batch.getWords(index)[abi::kLaunchFlagsWord] & abi::kOverlapping;
}

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_BATCH_H
