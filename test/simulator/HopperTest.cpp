//===- HopperTest.cpp - mbarriers, bulk copies, wgmma and clusters --------===//

#include "test/simulator/Harness.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <string>

using namespace raddle::test;

/// Thread 0, marked by %p0, sets up an mbarrier in %r31 for `count` arrivals.
static std::string initialize(unsigned count) {
  return R"(
    setp.eq.u32 %p0, thread, 0;
    add.u32 %r31, base, 4088;
    @%p0 mbarrier.init.shared.b64 [%r31], )" +
         std::to_string(count) + "; bar.sync 0;";
}

static const std::string kWait = R"({
  again:
    mbarrier.try_wait.parity.shared.b64 %p7, [%r31], 0;
    @!%p7 bra again;
  })";
static const std::string kExpect =
    "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%r31], 128;";
static const std::string kLoad = R"(
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
        [base], [buffer], 128, [%r31];)";
static const std::string kClusterSync =
    "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;";

static Words counting(unsigned count) {
  return tabulate(count, [](uint32_t index) { return index + 1; });
}

TEST(Mbarrier, OrdersThoseWhoArriveBeforeThoseWhoWait) {
  const std::string body = initialize(64) + R"(
    st.shared.u32 [slot], thread;
    mbarrier.arrive.shared.b64 %d0, [%r31];
  again:
    mbarrier.test_wait.shared.b64 %p1, [%r31], %d0;
    @!%p1 bra again;
    xor.b32 %r0, slot, 128;
    ld.shared.u32 %r0, [%r0];
    st.global.u32 [mine], %r0;)";
  EXPECT_EQ(wordsOf(body, {.threads = 64}),
            tabulate(64, [](uint32_t thread) { return thread ^ 32; }));
  expectNeeds(body, "@!%p1 bra again;", "race", {.threads = 64});
  EXPECT_TRUE(reports(run(replaced(body, "], 64", "], 65"), {.threads = 64}),
                      {"mbarrier.test_wait", "deadlock"}));
}

TEST(Mbarrier, MustBeInitializedAndKnownToBe) {
  EXPECT_TRUE(reports(run("mbarrier.arrive.shared.b64 %d0, [base];"),
                      {"not been initialized"}));
  expectNeeds(initialize(64) + "mbarrier.arrive.shared.b64 %d0, [%r31];",
              "bar.sync 0;", "mbarrier.arrive", {.threads = 64});
}

TEST(Mbarrier, TracksPlainCopies) {
  expectNeeds(initialize(32) + R"(
    cp.async.ca.shared.global [slot], [mine], 4;
    cp.async.mbarrier.arrive.noinc.shared.b64 [%r31];)" +
                  kWait + "ld.shared.u32 %r0, [base];",
              kWait, "for want of a wait");
}

TEST(BulkCopy, ALoadIsInFlightUntilItsPhaseIsSeen) {
  const std::string body = initialize(1) + kExpect + kLoad + kWait +
                           "ld.shared.u32 %r0, [slot];"
                           "st.global.u32 [mine+128], %r0;";
  const Options options{.words = counting(64)};
  const Outcome outcome = run(body, options);
  EXPECT_EQ(outcome.words,
            tabulate(64, [](uint32_t index) { return index % 32 + 1; }));
  EXPECT_EQ(outcome.counters.tmaBytes, 128U);
  EXPECT_EQ(outcome.counters.accessBytes, 10);
  EXPECT_EQ(outcome.counters.coalescing, 1);

  expectNeeds(body, kWait, "the write by a bulk copy", options);
  expectNeeds(initialize(1) + kExpect + kLoad + kWait, kWait,
              "no thread waits for the mbarrier at offset 4088");
  expectNeeds(body, "@!%p7 bra again;", "for want of a wait", options);
  EXPECT_TRUE(reports(run(replaced(body, "[%r31], 0", "[%r31], 1"), options),
                      {"for want of a wait"}));
  // A phase that expects too few bytes ends before the second copy has landed.
  EXPECT_TRUE(
      reports(run(replaced(body, kLoad,
                           replaced(kLoad, "[base]", "[base+128]") + kLoad),
                  options),
              {"for want of a wait"}));
  EXPECT_TRUE(reports(run(replaced(body, "], 128;", "], 144;"), options),
                      {"deadlock"}));
}

