//===- Mailbox.cpp - What the device sends back to a call -----------------===//

#include "runtime/Mailbox.h"

#include "runtime/Program.h"

#include <algorithm>

using namespace raddle::runtime;

static void collect(Mailbox &mailbox, Error &first) {
  uint32_t status = mailbox.page->status;
  if (!status)
    return;
  if (!first)
    first = makeError(RADDLE_ERROR_CHECK_FAILED,
                      mailbox.variant->sites.items[status - 1]);
  mailbox.page->status = 0;
}

Error raddle::runtime::collectFailure(Mailboxes &mailboxes) {
  Error error;
  for (Mailbox &mailbox : mailboxes)
    collect(mailbox, error);
  return error;
}

Error PostOffice::collectCapturedFailure() {
  Error error;
  std::scoped_lock lock(mutex);
  for (Mailbox &mailbox : parked)
    if (mailbox.streamId == Stream::kCaptured)
      collect(mailbox, error);
  return error;
}

template <typename Predicate>
static void moveIf(Mailboxes &from, Mailboxes &to, Predicate predicate) {
  for (auto next = from.begin(); next != from.end();)
    if (auto mailbox = next++; predicate(*mailbox))
      to.splice(to.end(), from, mailbox);
}

Error PostOffice::takeForCall(Stream stream, const Program &program,
                              Mailboxes &taken, uint64_t &waits) {
  std::thread::id thread = std::this_thread::get_id();
  std::scoped_lock lock(mutex);
  moveIf(parked, taken, [&](const Mailbox &mailbox) {
    return mailbox.streamId == stream.id && mailbox.thread == thread;
  });
  auto own = std::ranges::find_if(taken, [&](const Mailbox &mailbox) {
    return mailbox.program == &program && mailbox.variant == program.variant;
  });
  if (own != taken.end()) {
    taken.splice(taken.end(), taken, own);
    return {};
  }

  // Making room takes a wait, which would end a capture.
  if (spare.empty() && !stream.isCaptured())
    if (Error error = reclaimAbandoned(waits))
      return error;
  if (spare.empty())
    if (Error error = addSpare())
      return error;
  taken.splice(taken.end(), spare, spare.begin());
  taken.back().program = &program;
  taken.back().variant = program.variant;
  taken.back().streamId = stream.id;
  taken.back().thread = thread;
  return {};
}

/// A caller that waits by its own means, and then ends its thread or destroys
/// its stream, leaves mailboxes parked that nobody will come for.
Error PostOffice::reclaimAbandoned(uint64_t &waits) {
  constexpr ptrdiff_t kMaxParked = 1024;
  auto isQuiet = [](const Mailbox &mailbox) {
    return mailbox.streamId != Stream::kCaptured && !mailbox.page->status;
  };
  if (std::ssize(parked) < kMaxParked ||
      std::ranges::count_if(parked, isQuiet) < kMaxParked)
    return {};
  ++waits;
  if (Error error =
          driver.check(driver.cuCtxSynchronize(), "wait for the device"))
    return error;
  Mailboxes quiet;
  moveIf(parked, quiet, isQuiet);
  recycle(quiet);
  return {};
}

Error PostOffice::addSpare() {
  RelaxedCapture relaxed(driver);
  void *page = nullptr;
  if (Error error =
          driver.check(driver.cuMemHostAlloc(&page, sizeof(Mailbox::Page),
                                             CU_MEMHOSTALLOC_DEVICEMAP),
                       "allocate pinned memory"))
    return error;
  Mailbox mailbox;
  mailbox.page = new (page) Mailbox::Page();
  if (Error error = driver.check(
          driver.cuMemHostGetDevicePointer(&mailbox.statusAddress, page, 0),
          "map pinned memory")) {
    driver.cuMemFreeHost(page);
    return error;
  }
  spare.push_back(mailbox);
  return {};
}

Mailboxes PostOffice::takeParked(Stream stream) {
  Mailboxes taken;
  std::scoped_lock lock(mutex);
  moveIf(parked, taken,
         [&](const Mailbox &mailbox) { return mailbox.streamId == stream.id; });
  return taken;
}

void PostOffice::putBack(Mailboxes &mailboxes) {
  std::scoped_lock lock(mutex);
  moveIf(mailboxes, parked,
         [](const Mailbox &mailbox) { return mailbox.armed; });
  recycle(mailboxes);
}

void PostOffice::reclaim(const Program &program) {
  Mailboxes quiet;
  std::scoped_lock lock(mutex);
  moveIf(parked, quiet, [&](const Mailbox &mailbox) {
    return mailbox.program == &program && !mailbox.page->status;
  });
  recycle(quiet);
}

void PostOffice::recycle(Mailboxes &mailboxes) {
  for (Mailbox &mailbox : mailboxes) {
    mailbox.variant.reset();
    mailbox.armed = false;
  }
  spare.splice(spare.end(), mailboxes);
}

void PostOffice::clear() {
  spare.splice(spare.end(), parked);
  for (Mailbox &mailbox : spare)
    driver.cuMemFreeHost(mailbox.page);
  spare.clear();
}
