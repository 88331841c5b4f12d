//===- Device.cpp - A GPU's primary context -------------------------------===//

#include "runtime/Device.h"

using namespace raddle::runtime;

Error Device::open(const char *driverPath, int ordinal) {
  if (Error error = driver.open(driverPath))
    return error;
  if (Error error = driver.check(driver.cuDeviceGet(&device, ordinal),
                                 "find GPU ", ordinal)) {
    error->code = RADDLE_ERROR_NO_DEVICE;
    return error;
  }
  if (Error error =
          driver.check(driver.cuDeviceGetName(name, sizeof(name) - 1, device),
                       "read the GPU's name"))
    return error;
  for (CUdevice_attribute part :
       {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
    int number = 0;
    if (Error error =
            driver.check(driver.cuDeviceGetAttribute(&number, part, device),
                         "read the GPU's compute capability"))
      return error;
    arch = 10 * arch + number;
  }

  if (Error error =
          driver.check(driver.cuDeviceGetAttribute(
                           &multiprocessors,
                           CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
                       "count the GPU's multiprocessors"))
    return error;

  CUcontext primary = nullptr;
  if (Error error =
          driver.check(driver.cuDevicePrimaryCtxRetain(&primary, device),
                       "open the GPU's primary context"))
    return error;
  context = primary;
  return {};
}

Device::~Device() {
  if (!context)
    return;
  (void)withContext([&] {
    RelaxedCapture relaxed(driver);
    driver.cuCtxSynchronize();
    pool.clear();
    postOffice.clear();
    return Error();
  });
  driver.cuDevicePrimaryCtxRelease(device);
}

Error Device::identify(Stream &stream, bool mayCapture) {
  if (!stream.handle || stream.handle == CU_STREAM_LEGACY)
    return {};
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (Error error =
          driver.check(driver.cuStreamIsCapturing(stream.handle, &capture),
                       "use the stream"))
    return error;
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    stream.id = Stream::kCaptured;
    if (capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
      return invalidArgument("the stream's capture has already failed");
    return mayCapture ? Error()
                      : invalidArgument("the stream is being captured, and "
                                        "only a call can be");
  }
  unsigned long long id = 0;
  Error error =
      driver.check(driver.cuStreamGetId(stream.handle, &id), "use the stream");
  // 0 stands for the null stream.
  stream.id = id + 1;
  return error;
}

Error Device::wait(Stream stream, Mailboxes &mailboxes) {
  Error fault = driver.check(driver.cuStreamSynchronize(stream.handle),
                             "finish the work on the device");
  // A failed check comes first: later kernels ran on what it left unwritten.
  Error failure = collectFailure(mailboxes);
  for (Mailbox &mailbox : mailboxes)
    mailbox.armed = fault != nullptr;
  return std::move(failure ? failure : fault);
}

Error Device::wait(Stream stream) {
  Mailboxes parked = postOffice.takeParked(stream);
  Error error = wait(stream, parked);
  postOffice.putBack(parked);
  return error ? std::move(error) : postOffice.collectCapturedFailure();
}

//===----------------------------------------------------------------------===//
// C API
//===----------------------------------------------------------------------===//

RaddleError *raddleDeviceOpen(const char *driver, int ordinal,
                              RaddleDevice **device) {
  *device = nullptr;
  auto opened = std::make_shared<Device>();
  if (Error error = opened->open(driver ? driver : "libcuda.so.1", ordinal))
    return error.release();
  *device = new RaddleDevice{opened};
  return nullptr;
}

void raddleDeviceRelease(RaddleDevice *device) { delete device; }

const char *raddleDeviceName(const RaddleDevice *device) {
  return (*device)->name;
}

int raddleDeviceArch(const RaddleDevice *device) { return (*device)->arch; }

template <typename Body>
static RaddleError *onStream(RaddleDevice *handle, RaddleStream stream,
                             Body body) {
  Device &device = **handle;
  return device
      .withStream(stream, [&](Stream known) { return body(device, known); })
      .release();
}

RaddleError *raddleAllocate(RaddleDevice *device, size_t bytes,
                            RaddleStream stream, void **data) {
  *data = nullptr;
  return onStream(device, stream, [&](Device &device, Stream stream) {
    CUdeviceptr address = 0;
    uint64_t waits = 0;
    Error error = device.pool.allocate(bytes, stream, address, waits);
    if (!error)
      *data = toPointer(address);
    return error;
  });
}

RaddleError *raddleFree(RaddleDevice *device, void *data, RaddleStream stream) {
  return onStream(device, stream, [&](Device &device, Stream stream) {
    if (!data || device.pool.free(toAddress(data), stream))
      return Error();
    return invalidArgument("cannot free ", data,
                           ": it is not from this device, or is already free");
  });
}

/// Waits after a copy. One that blocks may have met the fault that a failed
/// check led to, and the check is then the cause.
static Error finishCopy(Device &device, Stream stream, Error error) {
  Error later = device.wait(stream);
  bool isCause = later && later->code == RADDLE_ERROR_CHECK_FAILED;
  return std::move(error && !isCause ? error : later);
}

RaddleError *raddleCopyToDevice(RaddleDevice *device, void *to,
                                const void *from, size_t bytes,
                                RaddleStream stream) {
  return onStream(device, stream, [&](Device &device, Stream stream) {
    const Driver &driver = device.driver;
    Error error;
    if (bytes)
      error = driver.check(
          driver.cuMemcpyHtoDAsync(toAddress(to), from, bytes, stream.handle),
          "copy ", bytes, " bytes to the device");
    return finishCopy(device, stream, std::move(error));
  });
}

RaddleError *raddleCopyToHost(RaddleDevice *device, void *to, const void *from,
                              size_t bytes, RaddleStream stream) {
  return onStream(device, stream, [&](Device &device, Stream stream) {
    const Driver &driver = device.driver;
    Error error;
    if (bytes)
      error = driver.check(
          driver.cuMemcpyDtoHAsync(to, toAddress(from), bytes, stream.handle),
          "copy ", bytes, " bytes from the device");
    return finishCopy(device, stream, std::move(error));
  });
}

RaddleError *raddleWait(RaddleDevice *device, RaddleStream stream) {
  return onStream(device, stream, [](Device &device, Stream stream) {
    return device.wait(stream);
  });
}

RaddleError *raddleOrderStreams(RaddleDevice *device, RaddleStream earlier,
                                RaddleStream later) {
  if (earlier == later)
    return nullptr;
  const Driver &driver = (*device)->driver;
  auto order = [&] {
    CUevent event = nullptr;
    Result result = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS) {
      result = driver.cuEventRecord(event, earlier);
      if (result == CUDA_SUCCESS)
        result = driver.cuStreamWaitEvent(later, event, 0);
      driver.cuEventDestroy(event);
    }
    return driver.check(result, "make one stream wait for another");
  };
  return (*device)->withContext(order).release();
}
