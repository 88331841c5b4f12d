//===- Graphs.h - Batches as CUDA graphs ------------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_GRAPHS_H
#define RADDLE_RUNTIME_GRAPHS_H

#include "runtime/Batch.h"
#include "runtime/Pool.h"

#include <list>

namespace raddle::runtime {

class Program;

/// The graphs of one program. Every method needs the device's context to be
/// current, and a driver that has graphs.
class Graphs {
public:
  explicit Graphs(Program &program) : program(program) {}

  /// Launches `batch` as a graph if it has conditionals, or if that pays,
  /// unless the driver does not support that graph. Says in `launched` whether
  /// it did.
  Error launch(const Batch &batch, Stream stream, bool &launched);

  /// Adds `batch` to the graph that `stream` is being captured into.
  Error capture(const Batch &batch, Stream stream);

  /// Returns all to the driver. The device must be idle.
  void clear();

private:
  /// The nodes of one command.
  struct Nodes {
    CUgraphNode main = nullptr;
    /// For an `End`, the kernel that decides on another trip.
    CUgraphNode again = nullptr;
    CUgraphConditionalHandle handle = 0;
  };

  /// The batches that have the same commands, on one stream.
  struct Replay {
    uint64_t streamId;
    /// The one that was seen last, and the one that `executable` does.
    Batch latest, current;
    std::vector<Nodes> nodes;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    bool isSupported = true;
  };

  class Builder;

  Error loadKernels();
  Error prepare(Replay &replay, const Batch &batch);
  void release(Replay &replay);

  Program &program;
  std::mutex mutex;
  /// The latest first. A thread takes out the one that it is using.
  std::list<Replay> replays;
  CUmodule module = nullptr;
  CUfunction steer = nullptr, count = nullptr;
};

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_GRAPHS_H
