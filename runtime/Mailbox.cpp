//===- Mailbox.cpp - What the device sends back to a call -----------------===//

#include "runtime/Mailbox.h"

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
  for (Mailbox &mailbox : mailboxes) {
    collect(mailbox, error);
    mailbox.armed = false;
  }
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

Error PostOffice::takeForCall(
    Stream stream, const std::shared_ptr<const abi::Variant> &variant,
    Mailboxes &taken) {
  std::thread::id thread = std::this_thread::get_id();
  std::scoped_lock lock(mutex);
  moveIf(parked, taken, [&](const Mailbox &mailbox) {
    return mailbox.streamId == stream.id && mailbox.thread == thread;
  });
  auto own = std::ranges::find(taken, variant, &Mailbox::variant);
  if (own != taken.end()) {
    taken.splice(taken.end(), taken, own);
    return {};
  }

  if (spare.empty())
    if (Error error = addSpare())
      return error;
  taken.splice(taken.end(), spare, spare.begin());
  taken.back().variant = variant;
  taken.back().streamId = stream.id;
  taken.back().thread = thread;
  return {};
}

Error PostOffice::addSpare() {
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
  for (Mailbox &mailbox : mailboxes)
    mailbox.variant.reset();
  spare.splice(spare.end(), mailboxes);
}

void PostOffice::clear() {
  spare.splice(spare.end(), parked);
  for (Mailbox &mailbox : spare)
    driver.cuMemFreeHost(mailbox.page);
  spare.clear();
}