TEST(BulkCopy, AStoreNeedsAProxyFenceAndAWait) {
  const std::string fence = "fence.proxy.async;", barrier = "bar.sync 0;";
  const std::string wait = "cp.async.bulk.wait_group.read 0;";
  const std::string write =
      "setp.eq.u32 %p0, thread, 0; st.shared.u32 [slot], thread;";
  const std::string store = R"(
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [buffer], [base], 256;
    cp.async.bulk.commit_group;)";
  const Options options{.threads = 64};
  const std::string body = write + fence + barrier + store + wait;
  EXPECT_EQ(wordsOf(body, options), tabulate(64, std::identity()));
  expectNeeds(body, fence, "missing fence.proxy.async", options);
  expectNeeds(write + barrier + fence + store + wait, fence,
              "missing fence.proxy.async", options);
  expectNeeds(body, wait, "wait_group is missing", options);
  expectNeeds(body + "@%p0 st.shared.u32 [base], 9;", wait,
              "for want of a wait", options);
}

/// A tensor of 10 rows of 30 words, 32 apart, in boxes of 8 x `columns`.
static Options tensor(CUtensorMapSwizzle swizzle, uint32_t columns,
                      uint64_t pitch = 128) {
  return {.threads = 256,
          .words = counting(1024),
          .encode = [=](CUtensorMap *map, void *address) {
            const std::array<cuuint64_t, 2> extents{30, 10};
            const std::array<cuuint32_t, 2> box{columns, 8}, steps{1, 1};
            const cuuint64_t stride = pitch;
            return cuTensorMapEncodeTiled(
                map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, address, extents.data(),
                &stride, box.data(), steps.data(),
                CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_NONE,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
          }};
}

static const std::string kLoadBox = initialize(1) + R"(
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%r31], 1024;
    mov.b32 %r1, 4;
    mov.b32 %r2, -1;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [base], [map, {%r1, %r2}], [%r31];)" +
                                    kWait;

TEST(BulkCopy, ABoxIsSwizzledAndFilledWithZeros) {
  const Outcome outcome = run(
      kLoadBox + "ld.shared.u32 %r0, [slot]; st.global.u32 [mine+3072], %r0;",
      tensor(CU_TENSOR_MAP_SWIZZLE_128B, 32));
  EXPECT_EQ(Words(outcome.words.begin() + 768, outcome.words.end()),
            tabulate(256, [](uint32_t word) {
              const uint32_t row = word / 32,
                             column = 4 + (word % 32 ^ 4 * row);
              return row > 0 && column < 30 ? 32 * (row - 1) + column + 1 : 0;
            }));
  EXPECT_EQ(outcome.counters.tmaBytes, 7U * 26 * 4);
}

TEST(BulkCopy, AStoredBoxIsClippedToItsTensor) {
  const std::string body = R"(
    setp.eq.u32 %p0, thread, 0;
    st.shared.u32 [slot], 0;
    fence.proxy.async;
    bar.sync 0;
    mov.b32 %r1, 28;
    mov.b32 %r2, 8;
    @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group
        [map, {%r1, %r2}], [base];
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;)";
  const Options options = tensor(CU_TENSOR_MAP_SWIZZLE_NONE, 4);
  EXPECT_EQ(wordsOf(body, options), tabulate(1024, [](uint32_t word) {
              return word / 64 == 4 && word % 32 / 2 == 14 ? 0 : word + 1;
            }));
  EXPECT_TRUE(reports(run(replaced(body, "%r2, 8", "%r2, -1"), options),
                      {"negative coordinate"}));
}

