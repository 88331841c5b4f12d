//===- Mailbox.h - What the device sends back to a call ---------*- C++ -*-===//
//
// A mailbox is pinned host memory that kernels can reach. A call has one to
// itself, so that calls in other threads never see its failures. If the call
// returns while kernels that may still fail are queued, the mailbox is parked
// with their stream until the thread's next call there, or until anyone waits.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_RUNTIME_MAILBOX_H
#define RADDLE_RUNTIME_MAILBOX_H

#include "runtime/Abi.h"
#include "runtime/Batch.h"
#include "runtime/Pool.h"

#include <atomic>
#include <list>
#include <thread>

namespace raddle::runtime {

class Program;

struct Mailbox {
  struct Page {
    /// A kernel may write it while the host reads.
    std::atomic<uint32_t> status;
    uint32_t selector;
    Tally tally;
    uint64_t slots[abi::kReadSlots];
  };

  Page *page = nullptr;
  CUdeviceptr statusAddress = 0;
  /// Only compared: it may have been released.
  const Program *program = nullptr;
  /// The code whose sites the status refers to.
  std::shared_ptr<const abi::Variant> variant;
  /// Whether a kernel that may write the status was queued since the last wait.
  bool armed = false;
  uint64_t streamId = 0;
  std::thread::id thread;
};

/// Moves between owners by splicing, which allocates nothing.
using Mailboxes = std::list<Mailbox>;

/// Returns the first failure among `mailboxes`, and clears them all.
Error collectFailure(Mailboxes &mailboxes);

/// Keeps the mailboxes that no call holds. Every method needs the device's
/// context to be current.
class PostOffice {
public:
  explicit PostOffice(const Driver &driver) : driver(driver) {}

  /// Adds to `taken` those that this thread parked on `stream`, and sees to it
  /// that the last one is for `program`. Adds to `waits` if it had to wait for
  /// the device.
  Error takeForCall(Stream stream, const Program &program, Mailboxes &taken,
                    uint64_t &waits);

  /// Returns those that any thread parked on `stream`.
  Mailboxes takeParked(Stream stream);

  /// Returns the first failure in a graph that a call was captured into. Those
  /// mailboxes stay parked as long as their program lives, since the graph may
  /// be launched at any time.
  Error collectCapturedFailure();

  /// Parks the armed ones and keeps the rest for reuse.
  void putBack(Mailboxes &mailboxes);

  /// Takes back those of `program` that have no failure to report. Its work
  /// must have ended.
  void reclaim(const Program &program);

  /// Returns the memory to the driver. The device must be idle.
  void clear();

private:
  Error reclaimAbandoned(uint64_t &waits);
  Error addSpare();
  void recycle(Mailboxes &mailboxes);

  const Driver &driver;
  std::mutex mutex;
  Mailboxes parked;
  Mailboxes spare;
};

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_MAILBOX_H
