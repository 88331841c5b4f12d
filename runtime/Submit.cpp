//===- Submit.cpp - How a call's batch gets to the driver -----------------===//

#include "runtime/Call.h"

#include <algorithm>

using namespace raddle;
using namespace raddle::runtime;

using Kind = Command::Kind;

/// The GPU should not idle while a long loop is written down.
static constexpr size_t kMaxCommands = 512;

//===----------------------------------------------------------------------===//
// Services
//===----------------------------------------------------------------------===//

bool Call::add(Kind kind, std::span<const uint64_t> words, uint32_t detail,
               uint32_t bodies) {
  busy = true;
  batch.add(kind, words, detail, bodies);
  return batch.commands.size() < kMaxCommands || batch.openBodies || submit();
}

uint64_t Call::launch(uint64_t kernel, uint64_t *words) {
  // Once a check is seen to have failed, nothing more is queued.
  Mailbox &mailbox = mailboxes.back();
  if (mailbox.page->status && !batch.openBodies && !stream.isCaptured())
    return wait();
  const abi::Kernel &info = program.variant->kernels[kernel];
  mailbox.armed |= info.hasChecks != 0;
  if (!record(program.fit(kernel, words)))
    return false;
  uint64_t threads =
      words[0] * words[1] * words[2] * words[3] * words[4] * words[5];
  statistics.threads = std::max(statistics.threads, threads);

  constexpr size_t kMapWords = sizeof(abi::TensorMap) / sizeof(uint64_t);
  return add(Kind::Launch,
             {words, abi::kLaunchHeaderWords + info.numParameters +
                         words[abi::kLaunchMapsWord] * (kMapWords - 1)},
             kernel);
}

uint64_t Call::copy(uint64_t to, uint64_t from, uint64_t bytes) {
  return !bytes || to == from || add(Kind::Copy, {{to, from, bytes}});
}

uint64_t Call::clear(uint64_t address, uint64_t bytes) {
  return !bytes || add(Kind::Clear, {{address, bytes}});
}

uint64_t Call::countCopy(uint64_t bytes) {
  if (batch.openBodies)
    return add(Kind::CountCopy, {{bytes}});
  statistics.copyBytes += bytes;
  return true;
}

uint64_t Call::open(uint64_t kind, uint64_t bodies, uint64_t selector,
                    uint64_t signal) {
  return add(Kind::Open, {{selector, signal}}, kind, bodies);
}

uint64_t Call::endBody() {
  return add(Kind::End, std::span(&tallyAddress, tallyAddress ? 1 : 0));
}

//===----------------------------------------------------------------------===//
// Submission
//===----------------------------------------------------------------------===//

bool Call::submit() {
  if (batch.commands.empty())
    return !error;
  bool isGraph = false;
  Error failure;
  if (device.driver.hasGraphs && stream.isCaptured() && batch.hasConditionals) {
    isGraph = true;
    failure = program.graphs.capture(batch, stream);
  } else if (device.driver.hasGraphs && !stream.isCaptured()) {
    failure = program.graphs.launch(batch, stream, isGraph);
  }
  if (isGraph)
    countGraph();
  else
    failure = drive(0);
  batch.clear();
  return record(std::move(failure));
}

/// Without a tally, each body counts once.
void Call::countGraph() {
  for (size_t index = 0; index < batch.commands.size();) {
    const Command &command = batch.commands[index];
    Kind kind = command.kind;
    statistics.launches += kind == Kind::Launch || kind == Kind::Open;
    if (kind == Kind::Copy || kind == Kind::CountCopy)
      statistics.copyBytes += batch.getWords(index).back();
    ++index;
    for (uint32_t body = 0; tallyAddress && body < command.bodies; ++body)
      index = batch.skipBody(index);
  }
}

/// Queues the commands from `index` to the end of the batch or of their body.
Error Call::drive(size_t index) {
  const Driver &driver = device.driver;
  for (; index < batch.commands.size(); ++index) {
    const Command &command = batch.commands[index];
    std::span words = batch.getWords(index);
    Error failure;
    switch (command.kind) {
    case Kind::Launch:
      ++statistics.launches;
      failure = program.launch(command.detail, words, mayOverlap(batch, index),
                               stream);
      break;
    case Kind::Copy:
      failure = driver.check(
          driver.cuMemcpyDtoDAsync(words[0], words[1], words[2], stream.handle),
          "copy ", words[2], " bytes on the device");
      [[fallthrough]];
    case Kind::CountCopy:
      statistics.copyBytes += words.back();
      break;
    case Kind::Clear:
      failure = driver.check(
          driver.cuMemsetD8Async(words[0], 0, words[1], stream.handle),
          "clear memory on the device");
      break;
    case Kind::Open:
      failure = driveConditional(index);
      for (uint32_t body = 0; body < command.bodies; ++body)
        index = batch.skipBody(index + 1) - 1;
      break;
    case Kind::End:
      return {};
    }
    if (failure)
      return failure;
  }
  return {};
}

/// Where a graph cannot be had, the host reads the selector.
Error Call::driveConditional(size_t index) {
  if (stream.isCaptured())
    return invalidArgument(
        "the stream is being captured, and a graph can hold this program's "
        "loops and branches only with NVIDIA's driver 570 or later");
  const Driver &driver = device.driver;
  const Command &command = batch.commands[index];
  uint32_t &selector = mailboxes.back().page->selector;
  do {
    ++statistics.hostSyncs;
    statistics.transferBytes += sizeof(selector);
    if (Error failure = driver.check(
            driver.cuMemcpyDtoHAsync(&selector, batch.getWords(index)[0],
                                     sizeof(selector), stream.handle),
            "read a value from the device"))
      return failure;
    // Kernels that may fail are still to come.
    Error failure = device.wait(stream, mailboxes);
    mailboxes.back().armed = true;
    uint32_t chosen = command.detail == abi::kSwitch ? selector : selector == 0;
    if (failure || chosen >= command.bodies)
      return failure;

    size_t first = index + 1;
    while (chosen--)
      first = batch.skipBody(first);
    if ((failure = drive(first)))
      return failure;
  } while (command.detail == abi::kWhile);
  return {};
}
