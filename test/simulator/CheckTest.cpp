//===- CheckTest.cpp - Bounds, alignment, barriers and launch limits ------===//

#include "test/simulator/Harness.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <string>

using namespace raddle::test;

TEST(Check, AFaultNamesTheKernelTheThreadAndTheSourceLine) {
  const Outcome outcome = run(".loc 1 12 7\n st.global.u32 [mine+4], 1;",
                              {.blocks = 2, .threads = 40});
  EXPECT_EQ(outcome.status, CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(
      reports(outcome, {"kernel test, thread (39,0,0) of block (1,0,0)",
                        "st.global.u32 at case.mlir:12:7",
                        "out of bounds: write of 4 bytes at offset 320 of an "
                        "allocation of 320 bytes"}));
}

TEST(Check, Bounds) {
  EXPECT_TRUE(reports(run("ld.global.u8 %r0, [buffer+-1];"), {"offset -1"}));
  EXPECT_TRUE(reports(
      run("ld.global.v2.u32 {%r0, %r1}, [buffer+8];", {.words = Words(3)}),
      {"out of bounds: read of 8 bytes at offset 8"}));
  EXPECT_TRUE(
      reports(run("mov.u64 %d0, 0; ld.u32 %r0, [%d0];"), {"in no allocation"}));
  wordsOf("st.shared.u32 [slot], 0;", {.sharedBytes = 128});
  EXPECT_TRUE(reports(run("st.shared.u32 [slot], 0;", {.sharedBytes = 127}),
                      {"thread (31,0,0)", "127 bytes of shared memory"}));
  EXPECT_TRUE(reports(run(".local .b8 depot[16]; st.local.u8 [depot+16], 0;"),
                      {"offset 16 of 16 bytes of local memory"}));
  EXPECT_TRUE(reports(run("cvta.const.u64 %d0, fixed; st.u32 [%d0], 0;",
                          {.declarations = ".const .u32 fixed = 1;"}),
                      {"write to constant memory"}));
}

TEST(Check, OnlyActiveLanesNeedValidAddresses) {
  EXPECT_EQ(wordsOf("setp.lt.u32 %p0, thread, 2; @%p0 st.global.u32 [mine], 1;",
                    {.words = {0, 0}}),
            Words(2, 1));
}

TEST(Check, Alignment) {
  const Outcome outcome =
      run("ld.global.v2.u32 {%r0, %r1}, [mine];", {.words = Words(64)});
  EXPECT_EQ(outcome.status, CUDA_ERROR_MISALIGNED_ADDRESS);
  EXPECT_TRUE(reports(outcome, {"thread (1,0,0)", "misaligned"}));
  EXPECT_TRUE(reports(run("ld.shared.u16 %h0, [base+1];"), {"misaligned"}));
}

TEST(Check, ABarrierThatNotAllReach) {
  for (const std::string threads : {"5", "32"}) {
    const std::string some = "setp.ge.u32 %p0, thread, " + threads + ";";
    EXPECT_TRUE(reports(run(some + "@%p0 ret; bar.sync 0;", {.threads = 64}),
                        {"not all threads reach", "has returned"}));
    EXPECT_TRUE(reports(
        run(some + "@%p0 bar.sync 0; @!%p0 bar.sync 0;", {.threads = 64}),
        {"not all threads reach", "waits in bar.sync"}));
  }
}

TEST(Check, ThreadsThatExitAreExcusedFromBarriersAndShuffles) {
  EXPECT_EQ(wordsOf(R"(
    st.shared.u32 [slot], 3;
    setp.ge.u32 %p0, thread, 5;
    @%p0 exit;
    bar.sync 0;
    ld.shared.u32 %r0, [slot+200];
    shfl.sync.idx.b32 %r0, %r0, 0, 31, -1;
    st.global.u32 [mine], %r0;)",
                    {.threads = 96, .words = Words(5)}),
            Words(5, 3));
}

TEST(Check, ThreadsThatExitAreNotExcusedFromMatrixInstructions) {
  EXPECT_TRUE(reports(run(R"(
    setp.eq.u32 %p0, thread, 31;
    @%p0 exit;
    ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [base];)"),
                      {"needs all 32 threads"}));
}

TEST(Check, ThreadsThatExitCastNoVote) {
  EXPECT_EQ(wordsOf(R"(
    setp.lt.u32 %p0, thread, 2;
    @!%p0 exit;
    bar.red.popc.u32 %r0, 0, %p0;
    vote.sync.ballot.b32 %r1, %p0, -1;
    mad.lo.u32 %r0, %r0, 16, %r1;
    st.global.u32 [mine], %r0;)",
                    {.threads = 64, .words = Words(2)}),
            Words(2, 0x23));
}

