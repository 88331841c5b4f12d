//===- Streams.cpp - Streams, events and capture --------------------------===//
//
// Work runs as late as it may: when the host waits for it, or for something
// that is ordered after it. So a missing wait, on the host or between streams,
// finds memory as it was before.
//
//===----------------------------------------------------------------------===//

#include "simulator/driver/Streams.h"

#include "simulator/Support.h"
#include "simulator/driver/Device.h"
#include "simulator/driver/Graphs.h"

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

using namespace raddle::sim;

namespace {
struct Queue;

/// The moment at which so many items of a queue are done.
struct Point {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;
};

struct Item {
  Work work;
  std::vector<Point> after;
};

struct Capture {
  CUgraph graph;
  CUstreamCaptureMode mode;
  uint64_t id;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<CUgraphNode> last = {};
  bool isInvalid = false;
};

struct Queue : std::enable_shared_from_this<Queue> {
  Point end() { return {shared_from_this(), done + items.size()}; }

  uint64_t id = 0;
  /// Whether it takes turns with the legacy stream.
  bool isBlocking = true;
  std::deque<Item> items;
  uint64_t done = 0;
  std::optional<Capture> capture;
};

using HostClock = std::chrono::steady_clock;
} // namespace

struct CUstream_st {
  std::shared_ptr<Queue> queue;
};

struct CUevent_st {
  bool isTimed;
  Point point = {};
  std::shared_ptr<HostClock::time_point> time = {};
};

/// A launch blocks while a real driver's queue is full.
constexpr size_t kQueueDepth = 1024;

static Handles<CUstream_st> &streams = *new Handles<CUstream_st>;
static Handles<CUevent_st> &events = *new Handles<CUevent_st>;
static auto &queues = *new std::vector<std::shared_ptr<Queue>>;
static thread_local CUstreamCaptureMode threadMode =
    CU_STREAM_CAPTURE_MODE_GLOBAL;

static std::shared_ptr<Queue> addQueue(bool isBlocking) {
  static uint64_t lastId = 0;
  // A queue outlives its stream, or its thread, while it has work.
  std::erase_if(queues, [](const auto &queue) {
    return queue.use_count() == 1 && queue->items.empty();
  });
  auto queue = queues.emplace_back(std::make_shared<Queue>());
  queue->id = ++lastId;
  queue->isBlocking = isBlocking;
  return queue;
}

static Queue &legacyQueue() {
  static const auto &legacy = *new CUstream_st{addQueue(/*isBlocking=*/true)};
  return *legacy.queue;
}

static Queue &queueOf(CUstream stream) {
  if (!stream || stream == CU_STREAM_LEGACY)
    return legacyQueue();
  if (stream != CU_STREAM_PER_THREAD)
    return *streams[stream].queue;
  static thread_local const CUstream_st own{addQueue(/*isBlocking=*/true)};
  return *own.queue;
}

void raddle::sim::checkStream(CUstream stream) { queueOf(stream); }

void raddle::sim::countStreams(RaddleSimObjects &objects) {
  objects.streams = streams.size();
  objects.events = events.size();
}

void raddle::sim::destroyStreams() {
  for (const auto &queue : queues)
    queue->capture.reset();
  streams.clear();
  events.clear();
}

bool raddle::sim::isBeingCaptured(CUgraph graph) {
  return std::ranges::any_of(queues, [&](const auto &queue) {
    return queue->capture && queue->capture->graph == graph;
  });
}

void raddle::sim::perform(Device &device, const Work &work) {
  if (device.kernelFault != CUDA_SUCCESS || device.isDryRun || !work.run)
    return;
  try {
    work.run(device);
  } catch (const Fault &fault) {
    device.report(fault);
    device.kernelFault = fault.code;
  }
}

static void advance(Device &device, const Point &point) {
  for (Queue *queue = point.queue.get(); queue && queue->done < point.count;) {
    for (const Point &earlier : queue->items.front().after)
      advance(device, earlier);
    perform(device, queue->items.front().work);
    queue->items.pop_front();
    ++queue->done;
  }
}

