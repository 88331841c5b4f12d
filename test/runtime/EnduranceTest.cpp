//===- EnduranceTest.cpp - Memory stays flat over many calls --------------===//

#include "test/runtime/Fixture.h"

#include <array>
#include <cstdlib>
#include <malloc.h>
#include <thread>
#include <utility>

namespace {

class Endurance : public Runtime {
protected:
  static constexpr int kThreads = 8, kKinds = 5;

  void SetUp() override {
    Runtime::SetUp();
    scale = load("scale");
    checks = load("checks");
    steered = load("steered");
    one = tensor({1});
    good = tensor({1, 2});
    bad = tensor({1, -2});
  }

  /// Makes a call of one kind that does not wait, and checks what it gives.
  void callOnce(int kind, CUstream stream) {
    struct Case {
      RaddleProgram *program;
      std::vector<RaddleValue> arguments;
      std::vector<float> values;
    };
    const std::array<Case, kKinds> cases = {
        {{scale, {scalar(3), good}, {9, 18}},
         {steered, {one, scalar(0)}, {5}},
         {steered, {one, scalar(2)}, {2}},
         {steered, {one, scalar(4)}, {4}},
         {checks, {bad, integer(1)}, {}}}};
    const auto &[program, arguments, values] = cases[kind];
    Call call(program == checks ? 2 : 1);
    call.options.stream = stream;
    call.options.flags = 0;
    std::string said = call(program, arguments);
    if (said == "ok" && program == checks)
      said = outcome(raddleWait(device, stream));
    ASSERT_EQ(said, program == checks ? "model.py:8:3: the second is negative"
                                      : "ok");
    if (program != checks)
      ASSERT_EQ(fetch(call.results[0], stream), values);
    ASSERT_EQ(outcome(raddleFree(device, call.results[0].data, stream)), "ok");
  }

  /// Queues a call that might fail, and leaves it to others to wait for it.
  void callAndLeave(RaddleProgram *program, const RaddleValue &x,
                    CUstream stream) {
    Call call(2);
    call.options.stream = stream;
    call.options.flags = 0;
    ASSERT_EQ(call(program, {x, integer(1)}), "ok");
    ASSERT_EQ(outcome(raddleFree(device, call.results[0].data, stream)), "ok");
  }

  RaddleProgram *scale = nullptr, *checks = nullptr, *steered = nullptr;
  RaddleValue one = {}, good = {}, bad = {};
};

} // namespace

/// A sanitizer's heap does not show here.
static int64_t heapBytes() {
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

TEST_F(Endurance, CallsFromEightThreadsKeepMemoryFlat) {
  const int calls = std::getenv("RADDLE_SANITIZED") ? 10000 : 100000;
  std::array<CUstream, kThreads> streams = {};
  for (CUstream &stream : streams)
    DRIVE(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  auto run = [&](int callsEach) {
    std::vector<std::jthread> threads;
    for (CUstream stream : streams)
      threads.emplace_back([&, stream] {
        for (int index = 0; index < callsEach && !HasFailure(); ++index)
          callOnce(index % kKinds, stream);
      });
  };

  // Each thread gets a mailbox, however seldom they happen to need them at
  // once.
  for (CUstream stream : streams)
    callAndLeave(checks, bad, stream);
  for (CUstream stream : streams)
    EXPECT_THAT(outcome(raddleWait(device, stream)), HasSubstr("the second"));
  run(10 * kKinds);
  Objects before = liveObjects();
  int64_t heapBefore = heapBytes();
  run(calls / kThreads);
  int64_t growth = heapBytes() - heapBefore;
  RecordProperty("heap growth", growth);
  EXPECT_EQ(liveObjects(), before);
  EXPECT_LT(growth, 64 << 10);
  for (CUstream stream : streams)
    DRIVE(cuStreamDestroy, stream);
}

TEST_F(Endurance, StreamsThatComeAndGoLeaveFewMailboxes) {
  CUstream failed = nullptr;
  DRIVE(cuStreamCreate, &failed, CU_STREAM_NON_BLOCKING);
  callAndLeave(checks, bad, failed);
  for (int round = 0; round < 1500 && !HasFailure(); ++round) {
    CUstream stream = nullptr;
    DRIVE(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    callAndLeave(checks, good, stream);
    DRIVE(cuStreamSynchronize, stream);
    DRIVE(cuStreamDestroy, stream);
  }
  EXPECT_LE(liveObjects()["host allocations"], 1025U);
  EXPECT_THAT(outcome(raddleWait(device, failed)), HasSubstr("the second"));
  DRIVE(cuStreamDestroy, failed);
}

TEST_F(Endurance, StreamsThatComeAndGoLeaveFewBlocks) {
  for (int round = 0; round < 20000 && !HasFailure(); ++round) {
    CUstream stream = nullptr;
    void *data = nullptr;
    DRIVE(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    EXPECT_EQ(outcome(raddleAllocate(device, 4, stream, &data)), "ok");
    EXPECT_EQ(outcome(raddleFree(device, data, stream)), "ok");
    DRIVE(cuStreamDestroy, stream);
  }
  EXPECT_LT(liveObjects()["device allocations"], 17000U);
}

TEST_F(Endurance, ProgramsThatComeAndGoLeaveNothing) {
  Objects first;
  for (int round = 0; round < 5; ++round) {
    callAndLeave(load("checks"), good, nullptr);
    raddleProgramRelease(std::exchange(programs.back(), nullptr));
    if (round == 0)
      first = liveObjects();
  }
  EXPECT_EQ(liveObjects(), first);
}
