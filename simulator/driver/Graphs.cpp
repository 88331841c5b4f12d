//===- Graphs.cpp - Graphs, with conditional nodes ------------------------===//
//
// Of the nodes that are ready, the one that was added last runs first, so that
// a missing edge shows.
//
//===----------------------------------------------------------------------===//

#include "simulator/driver/Graphs.h"

#include "simulator/Support.h"
#include "simulator/driver/Device.h"
#include "simulator/driver/Streams.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

using namespace raddle::sim;

struct CUgraphNode_st {
  CUgraph graph;
  size_t index;
  std::vector<CUgraphNode> after;
  Work work;
  /// For a copy or a memset.
  size_t bytes = 0;
  bool isCooperative = false;
  /// For a kernel: checks that it can be cooperative.
  std::function<void(Device &)> checkCooperative = {};

  CUgraphConditionalHandle handle = 0;
  CUgraphConditionalNodeType conditionalType = {};
  std::vector<CUgraph> bodies = {};
};

struct CUgraph_st {
  struct Condition {
    std::optional<uint32_t> initial;
    bool isUsed = false;
  };

  /// The graph of the conditional node that this is a body of.
  CUgraph parent = nullptr;
  std::vector<CUgraphNode> nodes;
  std::map<CUgraphConditionalHandle, Condition> conditions;
  std::weak_ptr<void> instance;
};

namespace {
/// The nodes of a graph, in the order in which they run.
struct Step {
  CUgraphNode node;
  CUgraphConditionalHandle handle;
  CUgraphConditionalNodeType type;
  std::vector<std::vector<Step>> bodies;
};

struct Instance {
  std::vector<Step> steps;
  std::map<CUgraphConditionalHandle, uint32_t> values, initialValues;
};

using Works = std::map<CUgraphNode, Work>;
} // namespace

struct CUgraphExec_st {
  std::shared_ptr<Instance> instance = std::make_shared<Instance>();
  /// Shared with the launches that are queued, which an update must not reach.
  std::shared_ptr<Works> works = std::make_shared<Works>();
};

static Handles<CUgraph_st> &graphs = *new Handles<CUgraph_st>;
static Handles<CUgraphNode_st> &nodes = *new Handles<CUgraphNode_st>;
static Handles<CUgraphExec_st> &executables = *new Handles<CUgraphExec_st>;
static Instance *running = nullptr;

void raddle::sim::countGraphs(RaddleSimObjects &objects) {
  objects.graphs = graphs.size();
  objects.executables = executables.size();
}

void raddle::sim::destroyGraphs() {
  executables.clear();
  nodes.clear();
  graphs.clear();
}

static void needVersion(Device &device, uint64_t version, const char *what) {
  if (device.driverVersion < version)
    throw Fault(CUDA_ERROR_NOT_SUPPORTED, what, " needs driver version ",
                version);
}

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

CUgraph raddle::sim::addGraph() {
  return graphs.add(std::make_unique<CUgraph_st>());
}

CUgraphNode raddle::sim::addNode(CUgraph graph,
                                 std::span<const CUgraphNode> after,
                                 Work work) {
  for (CUgraphNode earlier : after)
    require(nodes[earlier].graph == graph &&
                std::ranges::count(after, earlier) == 1,
            "a node depends on one of another graph, or on one twice");
  const size_t index = graphs[graph].nodes.size();
  return graph->nodes.emplace_back(nodes.add(std::make_unique<CUgraphNode_st>(
      graph, index, std::vector(after.begin(), after.end()), std::move(work))));
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  return inContext([&](Device &) {
    require(flags == 0, "cuGraphCreate takes no flags");
    output(graph) = addGraph();
  });
}

static void destroy(CUgraph graph) {
  for (CUgraphNode node : graph->nodes) {
    std::ranges::for_each(node->bodies, destroy);
    nodes.remove(node);
  }
  graphs.remove(graph);
}

