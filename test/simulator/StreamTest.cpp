//===- StreamTest.cpp - Late work, capture and graphs ---------------------===//

#include "test/simulator/Harness.h"

#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <thread>

using namespace raddle::test;
using testing::HasSubstr;

namespace {

/// `step` makes its word w into 10 w + digit, and `steer` counts another down
/// into a handle.
constexpr char kModule[] = R"(
.version 8.0
.target sm_90
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry step(.param .u64 word, .param .u64 digit) {
  .reg .b32 %r<2>;
  .reg .b64 %d;
  WAIT
  ld.param.u64 %d, [word];
  ld.param.u32 %r1, [digit];
  ld.global.u32 %r0, [%d];
  mad.lo.u32 %r0, %r0, 10, %r1;
  st.global.u32 [%d], %r0;
  ret;
}
.visible .entry steer(.param .u64 word, .param .u64 handle) {
  .reg .b32 %r;
  .reg .b64 %d;
  ld.param.u64 %d, [word];
  atom.global.add.u32 %r, [%d+4], -1;
  ld.param.u64 %d, [handle];
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], %d;
    st.param.b32 [second], %r;
    call.uni cudaGraphSetConditional, (first, second);
  }
  ret;
}
)";

class Streams : public testing::Test {
protected:
  void SetUp() override {
    resetDevice();
    cuCtxGetCurrent(&context);
    load("griddepcontrol.wait;");
    ASSERT_EQ(cuMemAllocHost(reinterpret_cast<void **>(&words), 8), 0);
    words[0] = words[1] = 0;
    cuStreamCreate(&first, CU_STREAM_NON_BLOCKING);
    cuStreamCreate(&second, CU_STREAM_NON_BLOCKING);
    cuGraphCreate(&graph, 0);
  }

  void TearDown() override { raddleSimSetDriverVersion(CUDA_VERSION); }

  void load(const std::string &wait) {
    CUmodule module = nullptr;
    ASSERT_EQ(
        cuModuleLoadData(&module, replaced(kModule, "WAIT", wait).c_str()), 0);
    cuModuleGetFunction(&step, module, "step");
    cuModuleGetFunction(&steer, module, "steer");
  }

  CUresult launch(uint64_t digit, CUstream stream, bool early = false) {
    std::array<void *, 2> parameters = {&words, &digit};
    CUlaunchAttribute attribute{};
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = early;
    const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, stream, &attribute, 1};
    return cuLaunchKernelEx(&config, step, parameters.data(), nullptr);
  }

  /// The parameters last until the next call.
  CUgraphNodeParams *kernel(CUfunction function, uint64_t value) {
    argument = value;
    node = {};
    node.type = CU_GRAPH_NODE_TYPE_KERNEL;
    node.kernel = {function,        1,       1,       1,      1, 1, 1, 0,
                   pointers.data(), nullptr, nullptr, nullptr};
    return &node;
  }

  CUgraphNodeParams *conditional(CUgraphConditionalNodeType type, unsigned size,
                                 CUgraphConditionalHandle handle) {
    node = {};
    node.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    node.conditional = {handle, type, size, nullptr, context};
    return &node;
  }

  static CUgraphNode add(CUgraph to, CUgraphNodeParams *parameters,
                         CUgraphNode after = nullptr) {
    CUgraphNode added = nullptr;
    cuGraphAddNode(&added, to, &after, nullptr, after ? 1 : 0, parameters);
    return added;
  }

  CUgraphConditionalHandle makeHandle() {
    CUgraphConditionalHandle handle = 0;
    EXPECT_EQ(cuGraphConditionalHandleCreate(&handle, graph, context, 0, 0), 0);
    return handle;
  }

  uint32_t replay(uint32_t count = 0) {
    if (!executable)
      EXPECT_EQ(cuGraphInstantiate(&executable, graph, 0), 0);
    words[0] = 0;
    words[1] = count;
    EXPECT_EQ(cuGraphLaunch(executable, first), 0);
    EXPECT_EQ(cuStreamSynchronize(first), 0);
    return words[0];
  }

  CUcontext context = nullptr;
  CUfunction step = nullptr, steer = nullptr;
  uint32_t *words = nullptr;
  CUstream first = nullptr, second = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUgraphNodeParams node{};
  uint64_t argument = 0;
  std::array<void *, 2> pointers = {&words, &argument};
};

TEST_F(Streams, WorkRunsOnlyWhenItIsWaitedFor) {
  launch(1, first);
  launch(2, second);
  EXPECT_EQ(words[0], 0U);
  cuStreamSynchronize(second);
  EXPECT_EQ(words[0], 2U);
  cuStreamSynchronize(first);
  EXPECT_EQ(words[0], 21U);
}

