//===- Graphs.cpp - Batches as CUDA graphs --------------------------------===//
//
// A batch is a chain of nodes. A conditional is a kernel that hands its
// selector to the driver, and a node that holds its bodies; the body of a loop
// ends in that kernel again. A graph is built once for each sequence of
// commands, and later only the nodes whose words have changed are updated.
//
//===----------------------------------------------------------------------===//

#include "runtime/Graphs.h"

#include "runtime/Program.h"

#include <algorithm>
#include <array>
#include <utility>

using namespace raddle;
using namespace raddle::runtime;

using Kind = Command::Kind;

/// Launching a graph costs the host about as much as two or three kernels.
static constexpr size_t kMinLaunches = 4;
static constexpr size_t kMaxReplays = 64;

/// These are the runtime's, and not the artifact's, so that an artifact loads
/// on a driver that has no `cudaGraphSetConditional`.
static constexpr char kKernels[] = R"(
.version 7.0
.target sm_80
.address_size 64

.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);

// Sets the handle to the selector, or to 0 once a check has failed.
.visible .entry raddle_steer(.param .u64 handle, .param .u64 selector,
                             .param .u64 signal) {
  .reg .pred %failed;
  .reg .b32 %value, %alarm;
  .reg .b64 %word;
  ld.param.u64 %word, [selector];
  ld.global.u32 %value, [%word];
  ld.param.u64 %word, [signal];
  ld.global.u32 %alarm, [%word];
  and.b32 %alarm, %alarm, 1;
  setp.ne.u32 %failed, %alarm, 0;
  selp.b32 %value, 0, %value, %failed;
  ld.param.u64 %word, [handle];
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], %word;
    st.param.b32 [second], %value;
    call.uni cudaGraphSetConditional, (first, second);
  }
  ret;
}

// Adds to a Tally.
.visible .entry raddle_count(.param .u64 tally, .param .u64 launches,
                             .param .u64 bytes) {
  .reg .b64 %address, %sum, %more;
  ld.param.u64 %address, [tally];
  ld.param.u64 %more, [launches];
  ld.global.u64 %sum, [%address];
  add.u64 %sum, %sum, %more;
  st.global.u64 [%address], %sum;
  ld.param.u64 %more, [bytes];
  ld.global.u64 %sum, [%address+8];
  add.u64 %sum, %sum, %more;
  st.global.u64 [%address+8], %sum;
  ret;
}
)";

/// Goes through a batch, and adds its nodes to a graph or updates them.
class Graphs::Builder {
public:
  Builder(Graphs &owner, const Batch &batch, std::vector<Nodes> &nodes)
      : owner(owner), device(*owner.program.device), driver(device.driver),
        batch(batch), nodes(nodes) {
    nodes.resize(batch.commands.size());
  }

  /// What the next node goes into, and comes after.
  struct Chain {
    CUgraph graph = nullptr;
    std::vector<CUgraphNode> last;
    std::vector<CUgraphEdgeData> edges;
  };

  Error build(Chain &chain) { return visit(chain, /*opener=*/0); }

  /// Makes `target`, which does `from`, do the batch.
  Error update(CUgraphExec target, const Batch &from) {
    executable = target;
    before = &from;
    Chain none;
    return visit(none, /*opener=*/0);
  }

private:
  bool isStale(size_t index) const {
    return !before ||
           !std::ranges::equal(batch.getWords(index), before->getWords(index));
  }

  Error visit(Chain &chain, size_t opener);
  Error place(Chain &chain, CUgraphNode &node, CUgraphNodeParams &parameters);
  Error placeLaunch(Chain &chain, size_t index);
  Error placeHelper(Chain &chain, CUgraphNode &node, CUfunction function,
                    std::array<uint64_t, 3> words);
  Error placeSteering(Chain &chain, CUgraphNode &node, size_t opener);
  Error placeConditional(Chain &chain, size_t index);

  Graphs &owner;
  Device &device;
  const Driver &driver;
  const Batch &batch;
  std::vector<Nodes> &nodes;
  CUgraphExec executable = nullptr;
  const Batch *before = nullptr;
  size_t next = 0;
  unsigned depth = 0;
};

Error Graphs::Builder::place(Chain &chain, CUgraphNode &node,
                             CUgraphNodeParams &parameters) {
  if (executable)
    return driver.check(
        driver.cuGraphExecNodeSetParams(executable, node, &parameters),
        "update a graph");
  Result result =
      driver.cuGraphAddNode(&node, chain.graph, chain.last.data(),
                            chain.edges.empty() ? nullptr : chain.edges.data(),
                            chain.last.size(), &parameters);
  chain.last = {node};
  chain.edges.clear();
  return driver.check(result, "add to a graph");
}

