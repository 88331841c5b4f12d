//===- Harness.cpp - Runs a few lines of PTX on the simulator -------------===//

#include "test/simulator/Harness.h"

#include "simulator/raddle_sim.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <string>

namespace raddle::test {

Words tabulate(unsigned count, const std::function<uint32_t(uint32_t)> &make) {
  Words words;
  for (uint32_t index = 0; index < count; ++index)
    words.push_back(make(index));
  return words;
}

void resetDevice() {
  CUcontext context = nullptr;
  ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
  ASSERT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
  raddleSimSetArch("sm_90");
  raddleSimSetChecks(1);
  raddleSimClearFault();
  raddleSimResetCounters();
}

std::string moduleWith(const std::string &body, const Options &options) {
  return R"(.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
)" + options.declarations +
         R"(
.visible .entry test(.param .u64 first, .param .align 64 .b8 second[128])
)" + options.directives +
         R"({
  .reg .pred %p<8>;
  .reg .b16 %h<8>;
  .reg .b32 %r<32>, thread, block, base, slot;
  .reg .b64 %d<8>, buffer, mine, map;
  ld.param.u64 buffer, [first];
  mov.u64 map, second;
  cvta.param.u64 map, map;
  mov.u32 thread, %tid.x;
  mov.u32 block, %ctaid.x;
  mov.u32 slot, %ntid.x;
  mad.lo.u32 slot, slot, block, thread;
  mad.wide.u32 mine, slot, 4, buffer;
  mov.u32 base, dynamic;
  mad.lo.u32 slot, thread, 4, base;
)" + body +
         R"(
  ret;
}
.file 1 "case.mlir"
)";
}

static CUresult launch(CUfunction function, CUdeviceptr buffer,
                       const Options &options) {
  CUtensorMap map{};
  if (options.encode)
    if (CUresult error = options.encode(&map, reinterpret_cast<void *>(buffer)))
      return error;
  std::array<CUlaunchAttribute, 2> attributes{};
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attributes[0].value.clusterDim = {options.cluster, 1, 1};
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  attributes[1].value.cooperative = options.cooperative;
  const CUlaunchConfig config{options.blocks,      1,       1,
                              options.threads,     1,       1,
                              options.sharedBytes, nullptr, attributes.data(),
                              attributes.size()};
  std::array<void *, 2> parameters{&buffer, &map};
  return cuLaunchKernelEx(&config, function, parameters.data(), nullptr);
}

/// The tests name every instruction, so the fuzzer of PTX starts from them.
static void offerAsSeed(const std::string &ptx) {
  if (const char *folder = std::getenv("RADDLE_PTX_SEEDS"))
    std::ofstream(std::string(folder) + "/" +
                  std::to_string(std::hash<std::string>()(ptx)))
        << ptx;
}

Outcome run(const std::string &body, const Options &options) {
  offerAsSeed(moduleWith(body, options));
  resetDevice();
  raddleSimSetSeed(options.seed);
  raddleSimSetChecks(options.checks);
  Outcome outcome;
  outcome.words = options.words;
  if (outcome.words.empty())
    outcome.words.resize(size_t{options.blocks} * options.threads +
                         !options.blocks);
  const size_t bytes = outcome.words.size() * sizeof(uint32_t);

  CUmodule module = nullptr;
  outcome.status = cuModuleLoadData(&module, moduleWith(body, options).c_str());
  if (outcome.status == CUDA_SUCCESS) {
    CUfunction function = nullptr;
    CUdeviceptr buffer = 0;
    EXPECT_EQ(cuModuleGetFunction(&function, module, "test"), CUDA_SUCCESS);
    EXPECT_EQ(cuMemAlloc(&buffer, bytes), CUDA_SUCCESS);
    EXPECT_EQ(cuMemcpyHtoD(buffer, outcome.words.data(), bytes), CUDA_SUCCESS);
    raddleSimResetCounters();
    outcome.status = launch(function, buffer, options);
    raddleSimReadCounters(&outcome.counters);
    if (outcome.status == CUDA_SUCCESS)
      outcome.status = cuMemcpyDtoH(outcome.words.data(), buffer, bytes);
    EXPECT_EQ(cuMemFree(buffer), CUDA_SUCCESS);
    EXPECT_EQ(cuModuleUnload(module), CUDA_SUCCESS);
  }
  outcome.fault = raddleSimLastFault();
  return outcome;
}

Words wordsOf(const std::string &body, const Options &options) {
  const Outcome outcome = run(body, options);
  EXPECT_EQ(outcome.status, CUDA_SUCCESS) << outcome.fault;
  return outcome.words;
}

testing::AssertionResult reports(const Outcome &outcome,
                                 std::initializer_list<std::string> parts) {
  if (outcome.status == CUDA_SUCCESS)
    return testing::AssertionFailure() << "there was no fault";
  for (const std::string &part : parts)
    if (outcome.fault.find(part) == std::string::npos)
      return testing::AssertionFailure()
             << "'" << part << "' is not in: " << outcome.fault;
  return testing::AssertionSuccess();
}

std::string replaced(std::string text, const std::string &from,
                     const std::string &to) {
  return text.replace(text.find(from), from.size(), to);
}

void expectNeeds(const std::string &body, const std::string &needed,
                 const std::string &problem, Options options) {
  for (options.seed = 0; options.seed < 4; ++options.seed) {
    SCOPED_TRACE(needed + ", seed " + std::to_string(options.seed));
    wordsOf(body, options);
    EXPECT_TRUE(reports(run(replaced(body, needed, ""), options), {problem}));
  }
}

} // namespace raddle::test