TEST(Check, ANonCoherentLoadOfWhatTheKernelWrites) {
  for (const std::string write :
       {"st.global.u32 [mine], 1;", "red.global.add.u32 [mine], 1;"}) {
    const std::string body =
        write + "bar.sync 0; ld.global.nc.u32 %r0, [mine];";
    wordsOf(replaced(body, ".nc", ""));
    wordsOf(replaced(body, write, ""));
    EXPECT_TRUE(reports(run(body), {"of what this kernel writes"}));
  }
}

TEST(Check, BarriersThatWaitForEachOther) {
  EXPECT_TRUE(
      reports(run("shr.u32 %r0, thread, 5; bar.sync %r0, 64;", {.threads = 64}),
              {"deadlock"}));
}

TEST(Check, AMemberMaskMustHoldTheThread) {
  EXPECT_TRUE(reports(run("shfl.sync.idx.b32 %r0, thread, 0, 31, 0xffff;"),
                      {"thread (16,0,0)", "member mask"}));
}

TEST(Check, AFlagThatIsNeverSet) {
  EXPECT_TRUE(reports(run(R"(
  spin:
    ld.acquire.gpu.global.u32 %r0, [buffer];
    setp.eq.u32 %p0, %r0, 0;
    @%p0 bra spin;)",
                          {.blocks = 3}),
                      {"ld.acquire", "deadlock"}));
}

TEST(Check, ALongLoopThatLooksAtAFlagIsNoDeadlock) {
  EXPECT_EQ(wordsOf(R"(
    mov.u32 %r1, 0;
  trip:
    ld.volatile.global.u32 %r0, [mine];
    add.u32 %r1, %r1, 1;
    setp.lt.u32 %p0, %r1, 500;
    @%p0 bra trip;
    st.global.u32 [mine], %r1;)",
                    {.blocks = 2}),
            Words(64, 500));
}

TEST(Check, BlocksThatWaitForEachOtherMustAllFitOnTheGpu) {
  const std::string gridBarrier = R"(
    red.release.gpu.global.add.u32 [buffer], 1;
    mov.u32 %r1, %nctaid.x;
  spin:
    ld.acquire.gpu.global.u32 %r0, [buffer];
    setp.lt.u32 %p0, %r0, %r1;
    @%p0 bra spin;)";
  // Four of these blocks fill a multiprocessor's shared memory.
  Options options{.blocks = 4 * 132, .threads = 1, .sharedBytes = 48 << 10};
  EXPECT_EQ(wordsOf(gridBarrier, options)[0], options.blocks);
  ++options.blocks;
  options.checks = false;
  EXPECT_TRUE(reports(run(gridBarrier, options), {"deadlock"}));
  options.cooperative = true;
  EXPECT_EQ(run(gridBarrier, options).status,
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
}

TEST(Check, Trap) {
  EXPECT_TRUE(reports(run("setp.eq.u32 %p0, thread, 9; @%p0 trap;"),
                      {"thread (9,0,0)", "trapped"}));
}

TEST(Check, LaunchLimits) {
  EXPECT_TRUE(reports(run("", {.blocks = 0}), {"a grid of 0x1x1"}));
  EXPECT_TRUE(reports(run("", {.threads = 1025}), {"a block of 1025x1x1"}));
  EXPECT_TRUE(reports(run("", {.threads = 65, .directives = ".maxntid 8, 8"}),
                      {"more than 64 threads"}));
  EXPECT_TRUE(reports(run("", {.directives = ".reqntid 64"}), {".reqntid"}));
  EXPECT_TRUE(reports(run("", {.sharedBytes = (48 << 10) + 1}),
                      {"49153 bytes of dynamic shared memory"}));
  EXPECT_TRUE(reports(run("", {.blocks = 3, .cluster = 2}), {"divide"}));
  EXPECT_TRUE(reports(run("", {.blocks = 9, .cluster = 9}), {"8 blocks"}));
  EXPECT_EQ(run("", {.threads = 1024, .directives = ".maxnreg 72"}).status,
            CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

TEST(Check, WhatIsNotUnderstoodIsRefused) {
  for (const auto &[body, message] : {
           std::pair{"frob.b32 %r0, %r1;", "frob.b32: unknown instruction"},
           {"add.wide.u32 %r0, 1, 2;", "unknown modifier .wide"},
           {"add.u32 %r0, 1;", "too few operands"},
           {"add.u64 %r0, 1, 2;", "does not suit its type"},
           {"mov.u32 %r0, %r32;", "unknown name %r32"},
           {"bra nowhere;", "unknown label nowhere"},
           {"call missing;", "no function of this module"},
           {"mov.u32 %r0, 12x;", "'12x' is no number"},
           {"/* open", "a comment does not end"},
       }) {
    const Outcome outcome = run(body);
    EXPECT_EQ(outcome.status, CUDA_ERROR_INVALID_PTX) << body;
    EXPECT_TRUE(reports(outcome, {"PTX line 22", message}));
  }
  EXPECT_TRUE(reports(
      run("call again;", {.declarations = ".func again { call again; ret; }"}),
      {"recursion"}));
}
