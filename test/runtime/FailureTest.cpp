//===- FailureTest.cpp - Each driver call fails in turn -------------------===//
//
// A `Life` uses the whole C API, from opening a device to releasing it. It is
// lived once for each driver call that it makes, with that call failing, and
// once for each amount of memory that is too little.
//
//===----------------------------------------------------------------------===//

#include "runtime/Driver.h"
#include "test/runtime/Fixture.h"

#include <functional>
#include <set>
#include <thread>
#include <utility>

using testing::IsEmpty;

namespace {

class Life {
public:
  /// `recover` is shown each error, and says whether to try that step again.
  explicit Life(std::function<bool(const std::string &)> recover)
      : recover(std::move(recover)) {}

  /// Returns whether it came to its end, with the right values all the way.
  bool live(bool hasGraphs) {
    bool isWhole =
        step([&] { return raddleDeviceOpen(RADDLE_SPY, 0, &device); }) &&
        begin() && callEverything(100, 176) && callEverything(100, 176) &&
        callEverything(30, 44) && callStraight() && callStraight() &&
        (!hasGraphs || callInCapture()) && end();
    isReleasing = true;
    raddleProgramRelease(everything);
    raddleProgramRelease(steered);
    raddleDeviceRelease(device);
    if (stream)
      DRIVE(cuStreamDestroy, stream);
    return isWhole;
  }

  /// Whether it is in a function that cannot report an error.
  bool isReleasing = false;
  /// What the pool had not got back after all was freed.
  uint64_t lostBlocks = 0;

private:
  bool step(const std::function<RaddleError *()> &attempt) {
    std::string said = outcome(attempt());
    if (said == "ok" || !recover(said))
      return said == "ok";
    said = outcome(attempt());
    EXPECT_EQ(said, "ok") << "when it was tried again";
    return said == "ok";
  }

  bool load(const char *name, RaddleProgram *&program) {
    RaddleArtifact *artifact = nullptr;
    EXPECT_EQ(
        outcome(raddleArtifactOpen(findArtifact(name).c_str(), &artifact)),
        "ok");
    bool isLoaded =
        step([&] { return raddleProgramLoad(device, artifact, 0, &program); });
    raddleArtifactRelease(artifact);
    return isLoaded;
  }

  static const char *copy(void *, RaddleStream stream, const RaddleValue *from,
                          size_t, const RaddleValue *to, size_t) {
    DRIVE(cuMemcpyDtoDAsync, CUdeviceptr(to->data), CUdeviceptr(from->data), 16,
          stream);
    return nullptr;
  }

