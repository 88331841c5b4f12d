//===- Device.h - A GPU's primary context -----------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_DEVICE_H
#define RADDLE_RUNTIME_DEVICE_H

#include "runtime/Driver.h"
#include "runtime/Externals.h"
#include "runtime/Mailbox.h"
#include "runtime/Pool.h"

namespace raddle::runtime {

class Device {
public:
  ~Device();

  Error open(const char *driverPath, int ordinal);

  /// Runs `body` with the context current, and leaves the thread's own context
  /// as it was.
  template <typename Body>
  Error withContext(Body body) {
    if (Error error = driver.check(driver.cuCtxPushCurrent(context),
                                   "enter the device's context"))
      return error;
    Error error = body();
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent(&popped);
    return error;
  }

  /// Runs `body(Stream)` with the context current. Unless `mayCapture`, a
  /// stream that is being captured is refused.
  template <typename Body>
  Error withStream(CUstream handle, Body body, bool mayCapture = false) {
    return withContext([&]() -> Error {
      Stream stream{handle};
      if (Error error = identify(stream, mayCapture))
        return error;
      if (!stream.isCaptured())
        return body(stream);
      // The caller's allocator and external functions may allocate too.
      RelaxedCapture relaxed(driver);
      return body(stream);
    });
  }

  CUcontext getContext() const { return context; }

  /// Waits for `stream`, and reports the first failure in `mailboxes`. They are
  /// armed afterwards only if the driver could not wait.
  Error wait(Stream stream, Mailboxes &mailboxes);

  /// The same for all that are parked on `stream`, or with a captured graph.
  Error wait(Stream stream);

  Driver driver;
  Externals externals;
  Pool pool{driver};
  PostOffice postOffice{driver};
  char name[256] = {};
  int arch = 0;
  int multiprocessors = 0;

private:
  Error identify(Stream &stream, bool mayCapture);

  CUdevice device = 0;
  CUcontext context = nullptr;
};

} // namespace raddle::runtime

struct RaddleDevice : std::shared_ptr<raddle::runtime::Device> {};

#endif // RADDLE_RUNTIME_DEVICE_H
