//===- CallTest.cpp - Calling entries -------------------------------------===//

#include "test/runtime/Fixture.h"

#include <set>
#include <thread>

TEST_F(Runtime, CallsAndCounts) {
  Call call(1);
  ASSERT_EQ(call(load("scale"), {scalar(2), tensor({1, 2, 3})}), "ok");
  EXPECT_THAT(fetch(call.results[0]), ElementsAre(4, 8, 12));
  EXPECT_EQ(call.results[0].flags, uint64_t(RADDLE_VALUE_OWNED));
  EXPECT_EQ(call.statistics.launches, 2u);
  EXPECT_EQ(call.statistics.threads, 3u);
  EXPECT_EQ(call.statistics.hostSyncs, 1u);
  EXPECT_EQ(call.statistics.transferBytes, 0u);
  EXPECT_EQ(call.statistics.copyBytes, 0u);
  EXPECT_EQ(call.statistics.tempBytes, 12u);
}

TEST_F(Runtime, TakesAnEmptyTensorWithNoData) {
  RaddleValue empty = tensor({});
  empty.data = nullptr;
  Call call(1);
  ASSERT_EQ(call(load("scale"), {scalar(2), empty}), "ok");
  EXPECT_EQ(call.results[0].shape[0], 0);
  EXPECT_EQ(outcome(raddleFree(device, call.results[0].data, nullptr)), "ok");
  EXPECT_THAT(outcome(raddleFree(device, call.results[0].data, nullptr)),
              HasSubstr("already free"));
}

TEST_F(Runtime, WarmCallOnlyLaunches) {
  RaddleProgram *program = load("scale");
  std::vector<RaddleValue> arguments = {scalar(2), tensor({1, 2, 3})};
  std::set<std::string> called;
  for (int round : {0, 1}) {
    if (round)
      spy::interfere = [&](const std::string &function) {
        called.insert(function);
        return CUDA_SUCCESS;
      };
    Call call(1);
    call.options.flags = 0;
    ASSERT_EQ(call(program, arguments), "ok");
    ASSERT_EQ(outcome(raddleFree(device, call.results[0].data, nullptr)), "ok");
  }
  EXPECT_THAT(called, ElementsAre("cuCtxPopCurrent", "cuCtxPushCurrent",
                                  "cuLaunchKernelEx"));
}

TEST_F(Runtime, RefusesWrongArguments) {
  RaddleProgram *program = load("update");
  RaddleValue x = tensor({1, 2, 3, 4}), y = tensor({1});
  Call call(3);
  EXPECT_EQ(call(program, {x}), "@update takes 2 arguments, but was given 1");
  EXPECT_EQ(Call(1)(program, {x, y}),
            "@update has 3 results, but was given room for 1");
  EXPECT_EQ(
      call(program, {y, x}),
      "argument 0 of @update must be tensor<4xf32>, but is tensor<1xf32>");
  EXPECT_EQ(call(program, {x, scalar(1)}),
            "argument 1 of @update must be tensor<?xf32>, but is f32");
  EXPECT_THAT(call(program, {x, x}),
              HasSubstr("overlap, and argument 0 is written"));

  auto refusal = [&](auto damage) {
    RaddleValue damaged = y;
    damage(damaged);
    return call(program, {x, damaged});
  };
  EXPECT_THAT(refusal([](auto &v) { v.element = RADDLE_F64; }),
              HasSubstr("but is tensor<1xf64>"));
  EXPECT_THAT(refusal([](auto &v) { v.rank = 99; }), HasSubstr("not a valid"));
  EXPECT_THAT(refusal([](auto &v) { v.data = nullptr; }), HasSubstr("no data"));
  EXPECT_THAT(refusal([](auto &v) { v.shape[0] = -1; }),
              HasSubstr("impossible shape -1"));
  EXPECT_THAT(refusal([](auto &v) { v.shape[0] = (1ll << 48) + 1; }),
              HasSubstr("impossible shape"));
}

