//===- Call.h - One call of an entry ----------------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_CALL_H
#define RADDLE_RUNTIME_CALL_H

#include "runtime/CallMemory.h"
#include "runtime/Program.h"

#include <span>

namespace raddle::runtime {

/// The frame that an entry's code runs in, and the services that it calls.
class Call : public abi::Frame {
public:
  Call(Program &program, size_t entry, std::span<const RaddleValue> inputs,
       std::span<RaddleValue> outputs, Stream stream,
       const RaddleAllocator *allocator);
  ~Call();

  /// Runs the entry on values that have been checked. With `isCounted`, the
  /// statistics take in what only the device knows, if the call waits for it.
  Error run(bool waitAtEnd, bool isCounted);

  /// The services of Abi.h.
  uint64_t allocate(uint64_t elementBytes, uint64_t rank,
                    const int64_t *extents, int64_t result, uint64_t site);
  uint64_t free(uint64_t address);
  uint64_t launch(uint64_t kernel, uint64_t *words);
  uint64_t copy(uint64_t to, uint64_t from, uint64_t bytes);
  uint64_t countCopy(uint64_t bytes);
  uint64_t clear(uint64_t address, uint64_t bytes);
  uint64_t open(uint64_t kind, uint64_t bodies, uint64_t selector,
                uint64_t signal);
  uint64_t endBody();
  uint64_t read(uint64_t slot, uint64_t from, uint64_t bytes);
  uint64_t wait();
  uint64_t callExternal(uint64_t index, const uint64_t *words);
  uint64_t fail(uint64_t site);

  RaddleStatistics statistics = {};

private:
  /// Keeps the first error, and returns false if there is one.
  bool record(Error newError);

  bool add(Command::Kind kind, std::span<const uint64_t> words,
           uint32_t detail = 0, uint32_t bodies = 0);
  /// Hands the batch to the driver.
  bool submit();
  void countGraph();
  Error drive(size_t index);
  Error driveConditional(size_t index);
  bool refuseCapture();
  /// Waits for what has been submitted.
  Error synchronize();

  bool openMailbox();
  bool packArguments();
  bool unpackResults();
  void publishResults();

  Program &program;
  Device &device;
  size_t entryIndex;
  const RaddleEntry &entry;
  std::span<const RaddleValue> inputs;
  std::span<RaddleValue> outputs;
  Stream stream;
  CallMemory memory;
  Batch batch;
  /// Where the device finds the mailbox's tally, or 0 if nobody will read it.
  uint64_t tallyAddress = 0;
  /// The last one is this call's; the others are from earlier calls.
  Mailboxes mailboxes;
  /// The arguments' words, then the results'.
  std::vector<uint64_t> words;
  /// Each misaligned argument's position, and its aligned copy.
  std::vector<std::pair<size_t, CUdeviceptr>> staged;
  /// The supplied results that host code has been given to write to.
  std::vector<CUdeviceptr> lent;
  /// Whether work may have been queued since the last wait.
  bool busy = true;
  Error error;
};

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_CALL_H
