//===- Call.cpp - One call of an entry ------------------------------------===//

#include "runtime/Call.h"

#include "runtime/Values.h"

#include <algorithm>
#include <cstring>

using namespace raddle;
using namespace raddle::runtime;

static size_t countWords(const RaddleType &type) {
  return 1 + std::max(type.rank, 0);
}

static size_t countWords(const RaddleType *const *types, size_t count) {
  size_t words = 0;
  for (const RaddleType *type : std::span(types, count))
    words += countWords(*type);
  return words;
}

/// Reads the value that begins at `words`.
static RaddleValue unpack(const RaddleType &type, const uint64_t *words) {
  RaddleValue value = {};
  value.element = type.element;
  value.rank = type.rank;
  std::memcpy(&value.i64, words,
              type.rank == RADDLE_SCALAR ? raddleElementBytes(type.element)
                                         : sizeof(*words));
  std::copy_n(words + 1, countWords(type) - 1, value.shape);
  return value;
}

/// Lends its room to the thread's next call.
static thread_local Batch spareBatch;

Call::Call(Program &program, size_t entry, std::span<const RaddleValue> inputs,
           std::span<RaddleValue> outputs, Stream stream,
           const RaddleAllocator *allocator)
    : Frame(), program(program), device(*program.device), entryIndex(entry),
      entry(program.artifact->description->entries[entry]), inputs(inputs),
      outputs(outputs), stream(stream), memory(device.pool, allocator, stream),
      batch(std::move(spareBatch)) {
  constants = program.constants.data();
  multiprocessors = device.multiprocessors;
}

Call::~Call() {
  if (busy && !program.mayBeRunning)
    program.mayBeRunning = true;
  program.keep(memory.finish());
  device.postOffice.putBack(mailboxes);
  batch.clear();
  spareBatch = std::move(batch);
}

bool Call::record(Error newError) {
  if (!error)
    error = std::move(newError);
  return !error;
}

Error Call::run(bool waitAtEnd, bool isCounted) {
  if ((!waitAtEnd || !refuseCapture()) && openMailbox() && packArguments()) {
    Tally &tally = mailboxes.back().page->tally = {};
    if (waitAtEnd && isCounted) {
      tallyAddress = status + offsetof(Mailbox::Page, tally);
      copyCounter = tallyAddress + offsetof(Tally, copyBytes);
    }
    program.variant->code[entryIndex](this);
    if (!error && unpackResults() && submit() && waitAtEnd && busy)
      wait();
    statistics.launches += tally.launches;
    statistics.copyBytes += tally.copyBytes;
  }

  if (!error) {
    publishResults();
  } else if (busy && !stream.isCaptured()) {
    if (!batch.openBodies)
      submit();
    // Nothing of a failed call may run on. A kernel may turn out to have failed
    // first, which is then the cause.
    Error earlier = synchronize();
    if (earlier && earlier->code == RADDLE_ERROR_CHECK_FAILED)
      error = std::move(earlier);
  }
  statistics.tempBytes = memory.getPeakTemporaryBytes();
  return std::move(error);
}

bool Call::openMailbox() {
  if (!record(device.postOffice.takeForCall(stream, program, mailboxes,
                                            statistics.hostSyncs)))
    return false;
  status = mailboxes.back().statusAddress;
  slots = mailboxes.back().page->slots;
  bool earlierCallFailed =
      std::ranges::any_of(mailboxes, [](const Mailbox &mailbox) {
        return mailbox.page->status != 0;
      });
  return !earlierCallFailed || stream.isCaptured() || wait();
}

bool Call::packArguments() {
  size_t argumentWords = countWords(entry.arguments, entry.numArguments);
  words.resize(argumentWords + countWords(entry.results, entry.numResults));
  arguments = words.data();
  results = words.data() + argumentWords;

  auto next = words.begin();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const RaddleValue &value = inputs[index];
    CUdeviceptr word = 0;
    if (isTensor(value)) {
      word = toAddress(value.data);
      if (uint64_t bytes = countBytes(value); word % abi::kAlignment && bytes) {
        if (!record(memory.allocate(bytes, word, statistics.hostSyncs)) ||
            !copy(word, toAddress(value.data), bytes))
          return false;
        staged.emplace_back(index, word);
      }
    } else {
      std::memcpy(&word, &value.i64, raddleElementBytes(value.element));
    }
    *next++ = word;
    next = std::ranges::copy(getShape(value), next).out;
  }
  return true;
}

/// Moves the results that are not yet where the caller wants them, and leaves
/// their final addresses in `results`.
bool Call::unpackResults() {
  for (auto [index, address] : staged)
    if (entry.arguments[index]->writable &&
        !copy(toAddress(inputs[index].data), address,
              countBytes(inputs[index])))
      return false;

  uint64_t *next = results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const RaddleType &type = *entry.results[index];
    RaddleValue value = unpack(type, next);
    uint64_t &address = *next;
    next += countWords(type);
    if (!isTensor(value))
      continue;
    for (auto [argument, stagedAddress] : staged)
      if (address == stagedAddress)
        address = toAddress(inputs[argument].data);

    const RaddleValue &supplied = outputs[index];
    if (!isSupplied(type, supplied))
      continue;
    if (!std::ranges::equal(getShape(value), getShape(supplied)))
      return record(invalidArgument(
          "result ", index, " of @", entry.name, " is ", printType(value),
          ", but the buffer for it is ", printType(supplied)));
    if (!copy(toAddress(supplied.data), address, countBytes(value)))
      return false;
    address = toAddress(supplied.data);
  }
  return true;
}