  /// The input is misaligned, so that calls copy it.
  bool begin() {
    const float input[] = {0, 1, 2, 3, 4};
    raddleDeviceRegister(device, "copy", copy, nullptr);
    DRIVE(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return load("everything", everything) && load("steered", steered) &&
           step([&] {
             return raddleAllocate(device, sizeof(input), nullptr, &memory);
           }) &&
           step([&] {
             return raddleCopyToDevice(device, memory, input, sizeof(input),
                                       nullptr);
           }) &&
           step([&] { return raddleOrderStreams(device, nullptr, stream); });
  }

  RaddleError *call(RaddleProgram *program, float limit, uint64_t flags) {
    RaddleValue arguments[2] = {};
    arguments[0].element = arguments[1].element = RADDLE_F32;
    arguments[0].rank = 1;
    arguments[0].shape[0] = program == everything ? 4 : 1;
    arguments[0].data = static_cast<float *>(memory) + 1;
    arguments[1].rank = RADDLE_SCALAR;
    arguments[1].f32 = limit;
    RaddleCallOptions options = {sizeof(options), flags, stream, {}, {}};
    results[0] = results[1] = {};
    RaddleError *error = raddleCall(program, 0, arguments, 2, results,
                                    program == everything ? 2 : 1, &options);
    EXPECT_EQ(error != nullptr, results[0].data == nullptr);
    return error;
  }

  /// Compares the first result, and frees it.
  bool takeResult(const std::vector<float> &expected) {
    std::vector<float> values(expected.size());
    if (!step([&] {
          return raddleCopyToHost(device, values.data(), results[0].data,
                                  values.size() * sizeof(float), stream);
        }))
      return false;
    EXPECT_EQ(values, expected);
    return step([&] { return raddleFree(device, results[0].data, stream); });
  }

  bool callEverything(float limit, float first) {
    if (!step([&] { return call(everything, limit, RADDLE_CALL_WAIT); }))
      return false;
    EXPECT_EQ(results[1].f32, first);
    return takeResult({first, 2 * first, 3 * first, 4 * first});
  }

  bool callStraight() {
    return step([&] { return call(steered, 0, 0); }) &&
           step([&] { return raddleWait(device, stream); }) && takeResult({5});
  }

  bool callInCapture() {
    auto captureAndLaunch = [&] {
      CUresult begun =
          DRIVE(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
      RaddleError *error = call(steered, 100, 0);
      CUgraph graph = nullptr;
      CUgraphExec executable = nullptr;
      if (begun != CUDA_SUCCESS ||
          DRIVE(cuStreamEndCapture, stream, &graph) != CUDA_SUCCESS)
        return error;
      if (!error &&
          DRIVE(cuGraphInstantiate, &executable, graph, 0) == CUDA_SUCCESS) {
        DRIVE(cuGraphLaunch, executable, stream);
        DRIVE(cuGraphExecDestroy, executable);
      }
      DRIVE(cuGraphDestroy, graph);
      return error;
    };
    return step(captureAndLaunch) && takeResult({128});
  }

  /// Asks for more memory than there is, so that the pool gives up what is
  /// idle.
  RaddleError *emptyPool() {
    void *data = nullptr;
    RaddleError *error = raddleAllocate(device, size_t(1) << 50, stream, &data);
    if (!error || raddleErrorCode(error) != RADDLE_ERROR_OUT_OF_MEMORY)
      return error;
    raddleErrorRelease(error);
    return nullptr;
  }

  bool end() {
    isReleasing = true;
    raddleProgramRelease(std::exchange(everything, nullptr));
    raddleProgramRelease(std::exchange(steered, nullptr));
    isReleasing = false;
    if (!step([&] { return raddleFree(device, memory, stream); }) ||
        !step([&] { return emptyPool(); }))
      return false;
    lostBlocks = liveObjects()["device allocations"];
    // Something is left for the device's release to do.
    return step([&] { return raddleAllocate(device, 4, stream, &memory); });
  }

  std::function<bool(const std::string &)> recover;
  RaddleDevice *device = nullptr;
  RaddleProgram *everything = nullptr, *steered = nullptr;
  CUstream stream = nullptr;
  void *memory = nullptr;
  RaddleValue results[2] = {};
};

/// The parameter is the driver's version.
class Failures : public testing::TestWithParam<int> {
protected:
  void TearDown() override { resetSimulator(); }

  /// Returns what the driver holds afterwards. The life has a thread to itself,
  /// since a failure may leave that with another context or capture mode.
  Objects run(Life &life, bool &isWhole) {
    Objects left;
    SIMULATOR(raddleSimSetDriverVersion)(GetParam());
    std::thread([&] {
      retainContext();
      isWhole = life.live(hasGraphs());
      left = liveObjects();
    }).join();
    resetSimulator();
    if (!--left["retains"])
      left.erase("retains");
    left.erase("device bytes");
    return left;
  }

  bool hasGraphs() const { return GetParam() >= 12080; }

  void failEachCall(CUresult failure, const std::string &failureName);
};

} // namespace

/// Nobody can give back what the driver has refused to take.
static Objects lostByFailureOf(const std::string &function) {
  static const std::map<std::string, std::string> kinds = {
      {"cuCtxPopCurrent", "pushes"},
      {"cuDevicePrimaryCtxRelease", "retains"},
      {"cuEventDestroy", "events"},
      {"cuGraphDestroy", "graphs"},
      {"cuGraphExecDestroy", "executables"},
      {"cuMemFree", "device allocations"},
      {"cuMemFreeHost", "host allocations"},
      {"cuModuleUnload", "modules"},
      {"cuStreamDestroy", "streams"}};
  auto found = kinds.find(function);
  return found == kinds.end() ? Objects() : Objects{{found->second, 1}};
}

/// Whether the runtime has another way: the PTX, the thread's own capture mode,
/// or a new graph for one that it could not update.
static bool isDispensable(const std::string &function,
                          const std::string &next) {
  return function == "cuModuleLoadDataEx" ||
         function == "cuThreadExchangeStreamCaptureMode" ||
         next == "cuGraphExecDestroy";
}

void Failures::failEachCall(CUresult failure, const std::string &failureName) {
  const bool sticks = failure != CUDA_ERROR_UNKNOWN;
  std::set<std::string> victims;
  for (int nth = 1; !HasFailure(); ++nth) {
    std::string victim, next;
    bool isReported = false, wasReleasing = false, isWhole = false;
    int errors = 0;
    Life life([&](const std::string &said) {
      EXPECT_THAT(said, HasSubstr(" gave " + failureName)) << nth << victim;
      isReported = true;
      if (sticks)
        EXPECT_THAT(said, HasSubstr("until the process restarts"));
      else
        EXPECT_THAT(said, HasSubstr(victim + " gave")) << nth;
      EXPECT_EQ(++errors, 1) << said;
      return !sticks;
    });
    spy::interfere = [&, calls = 0](const std::string &function) mutable {
      if (function == "cuGetErrorName")
        return CUDA_SUCCESS;
      if (++calls == nth + 1)
        next = function;
      if (calls == nth) {
        victim = function.substr(0, function.find("WithFlags"));
        victims.insert(victim);
        wasReleasing = life.isReleasing;
        SIMULATOR(raddleSimFailCall)(1, failure);
      }
      return CUDA_SUCCESS;
    };
    Objects left = run(life, isWhole);
    SCOPED_TRACE("call " + std::to_string(nth) + ", " + victim);
    if (victim.empty()) {
      EXPECT_TRUE(isWhole);
      EXPECT_THAT(left, IsEmpty());
      RecordProperty("calls", nth - 1);
      break;
    }

    Objects lost = isReported && !sticks ? Objects() : lostByFailureOf(victim);
    EXPECT_TRUE(isReported || wasReleasing || !lost.empty() ||
                isDispensable(victim, next));
    EXPECT_EQ(isWhole, !sticks || !isReported);
    // With no context nothing can be given back, until the context is reset.
    if (wasReleasing && victim == "cuCtxPushCurrent") {
      EXPECT_FALSE(left.contains("retains"));
      continue;
    }
    // A graph takes the body of its loop with it.
    if (victim == "cuGraphDestroy" && left["graphs"] == 2)
      --left["graphs"];
    // The pool keeps an idle block that it could not free, and tries again.
    if (victim == "cuMemFree" && !wasReleasing)
      lost.clear();
    EXPECT_EQ(left, lost);
    EXPECT_LE(life.lostBlocks, lost["device allocations"]);
  }

  std::set<std::string> all;
#define ADD(name) all.insert(#name);
  RADDLE_DRIVER_FUNCTIONS(ADD)
  if (hasGraphs()) {
    RADDLE_GRAPH_FUNCTIONS(ADD)
  }
#undef ADD
  all.erase("cuGetErrorName");
  EXPECT_EQ(victims, all);
}

TEST_P(Failures, EachIsNamedLeaksNothingAndCanBeRetried) {
  failEachCall(CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN");
}

TEST_P(Failures, EachThatSticksSaysSoAndLeaksNothing) {
  failEachCall(CUDA_ERROR_LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED");
}

TEST_P(Failures, AFullDeviceWorksAgainOnceThereIsRoom) {
  std::set<std::string> messages;
  bool wasFull = true;
  for (uint64_t words = 1; wasFull && !HasFailure(); ++words) {
    wasFull = false;
    SCOPED_TRACE(std::to_string(words) + " words of memory");
    Life life([&](const std::string &said) {
      messages.insert(said);
      SIMULATOR(raddleSimSetMemory)(0);
      return wasFull = true;
    });
    SIMULATOR(raddleSimSetMemory)(4 * words);
    bool isWhole = false;
    EXPECT_THAT(run(life, isWhole), IsEmpty());
    EXPECT_TRUE(isWhole);
    EXPECT_EQ(life.lostBlocks, 0U);
  }
  auto lacking = [](int bytes) {
    return "cannot allocate " + std::to_string(bytes) +
           " bytes: cuMemAlloc gave CUDA_ERROR_OUT_OF_MEMORY";
  };
  EXPECT_EQ(messages,
            (std::set{lacking(4), lacking(8), lacking(16), lacking(20)}));
}

INSTANTIATE_TEST_SUITE_P(Drivers, Failures,
                         testing::Values(12000, CUDA_VERSION),
                         testing::PrintToStringParamName());

TEST_F(Runtime, WorksAgainAfterAnExternalFunctionHasFailed) {
  const char *reply = "not today";
  raddleDeviceRegister(
      device, "copy",
      [](void *reply, RaddleStream stream, const RaddleValue *, size_t,
         const RaddleValue *to, size_t) {
        DRIVE(cuMemsetD8Async, CUdeviceptr(to->data), 0, 16, stream);
        return *static_cast<const char **>(reply);
      },
      &reply);
  RaddleProgram *program = load("everything");
  std::vector<RaddleValue> arguments = {tensor({0, 0, 0, 0}), scalar(30)};
  Call call(2);
  EXPECT_EQ(call(program, arguments),
            "the external function 'copy' failed: not today");
  uint64_t bytes = liveObjects()["device bytes"];
  reply = nullptr;
  ASSERT_EQ(call(program, arguments), "ok");
  EXPECT_THAT(fetch(call.results[0]), ElementsAre(40, 80, 120, 160));
  EXPECT_EQ(liveObjects()["device bytes"], bytes);
}