TEST_F(Runtime, UpdatesInPlaceAndReadsInOneWait) {
  RaddleProgram *program = load("update");
  RaddleValue x = tensor({1, 2, 3, 4}), y = tensor({});
  Call call(3);
  SIMULATOR(raddleSimResetCounters)();
  ASSERT_EQ(call(program, {x, y}), "ok");
  RaddleSimCounters seen;
  SIMULATOR(raddleSimReadCounters)(&seen);
  EXPECT_EQ(call.statistics.hostSyncs, 1u);
  EXPECT_EQ(seen.hostSyncs, 1u);
  EXPECT_EQ(call.statistics.transferBytes, 8u);
  EXPECT_EQ(seen.transferBytes, 8u);

  EXPECT_EQ(call.results[0].data, x.data);
  EXPECT_EQ(call.results[0].flags, 0u);
  EXPECT_EQ(call.results[1].f32, 2);
  EXPECT_EQ(call.results[2].f32, 44);
  EXPECT_THAT(fetch(x), ElementsAre(11, 22, 33, 44));
}

TEST_F(Runtime, StagesAMisalignedArgument) {
  RaddleValue x = tensor({1, 2, 3, 4}, /*skew=*/4);
  Call call(3);
  ASSERT_EQ(call(load("update"), {x, tensor({})}), "ok");
  EXPECT_EQ(call.results[0].data, x.data);
  EXPECT_EQ(call.results[0].flags, 0u);
  EXPECT_THAT(fetch(x), ElementsAre(11, 22, 33, 44));
  EXPECT_EQ(call.statistics.copyBytes, 32u);
}

TEST_F(Runtime, WritesToTheCallersBuffer) {
  RaddleProgram *program = load("scale");
  RaddleValue x = tensor({1, 2, 3});
  for (size_t skew : {0, 4}) {
    Call call(1);
    RaddleValue out = call.results[0] = tensor({0, 0, 0}, skew);
    ASSERT_EQ(call(program, {scalar(2), x}), "ok");
    EXPECT_EQ(call.results[0].data, out.data);
    EXPECT_EQ(call.results[0].flags, 0u);
    EXPECT_THAT(fetch(out), ElementsAre(4, 8, 12));
    EXPECT_EQ(call.statistics.copyBytes, skew ? 12u : 0u);
  }

  Call call(1);
  call.results[0] = tensor({0, 0});
  EXPECT_EQ(call(program, {scalar(2), x}),
            "result 0 of @scale is tensor<3xf32>, but the buffer for it is "
            "tensor<2xf32>");
  call.results[0] = x;
  EXPECT_THAT(call(program, {scalar(2), x}), HasSubstr("overlap"));
}

TEST_F(Runtime, CountsTemporariesWhicheverBufferIsReturned) {
  RaddleProgram *program = load("swap");
  RaddleValue x = tensor({1}), y = tensor({2, 3, 4});
  struct Case {
    int64_t swaps, scratch, extent;
    uint64_t tempBytes;
  };
  for (Case test : {Case{0, 0, 1, 12}, {1, 0, 3, 4}, {3, 2, 3, 8}}) {
    Call call(1);
    ASSERT_EQ(call(program, {x, y, integer(test.swaps), integer(test.scratch)}),
              "ok");
    EXPECT_EQ(fetch(call.results[0]), fetch(test.extent == 1 ? x : y));
    EXPECT_EQ(call.statistics.tempBytes, test.tempBytes);
  }
  EXPECT_THAT(Call(1)(program, {x, y, integer(0), integer(-2)}),
              HasSubstr(":6:8: a tensor has an impossible shape: -2"));
}

