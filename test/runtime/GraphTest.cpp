//===- GraphTest.cpp - Replay, conditionals and capture -------------------===//

#include "test/runtime/Fixture.h"

#include <map>
#include <utility>

namespace {

class Graphs : public Runtime {
protected:
  void SetUp() override {
    Runtime::SetUp();
    program = load("steered");
    call.results[0] = y = tensor({0});
  }

  void TearDown() override {
    if (captured)
      DRIVE(cuGraphExecDestroy, captured);
    if (stream)
      DRIVE(cuStreamDestroy, stream);
    Runtime::TearDown();
  }

  /// Returns the result, and leaves in `called` what the driver was asked.
  float run(const RaddleValue &x, float limit) {
    called.clear();
    spy::interfere = [&](const std::string &function) {
      ++called[function];
      return CUDA_SUCCESS;
    };
    EXPECT_EQ(call(program, {x, scalar(limit)}), "ok");
    spy::interfere = nullptr;
    return fetch(y)[0];
  }

  void beginCapture(unsigned flags) {
    DRIVE(cuStreamCreate, &stream, flags);
    DRIVE(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  }

  /// Expects the capture to be alive.
  void endCapture() {
    CUgraph graph = nullptr;
    ASSERT_EQ(DRIVE(cuStreamEndCapture, stream, &graph), CUDA_SUCCESS);
    EXPECT_EQ(DRIVE(cuGraphInstantiate, &captured, graph, 0), CUDA_SUCCESS);
    DRIVE(cuGraphDestroy, graph);
  }

  /// Captures a call, and returns what it said.
  std::string capture(RaddleProgram *callee,
                      const std::vector<RaddleValue> &arguments) {
    beginCapture(CU_STREAM_NON_BLOCKING);
    call.options.stream = stream;
    call.options.flags = 0;
    std::string said = call(callee, arguments);
    endCapture();
    return said;
  }

  std::string replay(const RaddleValue &x, float value) {
    EXPECT_EQ(outcome(raddleCopyToDevice(device, x.data, &value, 4, stream)),
              "ok");
    EXPECT_EQ(DRIVE(cuGraphLaunch, captured, stream), CUDA_SUCCESS);
    return outcome(raddleWait(device, stream));
  }

  RaddleProgram *program = nullptr;
  RaddleValue y = {};
  Call call{1};
  std::map<std::string, int> called;
  CUstream stream = nullptr;
  CUgraphExec captured = nullptr;
};

TEST_F(Graphs, ReplaysARunOfLaunchesThatComesAgain) {
  RaddleValue x = tensor({1}), other = tensor({10});
  EXPECT_EQ(run(x, 0), 5);
  EXPECT_EQ(called["cuLaunchKernelEx"], 4);
  EXPECT_EQ(run(x, 0), 5);
  EXPECT_EQ(called["cuGraphInstantiateWithFlags"], 1);

  EXPECT_EQ(run(other, 0), 14);
  EXPECT_EQ(called["cuLaunchKernelEx"] + called["cuGraphCreate"], 0);
  EXPECT_EQ(called["cuGraphExecNodeSetParams"], 1);
  EXPECT_EQ(called["cuGraphLaunch"], 1);
  EXPECT_EQ(call.statistics.launches, 4U);
}

TEST_F(Graphs, BuildsALoopOnceAndUpdatesIt) {
  RaddleValue x = tensor({1});
  EXPECT_EQ(run(x, 100), 128);
  EXPECT_EQ(call.statistics.hostSyncs, 1U);
  // Each step is followed by the kernel that steers.
  EXPECT_EQ(call.statistics.launches, 2U * 8);

  EXPECT_EQ(run(x, 100), 128);
  EXPECT_EQ(called["cuGraphCreate"] + called["cuGraphExecNodeSetParams"], 0);
  EXPECT_EQ(run(x, 1000), 1024);
  EXPECT_EQ(called["cuGraphCreate"], 0);
  EXPECT_EQ(called["cuGraphExecNodeSetParams"], 2);
}

TEST_F(Graphs, BuildsAgainIfAnUpdateIsRefused) {
  RaddleValue x = tensor({1});
  EXPECT_EQ(run(x, 100), 128);
  spy::interfere = [](const std::string &function) {
    return function == "cuGraphExecNodeSetParams" ? CUDA_ERROR_INVALID_VALUE
                                                  : CUDA_SUCCESS;
  };
  EXPECT_EQ(call(program, {x, scalar(3)}), "ok");
  EXPECT_THAT(fetch(y), ElementsAre(4));
}

TEST_F(Graphs, TheHostSteersIfTheGraphIsNotSupported) {
  RaddleValue x = tensor({1});
  spy::interfere = [](const std::string &function) {
    return function == "cuGraphInstantiateWithFlags" ? CUDA_ERROR_NOT_SUPPORTED
                                                     : CUDA_SUCCESS;
  };
  EXPECT_EQ(call(program, {x, scalar(100)}), "ok");
  EXPECT_THAT(fetch(y), ElementsAre(128));
  EXPECT_EQ(run(x, 3), 4);
  EXPECT_EQ(called["cuGraphCreate"], 0);
}

TEST_F(Graphs, TheHostSteersOnAnOlderDriver) {
  SIMULATOR(raddleSimSetDriverVersion)(12000);
  raddleDeviceRelease(device);
  ASSERT_EQ(outcome(raddleDeviceOpen(RADDLE_SPY, 0, &device)), "ok");
  program = load("steered");
  RaddleValue x = tensor({1});
  EXPECT_EQ(run(x, 100), 128);
  EXPECT_EQ(called["cuGraphCreate"], 0);
  EXPECT_EQ(call.statistics.launches, 8U);
  EXPECT_GE(call.statistics.hostSyncs, 8U);
  EXPECT_THAT(capture(program, {x, scalar(100)}), HasSubstr("driver 570"));
}

TEST_F(Graphs, ACapturedLoopReadsItsInputAtEachReplay) {
  RaddleValue x = tensor({1});
  ASSERT_EQ(capture(program, {x, scalar(100)}), "ok");
  EXPECT_THAT(fetch(y), ElementsAre(0));
  EXPECT_EQ(replay(x, 3), "ok");
  EXPECT_THAT(fetch(y), ElementsAre(192));

  // No later call gets the graph's temporaries.
  std::vector<RaddleValue> others;
  while (others.size() < 4)
    others.push_back(tensor(std::vector<float>(1 + others.size() % 2, 7)));
  EXPECT_EQ(replay(x, 25), "ok");
  EXPECT_THAT(fetch(y), ElementsAre(100));
  for (const RaddleValue &other : others)
    EXPECT_EQ(fetch(other)[0], 7);
}

TEST_F(Graphs, AWaitReportsAFailureInACapturedCall) {
  RaddleValue x = tensor({1});
  ASSERT_EQ(capture(program, {x, scalar(0)}), "ok");
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(replay(x, -9), "model.py:3:1: it is negative");
    EXPECT_EQ(replay(x, 2), "ok");
    EXPECT_THAT(fetch(y), ElementsAre(6));
  }
}

TEST_F(Graphs, ACallThatMustWaitSaysSoAndLeavesTheCaptureAlive) {
  call.results.assign(3, {});
  EXPECT_THAT(capture(load("update"), {tensor({1, 2, 3, 4}), tensor({})}),
              HasSubstr("must wait for the device"));
}

TEST_F(Graphs, ALoadLeavesACaptureAlive) {
  beginCapture(CU_STREAM_DEFAULT);
  RaddleProgram *update = load("update");
  endCapture();
  RaddleValue x = tensor({1, 2, 3, 4});
  ASSERT_EQ(Call(3)(update, {x, tensor({})}), "ok");
  EXPECT_THAT(fetch(x), ElementsAre(11, 22, 33, 44));
}

TEST_F(Graphs, AColdCallOnAnotherStreamLeavesACaptureAlive) {
  RaddleValue x = tensor({1});
  beginCapture(CU_STREAM_NON_BLOCKING);
  call.options.flags = 0;
  EXPECT_EQ(call(program, {x, scalar(100)}), "ok");
  endCapture();
  EXPECT_THAT(fetch(y), ElementsAre(128));
}

TEST_F(Graphs, AProgramWhoseCallsAllWaitedCanGoDuringACapture) {
  EXPECT_EQ(run(tensor({1}), 100), 128);
  beginCapture(CU_STREAM_NON_BLOCKING);
  raddleProgramRelease(std::exchange(programs.back(), nullptr));
  endCapture();
  EXPECT_EQ(liveObjects()["modules"], 0U);
}

} // namespace