[[noreturn]] static void invalidate(Capture &capture, CUresult code,
                                    const char *what) {
  capture.isInvalid = true;
  throw Fault(code, what, " is not allowed while a stream is being captured");
}

/// Returns what new work on `queue` must follow, because of the legacy stream.
static std::vector<Point> implicitOrder(Queue &queue) {
  Queue &legacy = legacyQueue();
  std::vector<Point> after;
  for (const auto &other : queues) {
    if (other.get() == &queue || !queue.isBlocking || !other->isBlocking ||
        (&queue != &legacy && other.get() != &legacy))
      continue;
    if (other->capture)
      invalidate(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 "work on the legacy stream");
    if (!other->items.empty())
      after.push_back(other->end());
  }
  return after;
}

static void push(Device &device, Queue &queue, Work work, Point also = {}) {
  Item item{std::move(work), implicitOrder(queue)};
  item.after.push_back(std::move(also));
  // Nothing holds such a kernel back, so it goes first.
  if (item.work.isProgrammatic && item.work.neverWaits &&
      !queue.items.empty() &&
      queue.items.back().work.type == CU_GRAPH_NODE_TYPE_KERNEL)
    std::swap(item.work, queue.items.back().work);
  queue.items.push_back(std::move(item));
  if (queue.items.size() > kQueueDepth)
    advance(device, {queue.shared_from_this(), queue.done + 1});
}

static Capture &checkValid(Capture &capture) {
  if (capture.isInvalid)
    throw Fault(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                "the stream's capture has already failed");
  return capture;
}

void raddle::sim::enqueue(Device &device, CUstream stream, Work work) {
  Queue &queue = queueOf(stream);
  if (!queue.capture)
    return push(device, queue, std::move(work));
  Capture &capture = checkValid(*queue.capture);
  capture.last = {addNode(capture.graph, capture.last, std::move(work))};
}

void raddle::sim::refuseCapture(CUstream stream, const char *what) {
  if (std::optional<Capture> &capture = queueOf(stream).capture)
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, what);
}

void raddle::sim::refuseUnsafeCall(const char *what) {
  for (const auto &queue : queues) {
    std::optional<Capture> &capture = queue->capture;
    if (!capture || threadMode == CU_STREAM_CAPTURE_MODE_RELAXED)
      continue;
    if (capture->thread == std::this_thread::get_id()
            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                  threadMode == CU_STREAM_CAPTURE_MODE_GLOBAL)
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, what);
  }
}

void raddle::sim::finish(Device &device, CUstream stream) {
  refuseCapture(stream, "a wait");
  Queue &queue = queueOf(stream);
  if (&queue == &legacyQueue())
    push(device, queue, {});
  refuseUnsafeCall("a wait for another stream");
  advance(device, queue.end());
}

void raddle::sim::finishAll(Device &device) {
  for (const auto &queue : std::vector(queues.rbegin(), queues.rend()))
    advance(device, queue->end());
}

CUresult cuCtxSynchronize() {
  return guarded(Needs::Context, [](Device &device) {
    for (const auto &queue : queues)
      if (queue->capture)
        invalidate(*queue->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "a wait for the whole device");
    finishAll(device);
    return device.synchronize();
  });
}

