//===- DriverTest.cpp - The driver API around the kernels -----------------===//

#include "simulator/raddle_sim.h"
#include "test/simulator/Harness.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <tuple>

using namespace raddle::test;

namespace {

class Driver : public testing::Test {
protected:
  void SetUp() override { resetDevice(); }

  void load(const std::string &body, const Options &options = {}) {
    ASSERT_EQ(cuModuleLoadData(&module, moduleWith(body, options).c_str()),
              CUDA_SUCCESS);
    ASSERT_EQ(cuModuleGetFunction(&function, module, "test"), CUDA_SUCCESS);
  }

  CUresult launch(CUdeviceptr buffer, unsigned sharedBytes = 0) {
    CUtensorMap map{};
    std::array<void *, 2> parameters{&buffer, &map};
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, sharedBytes, nullptr,
                          parameters.data(), nullptr);
  }

  CUmodule module = nullptr;
  CUfunction function = nullptr;
};

} // namespace

static int attribute(CUdevice_attribute which) {
  int value = 0;
  EXPECT_EQ(cuDeviceGetAttribute(&value, which, 0), CUDA_SUCCESS);
  return value;
}

TEST_F(Driver, PosesAsEachArchitecture) {
  for (const auto &[name, minor, multiprocessors, sharedKiB] :
       {std::tuple{"sm_80", 0, 108, 163},
        {"sm_86", 6, 82, 99},
        {"sm_90", 0, 132, 227}}) {
    ASSERT_EQ(raddleSimSetArch(name), 0);
    EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), minor);
    EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
              multiprocessors);
    EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
              sharedKiB << 10);
  }
  EXPECT_EQ(raddleSimSetArch("sm_75"), 1);
}

TEST_F(Driver, RefusesCubinsAndPtxForALaterGpu) {
  EXPECT_EQ(cuModuleLoadData(&module, "\177ELF\2\1"),
            CUDA_ERROR_NO_BINARY_FOR_GPU);
  raddleSimSetArch("sm_86");
  std::array<char, 100> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER,
                     CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values{log.data(),
                               reinterpret_cast<void *>(log.size())};
  EXPECT_EQ(cuModuleLoadDataEx(&module, moduleWith("").c_str(), options.size(),
                               options.data(), values.data()),
            CUDA_ERROR_INVALID_PTX);
  EXPECT_STREQ(log.data(), "PTX for sm_90a cannot run on sm_86");
  EXPECT_EQ(cuModuleLoadData(
                &module, replaced(moduleWith(""), "sm_90a", "sm_80").c_str()),
            CUDA_SUCCESS);
}

TEST_F(Driver, RefusesAModuleThatIsCutShort) {
  const std::string whole = moduleWith("{ mov.b64 {%r0, _}, %d0; }");
  for (size_t size = whole.find(".entry"); size <= whole.rfind('}'); size += 37)
    EXPECT_EQ(cuModuleLoadData(&module, whole.substr(0, size).c_str()),
              CUDA_ERROR_INVALID_PTX);
}

TEST_F(Driver, MuchSharedMemoryNeedsAnOptIn) {
  load("st.shared.u32 [base+200000], 0;");
  const auto which = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  EXPECT_EQ(launch(0, 227 << 10), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuFuncSetAttribute(function, which, (227 << 10) + 1),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuFuncSetAttribute(function, which, 227 << 10), CUDA_SUCCESS);
  EXPECT_EQ(launch(0, 227 << 10), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);

  int blocks = 0;
  cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 128,
                                              100 << 10);
  EXPECT_EQ(blocks, 2);
  cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 384, 0);
  EXPECT_EQ(blocks, 5);
}

