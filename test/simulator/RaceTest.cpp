//===- RaceTest.cpp - Races, and what is no race --------------------------===//

#include "test/simulator/Harness.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

using namespace raddle::test;

/// Each thread writes its word, reads that of thread ^ `distance`, and writes
/// its own again.
static std::string exchange(const std::string &distance,
                            const std::string &first,
                            const std::string &second) {
  return "xor.b32 %r1, thread, " + distance +
         "; mad.lo.u32 %r1, %r1, 4, base;" + "st.shared.u32 [slot], thread;" +
         first + "ld.shared.u32 %r0, [%r1];" + second +
         "st.shared.u32 [slot], 999;";
}

TEST(Race, BetweenWarps) {
  const std::string body = exchange("32", "bar.sync 0;", "bar.sync 1;");
  expectNeeds(body, "bar.sync 0;", "race", {.threads = 64});
  expectNeeds(body, "bar.sync 1;", "race", {.threads = 64});
  EXPECT_TRUE(reports(
      run(exchange("32", "bar.warp.sync -1;", "bar.sync 0;"), {.threads = 64}),
      {"race"}));
}

TEST(Race, BetweenLanes) {
  const std::string body =
      exchange("1", "bar.warp.sync -1;", "bar.warp.sync 0xffffffff;");
  expectNeeds(body, "bar.warp.sync -1;", "after the write by thread (1,0,0)");
  expectNeeds(body, "bar.warp.sync 0xffffffff;", "after the read by");
}

TEST(Race, AWarpBarrierOrdersOnlyItsMembers) {
  const std::string halves = R"(
    setp.lt.u32 %p0, thread, 16;
    @%p0 bar.warp.sync 0xffff;
    @!%p0 bar.warp.sync 0xffff0000;)";
  wordsOf(exchange("8", halves, halves));
  EXPECT_TRUE(reports(run(exchange("16", halves, halves)), {"race"}));
}

TEST(Race, BothAccessesAreNamed) {
  EXPECT_TRUE(reports(run(R"(
    .loc 1 3 1
    st.shared.u32 [slot], thread;
    .loc 1 8 2
    ld.shared.u8 %r0, [slot+7];)"),
                      {"thread (0,0,0) of block (0,0,0), ld.shared.u8 at "
                       "case.mlir:8:2",
                       "this read of shared memory at offset 7",
                       "the write by thread (1,0,0) of block (0,0,0), "
                       "st.shared.u32 at case.mlir:3:1"}));
}

TEST(Race, AnyOneOfManyReadersMayBeTheWriter) {
  for (const std::string writer : {"0", "31", "40", "127"})
    expectNeeds("ld.shared.u32 %r0, [base]; bar.sync 0;"
                "setp.eq.u32 %p0, thread, " +
                    writer + "; @%p0 st.shared.u32 [base], 1;",
                "bar.sync 0;", "race", {.threads = 128});
}

TEST(Race, NeighbouringBytesAreApartButAWideAccessMeetsThem) {
  expectNeeds(R"(
    add.u32 %r1, base, thread;
    st.shared.u8 [%r1], thread;
    ld.shared.u8 %r0, [%r1];
    bar.sync 0;
    ld.shared.v4.u32 {%r2, %r3, %r4, %r5}, [base+16];)",
              "bar.sync 0;", "race", {.threads = 64});
}

TEST(Race, BetweenBlocks) {
  const Options options{.blocks = 4, .threads = 1};
  EXPECT_TRUE(reports(run("st.global.u32 [buffer], block;", options),
                      {"race: this write of global memory at offset 0"}));
  // A block's barrier does nothing for other blocks.
  EXPECT_TRUE(reports(
      run("ld.global.u32 %r0, [buffer]; bar.sync 0; st.global.u32 [mine], 1;",
          options),
      {"race"}));
}