TEST_F(Streams, AnEventOrdersTwoStreams) {
  CUevent event = nullptr;
  cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  launch(1, first);
  cuEventRecord(event, first);
  launch(3, first);
  cuStreamWaitEvent(second, event, 0);
  launch(2, second);
  cuStreamSynchronize(second);
  EXPECT_EQ(words[0], 12U);
}

TEST_F(Streams, TheLegacyStreamTakesTurnsWithBlockingOnes) {
  CUstream blocking = nullptr;
  cuStreamCreate(&blocking, CU_STREAM_DEFAULT);
  launch(9, first);
  launch(1, blocking);
  launch(2, nullptr);
  launch(3, blocking);
  cuStreamSynchronize(blocking);
  EXPECT_EQ(words[0], 123U);
}

TEST_F(Streams, AnEarlyKernelThatNeverWaitsOvertakes) {
  for (const auto &[wait, result] :
       {std::pair("griddepcontrol.wait;", 12U), {"", 21U}}) {
    load(wait);
    words[0] = 0;
    launch(1, first);
    launch(2, first, /*early=*/true);
    cuStreamSynchronize(first);
    EXPECT_EQ(words[0], result);
  }
}

TEST_F(Streams, CapturesAndReplays) {
  ASSERT_EQ(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL), 0);
  launch(4, first);
  launch(5, first);
  ASSERT_EQ(cuStreamEndCapture(first, &graph), 0);
  cuCtxSynchronize();
  EXPECT_EQ(words[0], 0U);
  EXPECT_EQ(replay(), 45U);
  EXPECT_EQ(replay(), 45U);
}