TEST(BulkCopy, BadMapsAndBoxesAreRefused) {
  const auto none = CU_TENSOR_MAP_SWIZZLE_NONE;
  EXPECT_TRUE(reports(run("", tensor(none, 3)), {"12 bytes"}));
  EXPECT_TRUE(reports(run("", tensor(none, 260)), {"from 1 to 256"}));
  EXPECT_TRUE(reports(run("", tensor(none, 4, 120)), {"stride"}));
  EXPECT_TRUE(reports(run("", tensor(CU_TENSOR_MAP_SWIZZLE_64B, 32)),
                      {"more than the swizzle spans"}));
  EXPECT_TRUE(reports(run(kLoadBox), {"no tensor map"}));
  EXPECT_TRUE(
      reports(run(replaced(kLoadBox, "%r1, 4", "%r1, 3"), tensor(none, 32)),
              {"misaligned"}));
  EXPECT_TRUE(reports(run(replaced(kLoadBox, "[base], [map", "[base+64], [map"),
                          tensor(none, 32)),
                      {"misaligned"}));
}

// With no swizzle: A is all ones, and column n of B holds n + 1 at one k.
static const std::string kOperands = R"(
    mad.lo.u32 %r0, thread, 16, base;
    mov.b32 %r1, 0x3c003c00;
    st.shared.v4.b32 [%r0], {%r1, %r1, %r1, %r1};
    add.u32 %r2, thread, 1;
    cvt.rn.f16.u32 %h0, %r2;
    setp.lt.u32 %p1, thread, 8;
    selp.b16 %h0, %h0, 0, %p1;
    cvt.u32.u16 %r2, %h0;
    mov.b32 %r3, 0;
    setp.lt.u32 %p1, thread, 16;
    @%p1 st.shared.v4.b32 [%r0+2048], {%r3, %r2, %r3, %r3};
    fence.proxy.async;
    bar.sync 0;
    shr.u32 %r0, base, 4;
    cvt.u64.u32 %d0, %r0;
    or.b64 %d0, %d0, 0x1000080000;
    add.u64 %d1, %d0, 128;)";
static const std::string kWaitForProducts = "wgmma.wait_group.sync.aligned 0;";
static const std::string kProducts = kOperands + R"(
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
        {%r4, %r5, %r6, %r7}, %d0, %d1, 0, 1, -1, 0, 0;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
        {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, %d1, 1, -1, 1, 0;
    wgmma.commit_group.sync.aligned;)" +
                                     kWaitForProducts;

TEST(Wgmma, MultipliesFromSharedMemoryAndFromRegisters) {
  const Outcome outcome =
      run(kProducts + "st.global.b32 [mine], %r7;", {.threads = 128});
  EXPECT_EQ(outcome.words, tabulate(128, [](uint32_t thread) {
              return std::bit_cast<uint32_t>(-4.0F * (thread % 4 + 1));
            }));
  EXPECT_EQ(outcome.counters.wgmmaFlops, 2U * 2 * 64 * 8 * 16);
  EXPECT_EQ(outcome.counters.mmaFlops, outcome.counters.wgmmaFlops);
}

TEST(Wgmma, NeedsItsFencesAndItsWait) {
  const Options options{.threads = 128};
  expectNeeds(kProducts, "fence.proxy.async;", "fence.proxy.async", options);
  expectNeeds(kProducts, "wgmma.fence.sync.aligned;", "wgmma.fence", options);
  expectNeeds(kProducts + "add.f32 %r8, %r5, %r5;", kWaitForProducts,
              "used before the wgmma.wait_group", options);
  expectNeeds(kProducts + "bar.sync 0; st.shared.u32 [slot], 0;",
              kWaitForProducts, "the read by the warpgroup", options);
  EXPECT_TRUE(reports(run(kProducts, {.threads = 96}), {"128 threads"}));
}

TEST(Wgmma, NeedsAFenceAfterEachUseOfItsRegisters) {
  const std::string fence = "wgmma.fence.sync.aligned ;";
  const std::string again = fence + R"(
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
        {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, %d1, 1, 1, 1, 0;
    wgmma.commit_group.sync.aligned;)" +
                            kWaitForProducts;
  for (const char *use : {"add.f32 %r5, %r5, %r5;", "not.b32 %r1, %r1;"})
    expectNeeds((kProducts + use).append(again), fence,
                "since the last wgmma.fence", {.threads = 128});
}

