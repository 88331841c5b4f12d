//===- Fixture.h - A device for each test of the runtime --------*- C++ -*-===//

#ifndef RADDLE_TEST_RUNTIME_FIXTURE_H
#define RADDLE_TEST_RUNTIME_FIXTURE_H

#include "runtime/raddle.h"
#include "simulator/raddle_sim.h"
#include "test/runtime/SpyDriver.h"

#include <gmock/gmock.h>
#include <map>
#include <string>
#include <vector>

#define SIMULATOR(name)                                                        \
  reinterpret_cast<decltype(&name)>(spy::findInSimulator(QUOTE(name)))
#define QUOTE(name) #name

using testing::ElementsAre;
using testing::HasSubstr;

/// Returns an error's message, or "ok", and releases it.
inline std::string outcome(RaddleError *error) {
  std::string message = error ? raddleErrorMessage(error) : "ok";
  raddleErrorRelease(error);
  return message;
}

inline std::string findArtifact(const std::string &name) {
  return RADDLE_ARTIFACTS "/" + name + ".so";
}

/// What the driver holds for its users, by kind. Kinds with none are left out.
using Objects = std::map<std::string, uint64_t>;

inline Objects liveObjects() {
  RaddleSimObjects live;
  SIMULATOR(raddleSimReadObjects)(&live);
  Objects objects = {{"device bytes", live.deviceBytes},
                     {"device allocations", live.deviceAllocations},
                     {"host allocations", live.hostAllocations},
                     {"modules", live.modules},
                     {"streams", live.streams},
                     {"events", live.events},
                     {"graphs", live.graphs},
                     {"executables", live.executables},
                     {"retains", live.contextRetains},
                     {"pushes", live.contextPushes}};
  std::erase_if(objects, [](const auto &kind) { return !kind.second; });
  return objects;
}

/// Calls the simulator as an application would, with the context current.
template <typename Function, typename... Arguments>
CUresult inContext(Function function, Arguments... arguments) {
  CUcontext context = nullptr;
  SIMULATOR(cuDevicePrimaryCtxRetain)(&context, 0);
  SIMULATOR(cuCtxPushCurrent)(context);
  CUresult result = function(arguments...);
  SIMULATOR(cuCtxPopCurrent)(&context);
  SIMULATOR(cuDevicePrimaryCtxRelease)(0);
  return result;
}
#define DRIVE(name, ...) inContext(SIMULATOR(name), __VA_ARGS__)

/// Without a retain of the test's own, the runtime's last release would reset
/// the context, and so hide what it had leaked.
inline void retainContext() {
  CUcontext context = nullptr;
  SIMULATOR(cuInit)(0);
  SIMULATOR(cuDevicePrimaryCtxRetain)(&context, 0);
}

/// Leaves the simulator as it is in a new process.
inline void resetSimulator() {
  spy::interfere = nullptr;
  SIMULATOR(raddleSimFailCall)(0, CUDA_SUCCESS);
  SIMULATOR(raddleSimClearFault)();
  SIMULATOR(raddleSimSetArch)("sm_90");
  SIMULATOR(raddleSimSetMemory)(0);
  SIMULATOR(raddleSimSetDriverVersion)(CUDA_VERSION);
  for (uint64_t retains = liveObjects()["retains"]; retains; --retains)
    SIMULATOR(cuDevicePrimaryCtxRelease)(0);
}

/// Fails any test after which the driver still holds something.
class Runtime : public testing::Test {
protected:
  void SetUp() override {
    resetSimulator();
    retainContext();
    ASSERT_EQ(outcome(raddleDeviceOpen(RADDLE_SPY, 0, &device)), "ok");
  }

  void TearDown() override {
    spy::interfere = nullptr;
    raddleDeviceRelease(device);
    for (RaddleProgram *program : programs)
      raddleProgramRelease(program);
    EXPECT_EQ(liveObjects(), (Objects{{"retains", 1}}));
    resetSimulator();
  }

  std::string tryLoad(const std::string &name, uint32_t flags = 0) {
    RaddleArtifact *artifact = nullptr;
    RaddleError *error =
        raddleArtifactOpen(findArtifact(name).c_str(), &artifact);
    if (!error)
      error =
          raddleProgramLoad(device, artifact, flags, &programs.emplace_back());
    raddleArtifactRelease(artifact);
    return outcome(error);
  }

  RaddleProgram *load(const std::string &name) {
    EXPECT_EQ(tryLoad(name), "ok");
    return programs.back();
  }

  static RaddleValue scalar(float number) {
    RaddleValue value = blank(RADDLE_F32, RADDLE_SCALAR);
    value.f32 = number;
    return value;
  }

  static RaddleValue integer(int64_t number) {
    RaddleValue value = blank(RADDLE_I64, RADDLE_SCALAR);
    value.i64 = number;
    return value;
  }

  /// Puts `elements` on the device, `skew` bytes past an aligned address.
  RaddleValue tensor(const std::vector<float> &elements, size_t skew = 0) {
    RaddleValue value = blank(RADDLE_F32, 1);
    value.shape[0] = elements.size();
    size_t bytes = elements.size() * sizeof(float);
    EXPECT_EQ(
        outcome(raddleAllocate(device, skew + bytes, nullptr, &value.data)),
        "ok");
    value.data = static_cast<char *>(value.data) + skew;
    EXPECT_EQ(outcome(raddleCopyToDevice(device, value.data, elements.data(),
                                         bytes, nullptr)),
              "ok");
    return value;
  }

  std::vector<float> fetch(const RaddleValue &value,
                           RaddleStream stream = nullptr) {
    std::vector<float> elements(value.shape[0]);
    EXPECT_EQ(
        outcome(raddleCopyToHost(device, elements.data(), value.data,
                                 elements.size() * sizeof(float), stream)),
        "ok");
    return elements;
  }

  struct Call {
    explicit Call(size_t numResults) : results(numResults) {
      options.size = sizeof(options);
      options.flags = RADDLE_CALL_WAIT;
      options.statistics = &statistics;
      statistics.size = sizeof(statistics);
    }

    std::string operator()(RaddleProgram *program,
                           const std::vector<RaddleValue> &arguments) {
      return outcome(raddleCall(program, 0, arguments.data(), arguments.size(),
                                results.data(), results.size(), &options));
    }

    std::vector<RaddleValue> results;
    RaddleCallOptions options = {};
    RaddleStatistics statistics = {};
  };

  RaddleDevice *device = nullptr;
  std::vector<RaddleProgram *> programs;

private:
  static RaddleValue blank(RaddleElementType element, int rank) {
    RaddleValue value = {};
    value.element = element;
    value.rank = rank;
    return value;
  }
};

#endif // RADDLE_TEST_RUNTIME_FIXTURE_H