namespace {
/// An allocator on top of the pool that knows what it has handed out.
struct Ledger : RaddleAllocator {
  explicit Ledger(RaddleDevice *device) : device(device) {
    user = this;
    allocate = [](void *user, size_t bytes, RaddleStream stream) {
      auto &self = *static_cast<Ledger *>(user);
      void *data = nullptr;
      if (self.live.size() < self.limit &&
          outcome(raddleAllocate(self.device, bytes, stream, &data)) == "ok")
        self.live.insert(data);
      return data;
    };
    free = [](void *user, void *data, RaddleStream stream) {
      auto &self = *static_cast<Ledger *>(user);
      EXPECT_TRUE(self.live.erase(data));
      EXPECT_EQ(outcome(raddleFree(self.device, data, stream)), "ok");
    };
  }

  RaddleDevice *device;
  std::set<void *> live;
  size_t limit = SIZE_MAX;
};
} // namespace

TEST_F(Runtime, UsesTheCallersAllocator) {
  RaddleProgram *program = load("scale");
  Ledger ledger(device);
  Call call(1);
  call.options.allocator = &ledger;
  ledger.limit = 1;
  EXPECT_THAT(call(program, {scalar(2), tensor({1})}),
              HasSubstr("allocator has no 4 bytes"));
  EXPECT_THAT(ledger.live, ElementsAre());
  ledger.limit = 2;
  ASSERT_EQ(call(program, {scalar(2), tensor({1})}), "ok");
  EXPECT_THAT(ledger.live, ElementsAre(call.results[0].data));
  EXPECT_THAT(fetch(call.results[0]), ElementsAre(4));
}

TEST_F(Runtime, ReportsTheFirstFailedCheck) {
  RaddleProgram *program = load("checks");
  const char *first = "model.py:7:3: the first is \"negative\": 100%s ü";
  Ledger ledger(device);
  Call call(2);
  call.options.allocator = &ledger;
  EXPECT_EQ(call(program, {tensor({-1, -1}), integer(1)}), first);
  EXPECT_EQ(call(program, {tensor({-1, 1}), integer(0)}), first);
  EXPECT_EQ(call(program, {tensor({1, -1}), integer(1)}),
            "model.py:8:3: the second is negative");
  EXPECT_EQ(call(program, {tensor({1, 1}), integer(0)}),
            "model.py:9:3: integer division by zero");
  EXPECT_EQ(call.results[0].data, nullptr);
  EXPECT_THAT(ledger.live, ElementsAre());

  ASSERT_EQ(call(program, {tensor({1, 1}), integer(-1)}), "ok");
  EXPECT_EQ(call.results[1].i64, INT64_MIN);
  EXPECT_EQ(call.statistics.hostSyncs, 1u);
}

TEST_F(Runtime, ReportsAQueuedFailureOnceAndOnItsOwnStream) {
  RaddleProgram *checks = load("checks"), *scale = load("scale");
  RaddleValue x = tensor({1, -1});
  auto queueFailure = [&] {
    Call call(2);
    call.options.flags = 0;
    EXPECT_EQ(call(checks, {x, integer(1)}), "ok");
    EXPECT_EQ(call.statistics.hostSyncs, 0u);
  };
  queueFailure();
  EXPECT_EQ(outcome(raddleWait(device, CU_STREAM_PER_THREAD)), "ok");
  EXPECT_THAT(outcome(raddleWait(device, nullptr)), HasSubstr("the second"));
  EXPECT_EQ(outcome(raddleWait(device, nullptr)), "ok");

  queueFailure();
  EXPECT_THAT(Call(1)(scale, {scalar(2), x}), HasSubstr("the second"));
  EXPECT_EQ(Call(1)(scale, {scalar(2), x}), "ok");
}

TEST_F(Runtime, KeepsFreedMemoryOnItsStream) {
  void *first = nullptr, *other = nullptr, *again = nullptr;
  ASSERT_EQ(outcome(raddleAllocate(device, 64, nullptr, &first)), "ok");
  ASSERT_EQ(outcome(raddleFree(device, first, nullptr)), "ok");
  ASSERT_EQ(outcome(raddleAllocate(device, 64, CU_STREAM_PER_THREAD, &other)),
            "ok");
  ASSERT_EQ(outcome(raddleAllocate(device, 60, nullptr, &again)), "ok");
  EXPECT_NE(other, first);
  EXPECT_EQ(again, first);
}

