//===- CounterTest.cpp - The counters, against sums done by hand ----------===//

#include "simulator/raddle_sim.h"
#include "test/simulator/Harness.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <string>

using namespace raddle::test;

static RaddleSimCounters count(const std::string &body, Options options = {}) {
  options.words.resize(4096);
  const Outcome outcome = run(body, options);
  EXPECT_EQ(outcome.status, CUDA_SUCCESS) << outcome.fault;
  return outcome.counters;
}

/// Sets %d0 and %r0 to global and shared addresses `stride` bytes apart.
static std::string strided(unsigned stride) {
  const std::string step = std::to_string(stride);
  return "mad.wide.u32 %d0, thread, " + step + ", buffer;" +
         "mad.lo.u32 %r0, thread, " + step + ", base;";
}

TEST(Counter, LaunchesAndThreads) {
  const RaddleSimCounters counters = count("", {.blocks = 3, .threads = 40});
  EXPECT_EQ(counters.launches, 1U);
  EXPECT_EQ(counters.threads, 120U);
  EXPECT_EQ(counters.hostSyncs, 0U);
  EXPECT_EQ(counters.coalescing, 1);
  EXPECT_EQ(counters.bankConflicts, 0);
}

TEST(Counter, AnInstructionCountsOncePerWarpAndPath) {
  const Options twoWarps{.threads = 64};
  const auto empty = count("", twoWarps).warpInstructions;
  EXPECT_EQ(empty, 2U * 11);
  EXPECT_EQ(
      count("add.rp.ftz.sat.f32 %r0, 1.0, 2.0;", twoWarps).warpInstructions,
      empty + 2);
  // The first warp takes both sides.
  EXPECT_EQ(count(R"(
    setp.lt.u32 %p0, thread, 3;
    @%p0 bra few;
    mov.u32 %r0, 1;
    bra join;
  few:
    mov.u32 %r0, 2;
  join:
    bar.sync 0;)",
                  twoWarps)
                .warpInstructions,
            empty + 6 + 5);
}

TEST(Counter, TheFootprintHoldsEachSectorOnceForReadsAndOnceForWrites) {
  const std::string read = "ld.global.u32 %r0, [mine];";
  EXPECT_EQ(count(read + read, {.blocks = 4}).footprintBytes, 512U);
  EXPECT_EQ(count(read + "st.global.u32 [mine], 0;").footprintBytes, 256U);
  EXPECT_EQ(count("ld.global.u8 %r0, [buffer];", {.blocks = 9}).footprintBytes,
            32U);
  EXPECT_EQ(count("ld.global.u32 %r0, [mine+2044];").footprintBytes, 160U);
  EXPECT_EQ(count("red.global.add.u32 [buffer], 1;").footprintBytes, 64U);
  EXPECT_EQ(count("ld.const.u32 %r0, [fixed];",
                  {.declarations = ".const .u32 fixed;"})
                .footprintBytes,
            0U);
}

TEST(Counter, Coalescing) {
  const std::string load = "ld.global.u32 %r1, [%d0];";
  EXPECT_EQ(count(strided(4) + load).coalescing, 1);
  EXPECT_EQ(count(strided(8) + load).coalescing, 0.5);
  EXPECT_EQ(count(strided(8) + load + load).sectorBytes, 2U * 32 * 8);
  EXPECT_EQ(count(strided(128) + load).coalescing, 0.125);
  EXPECT_EQ(count(strided(0) + load).coalescing, 0.125);
  EXPECT_EQ(count("ld.global.u32 %r1, [mine+4];").coalescing, 0.8);
  EXPECT_EQ(count("xor.b64 %d0, mine, 0x54;" + load).coalescing, 1);
  // A ratio of sums: (128 + 128) / (128 + 1024).
  EXPECT_DOUBLE_EQ(count(strided(4) + load + strided(32) + load).coalescing,
                   2.0 / 9);
}