Error Graphs::Builder::placeLaunch(Chain &chain, size_t index) {
  CUgraphNodeParams parameters = {};
  parameters.type = CU_GRAPH_NODE_TYPE_KERNEL;
  std::span words = batch.getWords(index);
  if (Error error = owner.program.describe(batch.commands[index].detail, words,
                                           parameters.kernel))
    return error;
  if (!executable && depth == 0 && mayOverlap(batch, index)) {
    CUgraphEdgeData &edge = chain.edges.emplace_back();
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  Error error = place(chain, nodes[index].main, parameters);
  if (error || executable ||
      !(words[abi::kLaunchFlagsWord] & abi::kCooperative))
    return error;
  CUkernelNodeAttrValue value = {};
  value.cooperative = 1;
  return driver.check(
      driver.cuGraphKernelNodeSetAttribute(
          nodes[index].main, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value),
      "make a graph's kernel cooperative");
}

Error Graphs::Builder::placeHelper(Chain &chain, CUgraphNode &node,
                                   CUfunction function,
                                   std::array<uint64_t, 3> words) {
  void *pointers[] = {&words[0], &words[1], &words[2]};
  CUgraphNodeParams parameters = {};
  parameters.type = CU_GRAPH_NODE_TYPE_KERNEL;
  parameters.kernel = {function, 1, 1,        1,       1,       1,
                       1,        0, pointers, nullptr, nullptr, nullptr};
  return place(chain, node, parameters);
}

Error Graphs::Builder::placeSteering(Chain &chain, CUgraphNode &node,
                                     size_t opener) {
  if (!isStale(opener))
    return {};
  std::span words = batch.getWords(opener);
  return placeHelper(chain, node, owner.steer,
                     {nodes[opener].handle, words[0], words[1]});
}

Error Graphs::Builder::placeConditional(Chain &chain, size_t index) {
  const Command &command = batch.commands[index];
  if (!executable)
    if (Error error = driver.check(
            driver.cuGraphConditionalHandleCreate(
                &nodes[index].handle, chain.graph, device.getContext(), 0, 0),
            "add a condition to a graph"))
      return error;
  if (Error error = placeSteering(chain, nodes[index].main, index))
    return error;

  CUgraphNodeParams parameters = {};
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  CUDA_CONDITIONAL_NODE_PARAMS &conditional = parameters.conditional;
  conditional.handle = nodes[index].handle;
  conditional.type = command.detail == abi::kWhile ? CU_GRAPH_COND_TYPE_WHILE
                     : command.detail == abi::kIf  ? CU_GRAPH_COND_TYPE_IF
                                                   : CU_GRAPH_COND_TYPE_SWITCH;
  conditional.size = command.bodies;
  conditional.ctx = device.getContext();
  if (CUgraphNode node = nullptr; !executable)
    if (Error error = place(chain, node, parameters))
      return error;

  ++depth;
  for (uint32_t body = 0; body < command.bodies; ++body) {
    Chain inner;
    inner.graph = executable ? nullptr : conditional.phGraph_out[body];
    if (Error error = visit(inner, index))
      return error;
  }
  --depth;
  return {};
}

/// Takes the commands up to the end of the batch, or of a body of `opener`.
Error Graphs::Builder::visit(Chain &chain, size_t opener) {
  Tally tally = {};
  bool isTallyStale = false;
  while (next < batch.commands.size()) {
    size_t index = next++;
    Kind kind = batch.commands[index].kind;
    std::span words = batch.getWords(index);
    tally.launches += kind == Kind::Launch || kind == Kind::Open;
    if (kind == Kind::Copy || kind == Kind::CountCopy)
      tally.copyBytes += words.back();
    if (kind == Kind::Copy || kind == Kind::CountCopy || kind == Kind::End)
      isTallyStale |= isStale(index);

    Error error;
    CUgraphNodeParams parameters = {};
    if (kind == Kind::End) {
      bool loops = batch.commands[opener].detail == abi::kWhile;
      if (!words.empty() && isTallyStale)
        error =
            placeHelper(chain, nodes[index].main, owner.count,
                        {words[0], tally.launches + loops, tally.copyBytes});
      if (!error && loops)
        error = placeSteering(chain, nodes[index].again, opener);
      return error;
    }
    if (kind == Kind::Open) {
      error = placeConditional(chain, index);
    } else if (kind == Kind::CountCopy || !isStale(index)) {
      continue;
    } else if (kind == Kind::Launch) {
      error = placeLaunch(chain, index);
    } else if (kind == Kind::Clear) {
      parameters.type = CU_GRAPH_NODE_TYPE_MEMSET;
      parameters.memset = {words[0], 0, 0, 1, words[1], 1, device.getContext()};
      error = place(chain, nodes[index].main, parameters);
    } else {
      parameters.type = CU_GRAPH_NODE_TYPE_MEMCPY;
      parameters.memcpy.copyCtx = device.getContext();
      CUDA_MEMCPY3D &copy = parameters.memcpy.copyParams;
      copy.dstMemoryType = copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
      copy.dstDevice = words[0];
      copy.srcDevice = words[1];
      copy.WidthInBytes = words[2];
      copy.Height = copy.Depth = 1;
      error = place(chain, nodes[index].main, parameters);
    }
    if (error)
      return error;
  }
  return {};
}

Error Graphs::loadKernels() {
  const Driver &driver = program.device->driver;
  std::scoped_lock lock(mutex);
  Result result = {};
  if (!module)
    result = driver.cuModuleLoadDataEx(&module, kKernels, 0, nullptr, nullptr);
  if (result == CUDA_SUCCESS && !steer)
    result = driver.cuModuleGetFunction(&steer, module, "raddle_steer");
  if (result == CUDA_SUCCESS && !count)
    result = driver.cuModuleGetFunction(&count, module, "raddle_count");
  return driver.check(result, "load the kernels that steer a graph");
}

/// A launch that is under way keeps what it needs.
void Graphs::release(Replay &replay) {
  const Driver &driver = program.device->driver;
  if (replay.executable)
    driver.cuGraphExecDestroy(std::exchange(replay.executable, nullptr));
  if (replay.graph)
    driver.cuGraphDestroy(std::exchange(replay.graph, nullptr));
}

/// Makes the replay's executable do `batch`.
Error Graphs::prepare(Replay &replay, const Batch &batch) {
  if (replay.executable && replay.current.words == batch.words)
    return {};
  // A driver may refuse any update, such as one that makes a copy longer.
  if (replay.executable && Builder(*this, batch, replay.nodes)
                               .update(replay.executable, replay.current))
    release(replay);
  replay.current = batch;
  if (replay.executable)
    return {};

  const Driver &driver = program.device->driver;
  Error error = batch.hasConditionals ? loadKernels() : Error();
  if (!error)
    error =
        driver.check(driver.cuGraphCreate(&replay.graph, 0), "make a graph");
  if (Builder::Chain chain{replay.graph, {}, {}}; !error)
    error = Builder(*this, batch, replay.nodes).build(chain);
  if (!error)
    error = driver.check(
        driver.cuGraphInstantiate(&replay.executable, replay.graph, 0),
        "instantiate a graph");
  if (error)
    release(replay);
  return error;
}

/// Returns true if most commands of `batch` have the words of `other`'s.
static bool resembles(const Batch &batch, const Batch &other) {
  if (other.commands.empty() || batch.words == other.words)
    return !other.commands.empty();
  size_t same = 0;
  for (size_t index = 0; index < batch.commands.size(); ++index)
    same += std::ranges::equal(batch.getWords(index), other.getWords(index));
  return 2 * same >= batch.commands.size();
}

Error Graphs::launch(const Batch &batch, Stream stream, bool &launched) {
  launched = false;
  if (!batch.hasConditionals &&
      size_t(std::ranges::count(batch.commands, Kind::Launch, &Command::kind)) <
          kMinLaunches)
    return {};

  std::list<Replay> taken;
  {
    std::scoped_lock lock(mutex);
    auto found = std::ranges::find_if(replays, [&](const Replay &replay) {
      return replay.streamId == stream.id &&
             replay.latest.commands == batch.commands;
    });
    if (found != replays.end())
      taken.splice(taken.end(), replays, found);
  }
  Replay &replay = taken.empty() ? taken.emplace_back() : taken.front();
  replay.streamId = stream.id;

  // Updating most nodes would take as long as launching them.
  Error error;
  if (replay.isSupported &&
      (batch.hasConditionals || resembles(batch, replay.current) ||
       resembles(batch, replay.latest))) {
    const Driver &driver = program.device->driver;
    error = prepare(replay, batch);
    // Under MPS, for one, a conditional's body cannot be cooperative.
    launched = replay.isSupported =
        !error || error->driverResult != CUDA_ERROR_NOT_SUPPORTED;
    if (!launched)
      error.reset();
    else if (!error)
      error =
          driver.check(driver.cuGraphLaunch(replay.executable, stream.handle),
                       "launch a graph");
  }
  replay.latest = batch;

  std::scoped_lock lock(mutex);
  replays.splice(replays.begin(), taken);
  if (replays.size() > kMaxReplays) {
    release(replays.back());
    replays.pop_back();
  }
  return error;
}

Error Graphs::capture(const Batch &batch, Stream stream) {
  if (Error error = loadKernels())
    return error;
  const Driver &driver = program.device->driver;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  Builder::Chain chain;
  const CUgraphNode *last = nullptr;
  const CUgraphEdgeData *edges = nullptr;
  size_t size = 0;
  if (Error error = driver.check(
          driver.cuStreamGetCaptureInfo(stream.handle, &status, nullptr,
                                        &chain.graph, &last, &edges, &size),
          "find the graph that is being captured"))
    return error;
  chain.last.assign(last, last + size);
  if (edges)
    chain.edges.assign(edges, edges + size);

  std::vector<Nodes> nodes;
  if (Error error = Builder(*this, batch, nodes).build(chain))
    return error;
  return driver.check(driver.cuStreamUpdateCaptureDependencies(
                          stream.handle, chain.last.data(), nullptr,
                          chain.last.size(),
                          CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                      "add to the graph that is being captured");
}

void Graphs::clear() {
  for (Replay &replay : replays)
    release(replay);
  replays.clear();
  if (module)
    program.device->driver.cuModuleUnload(std::exchange(module, nullptr));
}