TEST_F(Runtime, GivesIdleMemoryBackWhenTheDeviceIsFull) {
  void *data = nullptr;
  ASSERT_EQ(outcome(raddleAllocate(device, 64, nullptr, &data)), "ok");
  ASSERT_EQ(outcome(raddleFree(device, data, nullptr)), "ok");
  SIMULATOR(raddleSimSetMemory)(4096);
  EXPECT_EQ(outcome(raddleAllocate(device, 4096, nullptr, &data)), "ok");
  EXPECT_EQ(
      outcome(raddleAllocate(device, 1, nullptr, &data)),
      "cannot allocate 1 bytes: cuMemAlloc gave CUDA_ERROR_OUT_OF_MEMORY");
}

TEST_F(Runtime, GivesIdleMemoryToAProgramsConstants) {
  void *data = nullptr;
  SIMULATOR(raddleSimSetMemory)(64);
  ASSERT_EQ(outcome(raddleAllocate(device, 64, nullptr, &data)), "ok");
  EXPECT_THAT(tryLoad("update"), HasSubstr("CUDA_ERROR_OUT_OF_MEMORY"));
  ASSERT_EQ(outcome(raddleFree(device, data, nullptr)), "ok");
  EXPECT_EQ(tryLoad("update"), "ok");
}

TEST_F(Runtime, KnowsBothNamesOfTheDefaultStream) {
  Call call(2);
  call.options.flags = 0;
  ASSERT_EQ(call(load("checks"), {tensor({1, -1}), integer(1)}), "ok");
  EXPECT_THAT(outcome(raddleWait(device, CU_STREAM_LEGACY)),
              HasSubstr("the second"));
}

TEST_F(Runtime, KeepsAFailureFromOtherStreamsWhenItCannotWait) {
  RaddleProgram *program = load("checks");
  RaddleValue good = tensor({1, 2}), bad = tensor({1, -2});
  spy::interfere = [](const std::string &function) {
    return function == "cuStreamSynchronize" ? CUDA_ERROR_UNKNOWN
                                             : CUDA_SUCCESS;
  };
  Call call(2);
  EXPECT_THAT(call(program, {bad, integer(1)}),
              HasSubstr("cuStreamSynchronize gave CUDA_ERROR_UNKNOWN"));
  spy::interfere = nullptr;
  // This stream waits for the default one, where the kernel has yet to fail.
  call.options.stream = CU_STREAM_PER_THREAD;
  EXPECT_EQ(call(program, {good, integer(1)}), "ok");
}

TEST_F(Runtime, SaysThatAKernelsFaultSticks) {
  RaddleProgram *program = load("scale");
  RaddleValue good = tensor({1}), tooShort = tensor({1});
  tooShort.shape[0] = 2;
  for (const RaddleValue &x : {tooShort, good})
    EXPECT_THAT(
        Call(1)(program, {scalar(2), x}),
        HasSubstr("gave CUDA_ERROR_ILLEGAL_ADDRESS; earlier work on the "
                  "GPU has failed, and CUDA gives this error until the "
                  "process restarts"));
}

TEST_F(Runtime, KeepsEachThreadsFailuresApart) {
  RaddleProgram *program = load("checks");
  RaddleValue good = tensor({1, 2}), bad = tensor({1, -2});
  std::vector<std::jthread> threads;
  for (int id = 0; id < 4; ++id)
    threads.emplace_back([&, id] {
      for (int round = 0; round < 50; ++round) {
        Call call(2);
        if (id % 2) {
          EXPECT_THAT(call(program, {bad, integer(1)}), HasSubstr("second"));
          continue;
        }
        ASSERT_EQ(call(program, {good, integer(1)}), "ok");
        EXPECT_THAT(fetch(call.results[0]), ElementsAre(1, 2));
        EXPECT_EQ(outcome(raddleFree(device, call.results[0].data, nullptr)),
                  "ok");
      }
    });
}