TEST(Race, AShiftInPlaceIsFoundInALargeBuffer) {
  const std::string shift =
      "ld.global.u32 %r0, [mine+1024]; st.global.u32 [mine], thread;";
  const Options options{
      .blocks = 2048, .threads = 256, .words = Words(1 << 20)};
  EXPECT_TRUE(reports(run(shift, options), {"race"}));
  wordsOf(replaced(shift, "+1024", ""), options);
}

TEST(Race, ThreadsOfABlockMayWriteOneValue) {
  wordsOf("st.global.u32 [buffer], 5;", {.threads = 64});
  EXPECT_TRUE(reports(run("st.global.u32 [buffer], thread;"), {"race"}));
  EXPECT_TRUE(reports(run("shr.u32 %r0, thread, 5; st.shared.u32 [base], %r0;",
                          {.threads = 64}),
                      {"race"}));
}

TEST(Race, StrongAccessesRaceOnlyWithPlainOnes) {
  const Options options{.blocks = 3, .threads = 64};
  const std::string status = R"(
    ld.volatile.global.u32 %r0, [buffer];
    st.volatile.global.u32 [buffer], thread;
    red.global.max.u32 [buffer], block;)";
  wordsOf(status, options);
  EXPECT_TRUE(
      reports(run(replaced(status, "ld.volatile", "ld"), options), {"race"}));
}

TEST(Race, AtomicsMustFollowThePlainWriteAndPrecedeThePlainRead) {
  const std::string body = R"(
    setp.eq.u32 %p0, thread, 0;
    @%p0 st.shared.u32 [base], 0;
    bar.sync 0;
    @%p0 red.shared.add.u32 [base], 1;
    setp.eq.u32 %p1, thread, 40;
    @%p1 red.shared.add.u32 [base], 1;
    bar.sync 1;
    @%p0 ld.shared.u32 %r0, [base];)";
  expectNeeds(body, "bar.sync 0;", "race", {.threads = 64});
  expectNeeds(body, "bar.sync 1;", "race", {.threads = 64});
}

/// The thread that comes last reads what the first of the grid wrote.
static std::string lastReads(const std::string &ticket, unsigned threads) {
  return "st.global.u32 [mine+4], 7;" + ticket + "setp.eq.u32 %p0, %r0, " +
         std::to_string(threads - 1) + R"(;
    @%p0 ld.global.u32 %r1, [buffer+4];
    @%p0 ld.global.u32 %r1, [buffer+8];)";
}

TEST(Race, FlagsOrderBlocksIfTheyReleaseAndAcquire) {
  const Options options{.blocks = 8, .threads = 1, .words = Words(9)};
  const std::string direct =
      lastReads("atom.acq_rel.gpu.global.add.u32 %r0, [buffer], 1;", 8);
  expectNeeds(direct, ".acq_rel", "race", options);
  EXPECT_TRUE(
      reports(run(replaced(direct, ".gpu", ".cta"), options), {"race"}));

  const std::string fenced = lastReads(
      "membar.gl; atom.global.add.u32 %r0, [buffer], 1; fence.sc.gpu;", 8);
  expectNeeds(fenced, "membar.gl;", "race", options);
  expectNeeds(fenced, "fence.sc.gpu;", "race", options);
}