TEST(Wgmma, RegistersChangeInTheDirectionThatIsNamed) {
  const Options options{.threads = 128, .directives = ".maxnreg 168"};
  EXPECT_TRUE(reports(run("setmaxnreg.inc.sync.aligned.u32 160;", options),
                      {"160 is no increase"}));
  EXPECT_TRUE(reports(run("setmaxnreg.dec.sync.aligned.u32 176;", options),
                      {"176 is no decrease"}));
}

TEST(Wgmma, AWarpgroupGetsOnlyTheRegistersThatAnotherGivesUp) {
  const std::string body = R"(
    setp.lt.u32 %p0, thread, 128;
    @%p0 setmaxnreg.dec.sync.aligned.u32 40;
    @!%p0 setmaxnreg.inc.sync.aligned.u32 232;)";
  const Options options{.threads = 384, .directives = ".maxnreg 168"};
  wordsOf(body, options);
  EXPECT_TRUE(reports(run(replaced(body, "232", "240"), options),
                      {"setmaxnreg.inc", "deadlock"}));
}

TEST(Cluster, BlocksReadEachOthersSharedMemory) {
  const std::string read = R"(
    mov.u32 %r0, %cluster_ctarank;
    xor.b32 %r0, %r0, 3;
    mapa.shared::cluster.u32 %r0, slot, %r0;
    ld.shared::cluster.u32 %r1, [%r0];
    st.global.u32 [mine], %r1;)";
  const std::string stay = "barrier.cluster.arrive; barrier.cluster.wait;";
  const std::string body =
      "st.shared.u32 [slot], block;" + kClusterSync + read + stay;
  const Options options{.blocks = 8, .cluster = 4};
  EXPECT_EQ(wordsOf(body, options),
            tabulate(256, [](uint32_t index) { return index / 32 ^ 3; }));
  expectNeeds(body, kClusterSync, "may not have started", options);
  expectNeeds(body, stay, "has ended", options);

  // A relaxed arrival releases only what a fence has.
  const std::string fence = "fence.acq_rel.cluster;";
  expectNeeds(replaced(body, "barrier.cluster.arrive.aligned",
                       fence + "barrier.cluster.arrive.relaxed.aligned"),
              fence, "race", options);
}

TEST(Cluster, AMulticastReachesEachBlockAndItsMbarrier) {
  const std::string body = initialize(1) + kClusterSync + kExpect + R"(
    mov.u32 %r0, %cluster_ctarank;
    setp.eq.and.u32 %p1, %r0, 1, %p0;
    mov.b16 %h0, 3;
    @%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
        [base], [buffer], 128, [%r31], %h0;)" +
                           kWait + R"(
    ld.shared.u32 %r0, [slot];
    st.global.u32 [mine+128], %r0;)";
  const Options options{.blocks = 2, .cluster = 2, .words = counting(96)};
  const Outcome outcome = run(body, options);
  EXPECT_EQ(outcome.words,
            tabulate(96, [](uint32_t index) { return index % 32 + 1; }));
  EXPECT_EQ(outcome.counters.tmaBytes, 128U);
  expectNeeds(body, kClusterSync, "cp.async.bulk", options);
}

TEST(Cluster, ABlockArrivesAtAnothersMbarrier) {
  const std::string body = initialize(32) + kClusterSync + R"(
    xor.b32 %r0, block, 1;
    mapa.shared::cluster.u32 %r1, slot, %r0;
    mapa.shared::cluster.u32 %r2, %r31, %r0;
    st.shared::cluster.u32 [%r1], block;
    mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2];)" +
                           kWait + R"(
    ld.shared.u32 %r3, [slot];
    st.global.u32 [mine], %r3;)" +
                           kClusterSync;
  const Options options{.blocks = 2, .cluster = 2};
  EXPECT_EQ(wordsOf(body, options),
            tabulate(64, [](uint32_t index) { return index < 32; }));
  expectNeeds(body, kWait, "race", options);
}