TEST_F(Driver, AFaultComesOutOfEveryLaterCall) {
  load("st.global.u32 [buffer], 0;");
  CUdeviceptr freed = 0;
  ASSERT_EQ(cuMemAlloc(&freed, 4), CUDA_SUCCESS);
  ASSERT_EQ(cuMemFree(freed), CUDA_SUCCESS);
  EXPECT_EQ(launch(freed), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(launch(freed), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemAlloc(&freed, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  const char *name = nullptr;
  cuGetErrorName(CUDA_ERROR_ILLEGAL_ADDRESS, &name);
  EXPECT_STREQ(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
  raddleSimClearFault();
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
}

TEST_F(Driver, KernelsReachMappedHostMemoryAndModuleGlobals) {
  load("ld.global.u32 %r0, [answer]; st.global.u32 [buffer], %r0;",
       {.declarations = ".global .u32 answer;"});
  void *host = nullptr;
  CUdeviceptr mapped = 0, answer = 0;
  ASSERT_EQ(cuMemHostAlloc(&host, 4, CU_MEMHOSTALLOC_DEVICEMAP), CUDA_SUCCESS);
  ASSERT_EQ(cuMemHostGetDevicePointer(&mapped, host, 0), CUDA_SUCCESS);
  ASSERT_EQ(cuModuleGetGlobal(&answer, nullptr, module, "answer"),
            CUDA_SUCCESS);
  cuMemsetD32(answer, 42, 1);
  launch(mapped);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_EQ(*static_cast<uint32_t *>(host), 42U);
  RaddleSimCounters counters;
  raddleSimReadCounters(&counters);
  EXPECT_EQ(counters.mappedBytes, 4U);
  EXPECT_EQ(cuMemFreeHost(host), CUDA_SUCCESS);
}

TEST_F(Driver, FreshMemoryHoldsGarbage) {
  CUdeviceptr buffer = 0;
  Words words(4);
  ASSERT_EQ(cuMemAlloc(&buffer, 16), CUDA_SUCCESS);
  ASSERT_EQ(cuMemcpyDtoH(words.data(), buffer, 16), CUDA_SUCCESS);
  EXPECT_NE(words, Words(4));
  EXPECT_EQ(buffer % 256, 0U);
}

TEST_F(Driver, RefusesBadPointersAndStaleHandles) {
  CUdeviceptr buffer = 0;
  ASSERT_EQ(cuMemAlloc(&buffer, 16), CUDA_SUCCESS);
  EXPECT_EQ(cuMemsetD8(buffer + 1, 0, 16), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoD(buffer + 4, buffer, 8), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(buffer + 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(buffer), CUDA_SUCCESS);
  EXPECT_EQ(cuMemFree(buffer), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAlloc(&buffer, size_t{1} << 40), CUDA_ERROR_OUT_OF_MEMORY);

  CUstream stream = nullptr;
  ASSERT_EQ(cuStreamCreate(&stream, 0), CUDA_SUCCESS);
  ASSERT_EQ(cuStreamDestroy(stream), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_HANDLE);
  load("");
  ASSERT_EQ(cuModuleUnload(module), CUDA_SUCCESS);
  EXPECT_EQ(launch(0), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, FailsTheCallThatItIsToldTo) {
  CUdeviceptr buffer = 0;
  uint32_t word = 0;
  raddleSimFailCall(3, CUDA_ERROR_UNKNOWN);
  ASSERT_EQ(cuMemAlloc(&buffer, 4), CUDA_SUCCESS);
  // Neither a control function nor the wait inside a copy counts as a call.
  raddleSimResetCounters();
  EXPECT_EQ(cuMemcpyHtoD(buffer, &word, 4), CUDA_SUCCESS);
  EXPECT_EQ(cuMemsetD32(buffer, 7, 1), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(cuMemcpyDtoH(&word, buffer, 4), CUDA_SUCCESS);
  EXPECT_EQ(word, 0U);

  raddleSimFailCall(1, CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(cuMemsetD32(buffer, 7, 1), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(cuMemFree(buffer), CUDA_SUCCESS);
}

static RaddleSimObjects live() {
  RaddleSimObjects objects{};
  raddleSimReadObjects(&objects);
  return objects;
}

TEST_F(Driver, HasTheMemoryThatItIsGiven) {
  raddleSimSetMemory(live().deviceBytes + 100);
  CUdeviceptr buffer = 0;
  void *host = nullptr;
  size_t free = 0, total = 0;
  EXPECT_EQ(cuMemAlloc(&buffer, 60), CUDA_SUCCESS);
  EXPECT_EQ(cuMemGetInfo(&free, &total), CUDA_SUCCESS);
  EXPECT_EQ(free, 40U);
  EXPECT_EQ(cuMemAlloc(&buffer, 41), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuMemAlloc(&buffer, 40), CUDA_SUCCESS);
  EXPECT_EQ(cuMemAllocHost(&host, 1000), CUDA_SUCCESS);
  raddleSimSetMemory(0);
}

TEST_F(Driver, CountsItsObjectsUntilTheLastReleaseResetsTheContext) {
  auto counts = [] {
    const RaddleSimObjects all = live();
    return std::array{all.deviceBytes,     all.deviceAllocations,
                      all.hostAllocations, all.modules,
                      all.streams,         all.events,
                      all.graphs,          all.executables};
  };
  while (live().contextRetains)
    cuDevicePrimaryCtxRelease(0);
  resetDevice();
  CUdeviceptr buffer = 0;
  void *host = nullptr;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  cuMemAlloc(&buffer, 5);
  cuMemAlloc(&buffer, 7);
  cuMemAllocHost(&host, 4);
  load("");
  cuStreamCreate(&stream, 0);
  cuEventCreate(&event, 0);
  cuGraphCreate(&graph, 0);
  cuGraphInstantiate(&executable, graph, 0);
  EXPECT_EQ(counts(), (std::array<uint64_t, 8>{12, 2, 1, 1, 1, 1, 1, 1}));

  ASSERT_EQ(cuDevicePrimaryCtxRelease(0), CUDA_SUCCESS);
  EXPECT_EQ(counts(), (std::array<uint64_t, 8>{}));
  resetDevice();
  EXPECT_EQ(cuMemsetD8(buffer, 0, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(0), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, RefusesUnknownFlags) {
  void *host = nullptr;
  CUdeviceptr mapped = 0;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  EXPECT_EQ(cuMemHostAlloc(&host, 4, 8), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(cuMemAllocHost(&host, 4), CUDA_SUCCESS);
  EXPECT_EQ(cuMemHostGetDevicePointer(&mapped, host, 1),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuStreamCreate(&stream, 2), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(cuEventCreate(&event, 0), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamWaitEvent(nullptr, event, CU_EVENT_WAIT_EXTERNAL),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, EachThreadNeedsACurrentContext) {
  std::thread([] {
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
  }).join();
}

TEST_F(Driver, EventsMustBeRecordedBeforeTheyAreCompared) {
  CUevent event = nullptr;
  float milliseconds = 1;
  ASSERT_EQ(cuEventCreate(&event, 0), CUDA_SUCCESS);
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, event),
            CUDA_ERROR_INVALID_HANDLE);
  cuEventRecord(event, nullptr);
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, event),
            CUDA_ERROR_NOT_READY);
  cuEventSynchronize(event);
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, event), CUDA_SUCCESS);
  EXPECT_EQ(milliseconds, 0);
  EXPECT_EQ(cuEventDestroy(event), CUDA_SUCCESS);
}