//===----------------------------------------------------------------------===//
// Streams
//===----------------------------------------------------------------------===//

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return inContext([&](Device &) {
    require(flags <= CU_STREAM_NON_BLOCKING, "a stream has no flags ", flags);
    output(stream) = streams.add(std::make_unique<CUstream_st>(
        addQueue(!(flags & CU_STREAM_NON_BLOCKING))));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return inAnyContext([&](Device &) {
    if (const auto capture = std::exchange(streams[stream].queue->capture, {}))
      cuGraphDestroy(capture->graph);
    streams.remove(stream);
  });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  return inContext([&](Device &) { output(id) = queueOf(stream).id; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return guarded(Needs::Context, [&](Device &device) {
    finish(device, stream);
    return device.synchronize();
  });
}

CUresult cuStreamQuery(CUstream stream) { return cuStreamSynchronize(stream); }

//===----------------------------------------------------------------------===//
// Capture
//===----------------------------------------------------------------------===//

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  static uint64_t lastId = 0;
  return inContext([&](Device &) {
    Queue &queue = queueOf(stream);
    if (&queue == &legacyQueue())
      throw Fault(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  "the legacy stream cannot be captured");
    if (queue.capture)
      throw Fault(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured");
    queue.capture = {addGraph(), mode, ++lastId};
  });
}

static Capture &captureOf(CUstream stream) {
  std::optional<Capture> &capture = queueOf(stream).capture;
  if (!capture)
    throw Fault(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  return *capture;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return inAnyContext([&](Device &) {
    output(graph) = nullptr;
    Capture capture = captureOf(stream);
    if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture.thread != std::this_thread::get_id())
      throw Fault(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                  "only the thread that began this capture can end it");
    queueOf(stream).capture.reset();
    if (capture.isInvalid)
      cuGraphDestroy(capture.graph);
    *graph = checkValid(capture).graph;
  });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status,
                                cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **last,
                                const CUgraphEdgeData **edges, size_t *count) {
  return inContext([&](Device &) {
    const std::optional<Capture> &capture = queueOf(stream).capture;
    if (&queueOf(stream) == &legacyQueue())
      for (const auto &other : queues)
        if (other->capture && other->isBlocking)
          throw Fault(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "the legacy stream is of no use while a blocking one is "
                      "being captured");
    require(last || !edges, "edges come only with their nodes");
    output(status) = !capture             ? CU_STREAM_CAPTURE_STATUS_NONE
                     : capture->isInvalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    auto tell = [](auto *pointer, auto value) {
      if (pointer)
        *pointer = value;
    };
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
      return;
    tell(id, capture->id);
    tell(graph, capture->graph);
    tell(last, capture->last.data());
    tell(edges, nullptr);
    tell(count, capture->last.size());
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return cuStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr,
                                nullptr, nullptr);
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes,
                                           const CUgraphEdgeData *edges,
                                           size_t count, unsigned flags) {
  return inContext([&](Device &) {
    Capture &capture = checkValid(captureOf(stream));
    if (edges)
      throw Fault(CUDA_ERROR_NOT_SUPPORTED,
                  "edge data in a capture is not simulated");
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES)
      capture.last.clear();
    capture.last.insert(capture.last.end(), nodes, nodes + count);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return guarded(Needs::Init, [&](Device &) {
    std::swap(output(mode), threadMode);
    return CUDA_SUCCESS;
  });
}

//===----------------------------------------------------------------------===//
// Events
//===----------------------------------------------------------------------===//

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return inContext([&](Device &) {
    output(event) = events.add(
        std::make_unique<CUevent_st>(!(flags & CU_EVENT_DISABLE_TIMING)));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return inAnyContext([&](Device &) { events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return inContext([&](Device &device) {
    refuseCapture(stream, "an event, in the simulator,");
    auto time = events[event].time = std::make_shared<HostClock::time_point>();
    Queue &queue = queueOf(stream);
    push(device, queue, {[time](Device &) { *time = HostClock::now(); }});
    event->point = queue.end();
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return inContext([&](Device &device) {
    refuseCapture(stream, "an event, in the simulator,");
    require(flags == 0, "a wait for an event has flags only in a capture");
    push(device, queueOf(stream), {}, events[event].point);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return guarded(Needs::Context, [&](Device &device) {
    refuseUnsafeCall("a wait for an event");
    advance(device, events[event].point);
    return device.synchronize();
  });
}

CUresult cuEventQuery(CUevent event) { return cuEventSynchronize(event); }

/// The host's time, which says nothing of a GPU's.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return inContext([&](Device &) {
    for (CUevent event : {start, end}) {
      if (!events[event].isTimed || !event->time)
        throw Fault(CUDA_ERROR_INVALID_HANDLE, "an event has recorded no time");
      if (event->point.queue->done < event->point.count)
        throw Fault(CUDA_ERROR_NOT_READY, "an event has not been waited for");
    }
    output(milliseconds) =
        std::chrono::duration<float, std::milli>(*end->time - *start->time)
            .count();
  });
}

/// The only name that drivers before 570 have for it.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start,
                                       CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}