TEST(Race, AGridBarrierOrdersEveryTripOfALoop) {
  // Each trip adds the next block's word to the thread's own.
  const std::string gridBarrier = R"({
    add.u32 %r9, %r9, 16;
    bar.sync 0;
    @%p0 red.release.gpu.global.add.u32 [buffer+4096], 1;
  spin:
    @%p0 ld.acquire.gpu.global.u32 %r8, [buffer+4096];
    setp.lt.and.u32 %p1, %r8, %r9, %p0;
    @%p1 bra spin;
    bar.sync 0;
  })";
  const std::string body = R"(
    setp.eq.u32 %p0, thread, 0;
    mov.u32 %r9, 0;
    add.u32 %r0, block, 1;
    rem.u32 %r0, %r0, 16;
    mad.lo.u32 %r0, %r0, 64, thread;
    mad.wide.u32 %d0, %r0, 4, buffer;
  trip:
    ld.global.u32 %r1, [%d0];
    ld.global.u32 %r2, [mine];)" +
                           gridBarrier + R"(
    add.u32 %r1, %r1, %r2;
    st.global.u32 [mine], %r1;)" +
                           gridBarrier + R"(
    setp.lt.u32 %p2, %r9, 640;
    @%p2 bra trip;)";
  Options options{.blocks = 16, .threads = 64, .cooperative = true};
  options.words = tabulate(1025, [](uint32_t index) { return index < 1024; });
  EXPECT_EQ(wordsOf(body, options), tabulate(1025, [](uint32_t index) {
              return index < 1024 ? 1 << 20 : 640;
            }));
  expectNeeds(body, gridBarrier, "race", options);
  expectNeeds(body, "bar.sync 0;", "race", options);
  expectNeeds(body, ".release", "race", options);
}

TEST(Race, AFlagInSharedMemoryOrdersWarps) {
  expectNeeds(R"(
    setp.eq.u32 %p0, thread, 0;
    @%p0 st.shared.u32 [base], 0;
    bar.sync 0;
    @%p0 st.shared.u32 [base+4], 1;
    @%p0 st.release.cta.shared.u32 [base], 1;
  spin:
    ld.volatile.shared.u32 %r0, [base];
    setp.eq.u32 %p1, %r0, 0;
    @%p1 bra spin;
    fence.acq_rel.cta;
    ld.shared.u32 %r1, [base+4];)",
              "fence.acq_rel.cta;", "race", {.threads = 64});
}

TEST(Race, ANamedBarrierOrdersOnlyTheWarpsThatMeetThere) {
  const std::string body = R"(
    shr.u32 %r0, thread, 5;
    setp.eq.u32 %p0, %r0, 0;
    setp.eq.u32 %p1, %r0, 1;
    and.b32 %r1, thread, 31;
    mad.lo.u32 %r1, %r1, 4, base;
    @%p0 st.shared.u32 [%r1], thread;
    @%p0 bar.arrive 3, 64;
    @%p1 bar.sync 3, 64;
    @!%p0 ld.shared.u32 %r2, [%r1];)";
  wordsOf(body, {.threads = 64});
  EXPECT_TRUE(reports(run(body, {.threads = 96}), {"race"}));
}

static const std::string kTwoCopies = R"(
    cp.async.ca.shared.global [slot], [mine], 4;
    cp.async.commit_group;
    cp.async.ca.shared.global [slot+1024], [mine], 4;
    cp.async.commit_group;
    cp.async.wait_group 1;)";

TEST(Race, ACopyIsInFlightUntilItsGroupIsWaitedFor) {
  expectNeeds(kTwoCopies + "ld.shared.u32 %r0, [slot];",
              "cp.async.wait_group 1;", "for want of a wait");
  EXPECT_TRUE(reports(run(kTwoCopies + "ld.shared.u32 %r0, [slot+1024];"),
                      {"for want of a wait", "cp.async.ca"}));
  expectNeeds(kTwoCopies + "cp.async.wait_all; ld.shared.u32 %r0, [slot+1024];",
              "cp.async.wait_all;", "for want of a wait");
}

TEST(Race, AnotherThreadsCopyNeedsABarrierAfterTheWait) {
  const std::string read = "ld.shared.u32 %r0, [base];";
  expectNeeds(kTwoCopies + "bar.sync 0;" + read, "bar.sync 0;", "race");
  EXPECT_TRUE(reports(
      run(replaced(kTwoCopies, "cp.async.wait", "bar.sync 0; cp.async.wait") +
              read,
          {.threads = 64}),
      {"race"}));
}

TEST(Race, NoneIsReportedWithChecksOff) {
  wordsOf("st.global.u32 [buffer], thread;", {.checks = false});
}