TEST(Counter, WidthsAreWeightedByBytes) {
  EXPECT_DOUBLE_EQ(count(strided(16) + R"(
    ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%d0];
    st.global.u32 [%d0], %r1;)")
                       .accessBytes,
                   (16.0 * 16 + 4 * 4) / 20);
}

TEST(Counter, AtomicsAndPollsAreLeftOutOfTheRatios) {
  const RaddleSimCounters counters = count(strided(8) + R"(
    ld.global.u64 %d1, [%d0];
    red.global.add.u32 [buffer+512], 1;
    ld.volatile.global.u8 %r1, [buffer+1024];
    ld.acquire.gpu.global.u32 %r1, [buffer+2048];)");
  EXPECT_EQ(counters.coalescing, 1);
  EXPECT_EQ(counters.accessBytes, 8);
}

TEST(Counter, ACopyCountsOnlyTheBytesThatItReads) {
  const RaddleSimCounters counters = count(strided(16) + R"(
    setp.lt.u32 %p0, thread, 2;
    selp.u32 %r1, 8, 0, %p0;
    cp.async.cg.shared.global [%r0], [%d0], 16, %r1;)");
  EXPECT_EQ(counters.footprintBytes, 32U);
  EXPECT_EQ(counters.coalescing, 0.5);
  EXPECT_EQ(counters.accessBytes, 16);
}

TEST(Counter, BankConflicts) {
  auto conflicts = [](unsigned stride, const std::string &access) {
    return count(strided(stride) + access).bankConflicts;
  };
  const std::string word = "ld.shared.u32 %r1, [%r0];";
  EXPECT_EQ(conflicts(4, word), 0);
  EXPECT_EQ(conflicts(0, word), 0);
  EXPECT_EQ(conflicts(12, word), 0);
  EXPECT_EQ(conflicts(8, word), 1);
  EXPECT_EQ(conflicts(128, word), 31);
  EXPECT_EQ(conflicts(4, "and.b32 %r0, %r0, -97;" + word), 0);
  EXPECT_EQ(conflicts(1, "st.shared.u8 [%r0], 0;"), 0);
  EXPECT_EQ(conflicts(8, "ld.shared.u64 %d1, [%r0];"), 0);
  EXPECT_EQ(conflicts(16, "ld.shared.u64 %d1, [%r0];"), 1);
  const std::string tiles =
      "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r0];";
  EXPECT_EQ(conflicts(16, tiles), 0);
  EXPECT_EQ(conflicts(80, tiles), 0);
  EXPECT_EQ(conflicts(64, tiles), 3);
  EXPECT_EQ(conflicts(32, "cp.async.cg.shared.global [%r0], [%d0], 16;"), 1);
}

TEST(Counter, CopiesAndAllocations) {
  resetDevice();
  CUdeviceptr a = 0, b = 0;
  Words host(100);
  ASSERT_EQ(cuMemAlloc(&a, 1000), CUDA_SUCCESS);
  ASSERT_EQ(cuMemAllocAsync(&b, 500, nullptr), CUDA_SUCCESS);
  cuMemcpyHtoDAsync(a, host.data(), 400, nullptr); // 13 sectors.
  cuMemcpyDtoDAsync(b, a + 16, 64, nullptr);       // 2 and 3.
  cuMemsetD32Async(b, 7, 8, nullptr);              // 1.
  cuMemcpyDtoH(host.data(), b, 4);                 // 1.
  cuMemFree(a);
  cuMemFreeAsync(b, nullptr);
  cuStreamSynchronize(nullptr);

  RaddleSimCounters counters;
  raddleSimReadCounters(&counters);
  EXPECT_EQ(host[0], 7U);
  EXPECT_EQ(counters.transferBytes, 404U);
  EXPECT_EQ(counters.copyBytes, 64U);
  EXPECT_EQ(counters.footprintBytes, 20U * 32);
  EXPECT_EQ(counters.peakBytes, 1500U);
  EXPECT_EQ(counters.hostSyncs, 2U);
}