TEST_F(Streams, AWaitOrAnAllocationEndsACapture) {
  CUdeviceptr address = 0;
  for (const bool waits : {true, false}) {
    cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL);
    EXPECT_EQ(waits ? cuStreamSynchronize(first) : cuMemAlloc(&address, 4),
              CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(cuStreamEndCapture(first, &graph),
              CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
}

TEST_F(Streams, TheCapturesModeDecidesWhatElseIsAllowed) {
  CUevent event = nullptr;
  CUmodule module = nullptr;
  cuEventCreate(&event, 0);
  cuModuleLoadData(&module, moduleWith("").c_str());
  for (const auto &unsafe : std::array<std::function<CUresult()>, 3>{
           [&] { return cuStreamSynchronize(second); },
           [&] { return cuEventSynchronize(event); },
           [&] { return cuModuleUnload(module); }}) {
    cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL);
    EXPECT_EQ(unsafe(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_NE(cuStreamEndCapture(first, &graph), CUDA_SUCCESS);
    cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_RELAXED);
    EXPECT_EQ(unsafe(), CUDA_SUCCESS);
    EXPECT_EQ(cuStreamEndCapture(first, &graph), CUDA_SUCCESS);
  }
}

TEST_F(Streams, ACaptureKeepsItsGraphItsThreadAndTheLegacyStream) {
  CUstream blocking = nullptr;
  CUstreamCaptureStatus status{};
  cuStreamCreate(&blocking, CU_STREAM_DEFAULT);
  cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(cuStreamIsCapturing(nullptr, &status),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  cuStreamGetCaptureInfo(blocking, &status, nullptr, &graph, nullptr, nullptr,
                         nullptr);
  EXPECT_EQ(cuGraphDestroy(graph), CUDA_ERROR_INVALID_VALUE);
  std::thread([&] {
    cuCtxSetCurrent(context);
    EXPECT_EQ(cuStreamEndCapture(blocking, &graph),
              CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }).join();
  EXPECT_EQ(cuStreamEndCapture(blocking, &graph), CUDA_SUCCESS);
}

TEST_F(Streams, RefusesStrayBytesInANodeOrAnEdge) {
  CUgraphNode before = add(graph, kernel(step, 1)), added = nullptr;
  node.reserved1[sizeof node.kernel / sizeof *node.reserved1] = 1;
  EXPECT_FALSE(add(graph, &node));
  CUgraphEdgeData stray{}, portless{};
  stray.reserved[4] = 1;
  portless.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  for (const CUgraphEdgeData &edge : {stray, portless})
    EXPECT_EQ(cuGraphAddNode(&added, graph, &before, &edge, 1, kernel(step, 2)),
              CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Streams, AnUpdateMovesAMemsetButDoesNotResizeIt) {
  node.type = CU_GRAPH_NODE_TYPE_MEMSET;
  node.memset = {reinterpret_cast<CUdeviceptr>(words), 0, 5, 4, 1, 1, context};
  CUgraphNode fill = add(graph, &node);
  EXPECT_EQ(replay(), 5U);
  node.memset.width = 2;
  EXPECT_EQ(cuGraphExecNodeSetParams(executable, fill, &node),
            CUDA_ERROR_INVALID_VALUE);
  node.memset.width = 1;
  node.memset.dst += 4;
  EXPECT_EQ(cuGraphExecNodeSetParams(executable, fill, &node), CUDA_SUCCESS);
  EXPECT_EQ(replay(), 0U);
  EXPECT_EQ(words[1], 5U);
}

TEST_F(Streams, AMissingEdgeShows) {
  add(graph, kernel(step, 1));
  add(graph, kernel(step, 2));
  EXPECT_EQ(replay(), 21U);
}

TEST_F(Streams, AnUpdateSparesTheLaunchesBeforeIt) {
  CUgraphNode only = add(graph, kernel(step, 1));
  EXPECT_EQ(replay(), 1U);
  cuGraphLaunch(executable, first);
  ASSERT_EQ(cuGraphExecNodeSetParams(executable, only, kernel(step, 7)), 0);
  cuGraphLaunch(executable, first);
  cuStreamSynchronize(first);
  EXPECT_EQ(words[0], 117U);
}

TEST_F(Streams, AWhileNodeRunsUntilItsHandleIsZero) {
  const CUgraphConditionalHandle handle = makeHandle();
  CUgraphNode test = add(graph, kernel(steer, handle));
  ASSERT_TRUE(
      add(graph, conditional(CU_GRAPH_COND_TYPE_WHILE, 1, handle), test));
  CUgraph body = node.conditional.phGraph_out[0];
  CUgraphNode work = add(body, kernel(step, 6));
  add(body, kernel(steer, handle), work);
  EXPECT_EQ(replay(0), 0U);
  raddleSimResetCounters();
  EXPECT_EQ(replay(3), 666U);
  RaddleSimCounters counters{};
  raddleSimReadCounters(&counters);
  EXPECT_EQ(counters.launches, 7U);
}

TEST_F(Streams, ASwitchRunsOneBodyOrNone) {
  const CUgraphConditionalHandle handle = makeHandle();
  CUgraphNode test = add(graph, kernel(steer, handle));
  ASSERT_TRUE(
      add(graph, conditional(CU_GRAPH_COND_TYPE_SWITCH, 3, handle), test));
  const CUgraph *bodies = node.conditional.phGraph_out;
  for (unsigned index = 0; index < 3; ++index)
    add(bodies[index], kernel(step, 7 + index));
  EXPECT_EQ(replay(0), 7U);
  EXPECT_EQ(replay(2), 9U);
  EXPECT_EQ(replay(3), 0U);
}

TEST_F(Streams, RefusesWhatTheDriverForbidsOfConditionals) {
  const CUgraphConditionalHandle handle = makeHandle();
  EXPECT_NE(cuGraphInstantiate(&executable, graph, 0), 0);
  EXPECT_THAT(raddleSimLastFault(), HasSubstr("has no node"));
  EXPECT_FALSE(add(graph, conditional(CU_GRAPH_COND_TYPE_WHILE, 2, handle)));
  raddleSimSetDriverVersion(12040);
  EXPECT_FALSE(add(graph, conditional(CU_GRAPH_COND_TYPE_IF, 2, handle)));
  ASSERT_TRUE(add(graph, conditional(CU_GRAPH_COND_TYPE_IF, 1, handle)));
  CUgraph body = node.conditional.phGraph_out[0];
  EXPECT_FALSE(add(graph, conditional(CU_GRAPH_COND_TYPE_IF, 1, handle)));
  EXPECT_THAT(raddleSimLastFault(), HasSubstr("a handle of its own"));

  for (auto type : {CU_GRAPH_NODE_TYPE_MEM_ALLOC, CU_GRAPH_NODE_TYPE_HOST}) {
    node = {};
    node.type = type;
    EXPECT_FALSE(add(body, &node));
    EXPECT_THAT(raddleSimLastFault(), HasSubstr("cannot hold a node"));
  }
  ASSERT_EQ(cuGraphInstantiate(&executable, graph, 0), 0);
  EXPECT_NE(cuGraphInstantiate(&executable, graph, 0), 0);
  EXPECT_THAT(raddleSimLastFault(), HasSubstr("only one instance"));
}

TEST_F(Streams, AHandleIsOfNoUseOutsideItsGraph) {
  argument = makeHandle();
  cuLaunchKernel(steer, 1, 1, 1, 1, 1, 1, 0, first, pointers.data(), nullptr);
  EXPECT_EQ(cuStreamSynchronize(first), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(raddleSimLastFault(), HasSubstr("no conditional handle"));
}

} // namespace