CUresult cuGraphDestroy(CUgraph graph) {
  return inAnyContext([&](Device &) {
    require(!graphs[graph].parent, "a body belongs to its conditional node");
    require(!isBeingCaptured(graph), "the graph belongs to its capture");
    destroy(graph);
  });
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle,
                                        CUgraph graph, CUcontext context,
                                        unsigned initial, unsigned flags) {
  static CUgraphConditionalHandle last = 0;
  return inContext([&](Device &device) {
    needVersion(device, 12030, "a conditional handle");
    checkContext(context);
    require(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT,
            "a conditional handle has one flag");
    graphs[graph].conditions[output(handle) = ++last].initial =
        flags ? std::optional(initial) : std::nullopt;
  });
}

static Work makeKernel(Device &device, const CUDA_KERNEL_NODE_PARAMS_v3 &kernel,
                       bool isCooperative) {
  CUlaunchAttribute cooperative{};
  cooperative.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  cooperative.value.cooperative = isCooperative;
  const CUlaunchConfig config{kernel.gridDimX,       kernel.gridDimY,
                              kernel.gridDimZ,       kernel.blockDimX,
                              kernel.blockDimY,      kernel.blockDimZ,
                              kernel.sharedMemBytes, nullptr,
                              &cooperative,          1};
  return makeLaunch(device, config, kernel.func, kernel.kernelParams,
                    kernel.extra);
}

static bool isZero(const void *begin, const void *end) {
  return std::all_of(static_cast<const char *>(begin),
                     static_cast<const char *>(end),
                     [](char byte) { return byte == 0; });
}

/// Returns the end of the member of the union that is in use.
static const void *endOfUse(const CUgraphNodeParams &parameters) {
  switch (parameters.type) {
  case CU_GRAPH_NODE_TYPE_KERNEL:
    return &parameters.kernel + 1;
  case CU_GRAPH_NODE_TYPE_MEMCPY:
    return &parameters.memcpy + 1;
  case CU_GRAPH_NODE_TYPE_MEMSET:
    return &parameters.memset + 1;
  case CU_GRAPH_NODE_TYPE_CONDITIONAL:
    return &parameters.conditional + 1;
  case CU_GRAPH_NODE_TYPE_EMPTY:
    return parameters.reserved1;
  default:
    return &parameters.reserved2;
  }
}

static size_t bytesMovedBy(const CUgraphNodeParams &parameters) {
  if (parameters.type == CU_GRAPH_NODE_TYPE_MEMCPY)
    return parameters.memcpy.copyParams.WidthInBytes;
  if (parameters.type == CU_GRAPH_NODE_TYPE_MEMSET)
    return parameters.memset.width * parameters.memset.elementSize;
  return 0;
}

static Work makeWork(Device &device, const CUgraphNodeParams &parameters,
                     bool isCooperative) {
  require(isZero(parameters.reserved0, std::end(parameters.reserved0)) &&
              isZero(endOfUse(parameters), &parameters + 1),
          "the unused bytes of a node must be 0");
  const CUDA_MEMCPY3D &copy = parameters.memcpy.copyParams;
  const CUDA_MEMSET_NODE_PARAMS_v2 &fill = parameters.memset;
  if (parameters.type == CU_GRAPH_NODE_TYPE_KERNEL)
    return makeKernel(device, parameters.kernel, isCooperative);
  if (parameters.type == CU_GRAPH_NODE_TYPE_MEMCPY && copy.Height == 1 &&
      copy.Depth == 1 && copy.srcMemoryType == CU_MEMORYTYPE_DEVICE &&
      copy.dstMemoryType == CU_MEMORYTYPE_DEVICE) {
    require(copy.WidthInBytes && parameters.memcpy.copyCtx,
            "a copy node needs bytes and a context");
    return makeCopy(device, copy.dstDevice + copy.dstXInBytes,
                    copy.srcDevice + copy.srcXInBytes, copy.WidthInBytes);
  }
  if (parameters.type == CU_GRAPH_NODE_TYPE_MEMSET && fill.height == 1) {
    require(fill.width && fill.ctx &&
                (fill.elementSize == 1 || fill.elementSize == 2 ||
                 fill.elementSize == 4),
            "a memset node needs a context, and elements of 1, 2 or 4 bytes");
    return makeMemset(device, fill.dst, fill.value, fill.elementSize,
                      fill.width);
  }
  if (parameters.type != CU_GRAPH_NODE_TYPE_EMPTY &&
      parameters.type != CU_GRAPH_NODE_TYPE_CONDITIONAL)
    throw Fault(CUDA_ERROR_NOT_SUPPORTED, "a node of type ", parameters.type,
                " and this shape is not simulated");
  return {{}, parameters.type};
}