void Call::publishResults() {
  const uint64_t *next = results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const RaddleType &type = *entry.results[index];
    RaddleValue &value = outputs[index] = unpack(type, next);
    next += countWords(type);
    if (isTensor(value) && memory.giveAway(toAddress(value.data)))
      value.flags = RADDLE_VALUE_OWNED;
  }
}

//===----------------------------------------------------------------------===//
// Services
//===----------------------------------------------------------------------===//

uint64_t Call::allocate(uint64_t elementBytes, uint64_t rank,
                        const int64_t *extents, int64_t result, uint64_t site) {
  std::span shape(extents, rank);
  std::optional<uint64_t> bytes = countBytes(elementBytes, shape);
  if (!bytes)
    return record(makeError(RADDLE_ERROR_CHECK_FAILED,
                            program.variant->sites.items[site], ": ",
                            printShape(shape)));

  if (result >= 0) {
    const RaddleValue &supplied = outputs[result];
    CUdeviceptr address = toAddress(supplied.data);
    if (address && address % abi::kAlignment == 0 &&
        countBytes(supplied) == *bytes && !std::ranges::count(lent, address)) {
      lent.push_back(address);
      return address;
    }
  }
  CUdeviceptr address = 0;
  return record(memory.allocate(*bytes, address, statistics.hostSyncs))
             ? address
             : 0;
}

/// Whoever gets the memory next must find its last use already queued.
uint64_t Call::free(uint64_t address) {
  if (!submit())
    return false;
  std::erase(lent, address);
  memory.free(address);
  return true;
}

bool Call::refuseCapture() {
  return stream.isCaptured() &&
         !record(invalidArgument(
             "the stream is being captured, and this call of @", entry.name,
             " must wait for the device; `raddle explain` names the causes"));
}

uint64_t Call::read(uint64_t slot, uint64_t from, uint64_t bytes) {
  if (refuseCapture() || !submit())
    return false;
  busy = true;
  statistics.transferBytes += bytes;
  const Driver &driver = device.driver;
  return record(
      driver.check(driver.cuMemcpyDtoHAsync(&mailboxes.back().page->slots[slot],
                                            from, bytes, stream.handle),
                   "read a value from the device"));
}

Error Call::synchronize() {
  ++statistics.hostSyncs;
  Error failure = device.wait(stream, mailboxes);
  busy = failure && failure->code != RADDLE_ERROR_CHECK_FAILED;
  return failure;
}

uint64_t Call::wait() {
  return !refuseCapture() && submit() && record(synchronize());
}

uint64_t Call::callExternal(uint64_t index, const uint64_t *words) {
  if (mailboxes.back().page->status && !stream.isCaptured())
    return wait();
  if (!submit())
    return false;
  busy = true;

  const RaddleEntry &signature = program.variant->externals[index];
  std::vector<RaddleValue> values;
  for (std::span types :
       {std::span(signature.arguments, signature.numArguments),
        std::span(signature.results, signature.numResults)}) {
    for (const RaddleType *type : types) {
      values.push_back(unpack(*type, words));
      words += countWords(*type);
    }
  }
  auto [function, user] = program.externals[index];
  const char *failure =
      function(user, stream.handle, values.data(), signature.numArguments,
               values.data() + signature.numArguments, signature.numResults);
  return !failure ||
         record(makeError(RADDLE_ERROR_EXTERNAL, "the external function '",
                          signature.name, "' failed: ", failure));
}

uint64_t Call::fail(uint64_t site) {
  return record(
      makeError(RADDLE_ERROR_CHECK_FAILED, program.variant->sites.items[site]));
}

//===----------------------------------------------------------------------===//
// C API
//===----------------------------------------------------------------------===//

/// Copies as much of a struct that begins with its size as both sides know.
template <typename T>
static void copyKnown(T &to, const T &from, size_t size) {
  std::memcpy(&to, &from, std::min(size, sizeof(T)));
}

static Error call(Program &program, size_t entry,
                  std::span<const RaddleValue> arguments,
                  std::span<RaddleValue> results,
                  const RaddleCallOptions &options) {
  if (options.flags & ~uint64_t(RADDLE_CALL_WAIT))
    return invalidArgument("unknown call flags ", options.flags);
  RaddleStatistics *statistics = options.statistics;
  if (statistics && statistics->size < sizeof(statistics->size))
    return invalidArgument("the statistics' size is not set");
  const auto &entries = program.artifact->description->entries;
  if (entry >= entries.size)
    return invalidArgument("the artifact has no entry ", entry);
  if (Error error = checkValues(entries[entry], arguments, results))
    return error;

  return program.device->withStream(
      options.stream,
      [&](Stream stream) {
        Call call(program, entry, arguments, results, stream,
                  options.allocator);
        Error error = call.run(options.flags & RADDLE_CALL_WAIT, statistics);
        if (statistics) {
          call.statistics.size = statistics->size;
          copyKnown(*statistics, call.statistics, statistics->size);
        }
        return error;
      },
      /*mayCapture=*/true);
}

RaddleError *raddleCall(RaddleProgram *program, size_t entry,
                        const RaddleValue *arguments, size_t numArguments,
                        RaddleValue *results, size_t numResults,
                        const RaddleCallOptions *options) {
  RaddleCallOptions known = {};
  if (options) {
    if (options->size < sizeof(options->size))
      return invalidArgument("the options' size is not set").release();
    copyKnown(known, *options, options->size);
  }
  return call(*program, entry, {arguments, numArguments}, {results, numResults},
              known)
      .release();
}
