//===- Streams.cpp - Streams and events -----------------------------------===//

#include "simulator/Support.h"
#include "simulator/driver/Device.h"

#include <cuda.h>

#include <chrono>
#include <memory>
#include <optional>

using namespace raddle::sim;

struct CUstream_st {
  unsigned long long id;
};

struct CUevent_st {
  bool isTimed;
  std::optional<std::chrono::steady_clock::time_point> time;
};

static Handles<CUstream_st> &streams = *new Handles<CUstream_st>;
static Handles<CUevent_st> &events = *new Handles<CUevent_st>;

constexpr unsigned long long kLegacyStreamId = 1, kPerThreadStreamId = 2;

static unsigned long long idOf(CUstream stream) {
  if (!stream || stream == CU_STREAM_LEGACY)
    return kLegacyStreamId;
  return stream == CU_STREAM_PER_THREAD ? kPerThreadStreamId
                                        : streams[stream].id;
}

void raddle::sim::checkStream(CUstream stream) { idOf(stream); }

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  static unsigned long long lastId = kPerThreadStreamId;
  return inContext([&](Device &) {
    output(stream) = streams.add(std::make_unique<CUstream_st>(++lastId));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return inContext([&](Device &) { streams.remove(stream); });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  return inContext([&](Device &) { output(id) = idOf(stream); });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return inContext([&](Device &) {
    checkStream(stream);
    output(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return guarded(Needs::Context, [&](Device &device) {
    checkStream(stream);
    return device.synchronize();
  });
}

CUresult cuStreamQuery(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return inContext([&](Device &) {
    checkStream(stream);
    events[event];
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return inContext([&](Device &) {
    output(event) = events.add(std::make_unique<CUevent_st>(
        !(flags & CU_EVENT_DISABLE_TIMING), std::nullopt));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return inContext([&](Device &) { events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return inContext([&](Device &) {
    checkStream(stream);
    events[event].time = std::chrono::steady_clock::now();
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return guarded(Needs::Context, [&](Device &device) {
    events[event];
    return device.synchronize();
  });
}

CUresult cuEventQuery(CUevent event) { return cuEventSynchronize(event); }

/// The host's time, which says nothing of a GPU's.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return inContext([&](Device &) {
    for (CUevent event : {start, end})
      if (!events[event].isTimed || !event->time)
        throw Fault(CUDA_ERROR_INVALID_HANDLE, "an event has recorded no time");
    output(milliseconds) =
        std::chrono::duration<float, std::milli>(*end->time - *start->time)
            .count();
  });
}