/// Checks a conditional node for `graph`, and takes its handle.
static void claimHandle(Device &device, CUgraph graph,
                        const CUDA_CONDITIONAL_NODE_PARAMS &conditional) {
  const bool isSwitch = conditional.type == CU_GRAPH_COND_TYPE_SWITCH;
  const unsigned most = conditional.type == CU_GRAPH_COND_TYPE_IF ? 2 : 1;
  require(conditional.ctx && conditional.size &&
              (isSwitch || conditional.size <= most),
          "a conditional node needs a context, and cannot have ",
          conditional.size, " bodies");
  if (isSwitch || conditional.size > 1)
    needVersion(device, 12080, "a switch or an else");
  while (graph && !graph->conditions.contains(conditional.handle))
    graph = graph->parent;
  require(graph && !std::exchange(graph->conditions[conditional.handle].isUsed,
                                  true),
          "a conditional node needs a handle of its own, made for its graph");
}

CUresult cuGraphAddNode(CUgraphNode *added, CUgraph graph,
                        const CUgraphNode *after, const CUgraphEdgeData *edges,
                        size_t count, CUgraphNodeParams *parameters) {
  return inContext([&](Device &device) {
    const CUgraphNodeType type = output(parameters).type;
    require(!graphs[graph].parent || type == CU_GRAPH_NODE_TYPE_KERNEL ||
                type == CU_GRAPH_NODE_TYPE_EMPTY ||
                type == CU_GRAPH_NODE_TYPE_GRAPH ||
                type == CU_GRAPH_NODE_TYPE_MEMSET ||
                type == CU_GRAPH_NODE_TYPE_MEMCPY ||
                type == CU_GRAPH_NODE_TYPE_CONDITIONAL,
            "the body of a conditional cannot hold a node of type ", type);
    Work work = makeWork(device, *parameters, /*isCooperative=*/false);
    for (size_t index = 0; edges && index < count; ++index) {
      const CUgraphEdgeData &edge = edges[index];
      work.isProgrammatic |= edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      require(!edge.to_port && isZero(edge.reserved, std::end(edge.reserved)),
              "the unused bytes of an edge must be 0");
      require((edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
                   ? edge.from_port && type == CU_GRAPH_NODE_TYPE_KERNEL &&
                         nodes[after[index]].work.type == type
                   : edge.from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC),
              "a programmatic edge needs its type, a port, and a kernel at "
              "each end");
    }
    CUDA_CONDITIONAL_NODE_PARAMS &conditional = parameters->conditional;
    if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
      claimHandle(device, graph, conditional);

    CUgraphNode node = output(added) =
        addNode(graph, {after, count}, std::move(work));
    node->bytes = bytesMovedBy(*parameters);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL)
      node->checkCooperative = [kernel = parameters->kernel](Device &device) {
        int resident = 0;
        cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &resident, kernel.func,
            static_cast<int>(
                volume({kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ})),
            kernel.sharedMemBytes);
        if (volume({kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ}) >
            uint64_t{device.arch->multiprocessors} * resident)
          throw Fault(
              CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
              "the blocks of a cooperative node do not all fit at once");
      };
    if (type != CU_GRAPH_NODE_TYPE_CONDITIONAL)
      return;
    node->handle = conditional.handle;
    node->conditionalType = conditional.type;
    while (node->bodies.size() < conditional.size)
      node->bodies.emplace_back(addGraph())->parent = graph;
    conditional.phGraph_out = node->bodies.data();
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node,
                                       CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue *value) {
  return inContext([&](Device &device) {
    if (attribute != CU_LAUNCH_ATTRIBUTE_COOPERATIVE ||
        !nodes[node].checkCooperative)
      throw Fault(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute,
                  " of this node is not simulated");
    if (output(value).cooperative)
      node->checkCooperative(device);
    node->isCooperative = value->cooperative;
  });
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

static std::vector<Step> plan(CUgraph graph, CUgraphExec_st &executable) {
  for (const auto &[handle, condition] : graph->conditions) {
    require(condition.isUsed, "a conditional handle has no node");
    // One with no default has no defined value.
    executable.instance->values[handle] = Random(handle).next();
    if (condition.initial)
      executable.instance->initialValues[handle] = *condition.initial;
  }

  std::vector<size_t> missing;
  std::vector<std::vector<size_t>> later(graph->nodes.size());
  std::priority_queue<size_t> ready;
  for (CUgraphNode node : graph->nodes) {
    const bool isFree = node->work.isProgrammatic && node->work.neverWaits;
    for (CUgraphNode earlier :
         isFree ? std::vector<CUgraphNode>() : node->after)
      later[earlier->index].push_back(node->index);
    if (!missing.emplace_back(isFree ? 0 : node->after.size()))
      ready.push(node->index);
  }

  std::vector<Step> steps;
  while (!ready.empty()) {
    CUgraphNode node = graph->nodes[ready.top()];
    ready.pop();
    (*executable.works)[node] = node->work;
    Step &step = steps.emplace_back(node, node->handle, node->conditionalType);
    for (CUgraph body : node->bodies)
      step.bodies.push_back(plan(body, executable));
    for (const size_t next : later[node->index])
      if (!--missing[next])
        ready.push(next);
  }
  return steps;
}

CUresult cuGraphInstantiate(CUgraphExec *result, CUgraph graph,
                            unsigned long long flags) {
  return inContext([&](Device &) {
    require(!graphs[graph].parent, "a body belongs to its conditional node");
    if (flags & ~uint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH})
      throw Fault(CUDA_ERROR_NOT_SUPPORTED, "these flags are not simulated");
    require(graph->conditions.empty() || graph->instance.expired(),
            "a graph with conditional nodes can have only one instance");
    auto executable = std::make_unique<CUgraphExec_st>();
    executable->instance->steps = plan(graph, *executable);
    graph->instance = executable->instance;
    output(result) = executables.add(std::move(executable));
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return inAnyContext([&](Device &) { executables.remove(executable); });
}

CUresult cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                  CUgraphNodeParams *parameters) {
  return guarded(Needs::Context, [&](Device &device) {
    std::shared_ptr<Works> &works = executables[executable].works;
    require(works->contains(node) &&
                nodes[node].work.type == output(parameters).type &&
                node->bodies.empty(),
            "only a node of this graph can be updated, and no conditional");
    Work work = makeWork(device, *parameters, node->isCooperative);
    // A driver promises only to change their addresses. It is no misuse to try
    // for more, so this is not reported.
    if (bytesMovedBy(*parameters) != node->bytes)
      return CUDA_ERROR_INVALID_VALUE;
    if (works.use_count() > 1)
      works = std::make_shared<Works>(*works);
    (*works)[node] = std::move(work);
    return CUDA_SUCCESS;
  });
}

bool raddle::sim::setConditional(uint64_t handle, uint32_t value) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!running || !running->values.contains(handle))
    return false;
  running->values[handle] = value;
  return true;
}

static void run(Device &device, const std::vector<Step> &steps,
                const Works &works) {
  for (const Step &step : steps) {
    perform(device, works.at(step.node));
    if (step.bodies.empty())
      continue;
    const uint32_t &value = running->values.at(step.handle);
    do {
      const size_t chosen =
          step.type == CU_GRAPH_COND_TYPE_SWITCH ? value : value == 0;
      if (chosen >= step.bodies.size() || device.kernelFault != CUDA_SUCCESS)
        break;
      run(device, step.bodies[chosen], works);
    } while (step.type == CU_GRAPH_COND_TYPE_WHILE);
  }
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return inContext([&](Device &device) {
    refuseCapture(stream, "a graph's launch, in the simulator,");
    enqueue(device, stream,
            {[launched = executables[executable]](Device &device) {
               running = launched.instance.get();
               for (const auto [handle, value] : running->initialValues)
                 running->values[handle] = value;
               run(device, running->steps, *launched.works);
               running = nullptr;
             },
             CU_GRAPH_NODE_TYPE_GRAPH});
  });
}
