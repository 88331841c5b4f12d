//===- ControlTest.cpp - Divergence, calls and collectives ----------------===//

#include "test/simulator/Harness.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <set>
#include <string>

using namespace raddle::test;

TEST(Control, LanesMeetAgainAfterABlockThatFollowsTheReturn) {
  EXPECT_EQ(wordsOf(R"(
    setp.lt.u32 %p0, thread, 5;
    @%p0 bra cold;
  join:
    activemask.b32 %r0;
    st.global.u32 [mine], %r0;
    ret;
  cold:
    add.u32 %r1, thread, 1;
    bra join;)"),
            Words(32, 0xffffffff));
}

TEST(Control, LanesThatContinueEarlyWaitForTheTripToEnd) {
  EXPECT_EQ(wordsOf(R"(
    mov.u32 %r0, 0;
    mov.u32 %r1, -1;
  head:
    activemask.b32 %r2;
    and.b32 %r1, %r1, %r2;
    add.u32 %r0, %r0, 1;
    setp.eq.u32 %p0, %r0, 40;
    @%p0 bra done;
    setp.lt.u32 %p0, thread, %r0;
    @%p0 bra head;
    add.u32 %r3, %r0, 1;
    bra head;
  done:
    st.global.u32 [mine], %r1;)"),
            Words(32, 0xffffffff));
}

TEST(Control, AShuffleFollowsAnIrreducibleLoopOfUnevenLength) {
  EXPECT_EQ(wordsOf(R"(
    mov.u32 %r0, 0;
    setp.gt.u32 %p0, thread, 9;
    @%p0 bra compare;
  step:
    add.u32 %r0, %r0, 1;
  compare:
    setp.le.u32 %p0, %r0, thread;
    @%p0 bra step;
    shfl.sync.bfly.b32 %r1, %r0, 31, 31, -1;
    st.global.u32 [mine], %r1;)"),
            tabulate(32, [](uint32_t lane) { return 32 - lane; }));
}

TEST(Control, AWarpBarrierMayBeReachedAtTwoInstructions) {
  EXPECT_EQ(wordsOf(R"(
    setp.eq.u32 %p0, thread, 31;
    @%p0 bra writer;
    bar.warp.sync -1;
    ld.shared.u32 %r0, [base];
    st.global.u32 [mine], %r0;
    ret;
  writer:
    st.shared.u32 [base], 7;
    bar.warp.sync -1;)"),
            tabulate(32, [](uint32_t lane) { return lane < 31 ? 7 : 0; }));
}

TEST(Control, ALaneThatSpinsLetsTheOthersOfItsWarpGoOn) {
  const Words words = wordsOf(R"(
  lock:
    atom.acquire.gpu.global.cas.b32 %r0, [buffer], 0, 1;
    setp.ne.u32 %p0, %r0, 0;
    @%p0 bra lock;
    ld.global.u32 %r1, [buffer+4];
    add.u32 %r1, %r1, 1;
    st.global.u32 [buffer+4], %r1;
    st.release.gpu.global.u32 [buffer], 0;)",
                              {.blocks = 3, .threads = 64, .words = {0, 0}});
  EXPECT_EQ(words[1], 192U);
}

TEST(Control, IndexedBranch) {
  const std::string body = R"(
    rem.u32 %r0, thread, 3;
  targets: .branchtargets zero, one, two;
    brx.idx %r0, targets;
  two:  st.global.u32 [mine], 30; ret;
  zero: st.global.u32 [mine], 10; ret;
  one:  st.global.u32 [mine], 20;)";
  EXPECT_EQ(wordsOf(body),
            tabulate(32, [](uint32_t lane) { return lane % 3 * 10 + 10; }));
  EXPECT_TRUE(reports(run(replaced(body, "thread, 3", "thread, 4")),
                      {"thread (3,0,0)", "beyond the list"}));
}

TEST(Control, CallsPassValuesAndPointersToLocalMemory) {
  const std::string callee = R"(
    .func (.param .b32 result) addOrZero(.param .b64 pointer, .param .b32 term) {
      .reg .pred %p; .reg .b32 %r<2>; .reg .b64 %d;
      ld.param.b64 %d, [pointer];
      ld.param.b32 %r0, [term];
      st.param.b32 [result], 0;
      setp.eq.u32 %p, %r0, 3;
      @%p ret;
      ld.u32 %r1, [%d+4];
      add.u32 %r0, %r0, %r1;
      st.param.b32 [result], %r0;
      ret;
    })";
  EXPECT_EQ(wordsOf(R"(
    .local .align 4 .b8 depot[8];
    mul.lo.u32 %r0, thread, 100;
    st.local.u32 [depot+4], %r0;
    cvta.local.u64 %d0, depot;
    {
      .param .b64 a; .param .b32 b; .param .b32 c;
      st.param.b64 [a], %d0;
      st.param.b32 [b], thread;
      call.uni (c), addOrZero, (a, b);
      ld.param.b32 %r1, [c];
    }
    st.global.u32 [mine], %r1;)",
                    {.declarations = callee}),
            tabulate(32, [](uint32_t t) { return t == 3 ? 0 : 101 * t; }));
}

TEST(Control, OneGenericAccessMayReachSeveralSpaces) {
  EXPECT_EQ(wordsOf(R"(
    st.shared.u32 [slot], 1;
    cvt.u64.u32 %d0, slot;
    cvta.shared.u64 %d0, %d0;
    ld.const.u64 %d1, [pointer];
    setp.lt.u32 %p0, thread, 16;
    selp.b64 %d2, %d0, %d1, %p0;
    ld.u32 %r0, [%d2];
    st.global.u32 [mine], %r0;)",
                    {.declarations = R"(
    .global .u32 table[3] = {4, 5};
    .const .u64 pointer = generic(table) + 4;)"}),
            tabulate(32, [](uint32_t lane) { return lane < 16 ? 1 : 5; }));
}

TEST(Control, ConstantAndLocalAddressesFitIn32Bits) {
  EXPECT_EQ(wordsOf(R"(
    .local .u32 copy;
    mov.b32 %r0, table;
    ld.const.u32 %r1, [%r0+4];
    mov.b32 %r2, copy;
    st.local.u32 [%r2], %r1;
    cvt.u64.u32 %d0, %r0;
    cvta.const.u64 %d0, %d0;
    ld.u32 %r3, [%d0];
    ld.local.u32 %r4, [copy];
    add.u32 %r3, %r3, %r4;
    st.global.u32 [mine], %r3;)",
                    {.declarations = ".const .u32 table[2] = {30, 4};"}),
            Words(32, 34));
}

TEST(Control, CollectivesKeepToTheirMembers) {
  const std::string halves = R"(
    setp.lt.u32 %p0, thread, 16;
    selp.b32 %r1, 0xffff, 0xffff0000, %p0;)";
  const std::string store = "st.global.u32 [mine], %r0;";
  auto byHalf = [](uint32_t low, uint32_t high) {
    return tabulate(32, [=](uint32_t lane) { return lane < 16 ? low : high; });
  };
  EXPECT_EQ(wordsOf(halves + "redux.sync.add.u32 %r0, thread, %r1;" + store),
            byHalf(120, 376));
  EXPECT_EQ(wordsOf(halves + "vote.sync.ballot.b32 %r0, !%p0, %r1;" + store),
            byHalf(0, 0xffff0000));
  EXPECT_EQ(wordsOf(halves + "match.any.sync.b32 %r0, %r1, -1;" + store),
            byHalf(0xffff, 0xffff0000));
  EXPECT_EQ(wordsOf(halves + "elect.sync %r0|%p1, %r1;" + store),
            byHalf(0, 16));
}

TEST(Control, ABarrierCountsVotesAcrossWarps) {
  EXPECT_EQ(wordsOf(R"(
    setp.ge.u32 %p0, thread, 10;
    bar.red.popc.u32 %r0, 0, %p0;
    st.global.u32 [mine], %r0;)",
                    {.threads = 80}),
            Words(80, 70));
}

TEST(Control, TheSeedDecidesTheGarbageAndTheOrderOfWarps) {
  const std::string garbage =
      "ld.shared.u32 %r0, [slot]; st.global.u32 [mine], %r0;";
  const std::string tickets = R"(
    atom.global.add.u32 %r0, [buffer], 1;
    st.global.u32 [mine+4], %r0;)";
  for (const std::string &body : {garbage, tickets}) {
    std::set<Words> seen;
    for (const uint64_t seed : {1, 2, 3, 1, 2, 3})
      seen.insert(
          wordsOf(body, {.threads = 256, .words = Words(257), .seed = seed}));
    EXPECT_EQ(seen.size(), 3U) << body;
  }
}

TEST(Control, EveryBlockOfAShuffledGridRunsOnce) {
  for (const unsigned blocks : {1, 7, 129, 5003})
    EXPECT_EQ(wordsOf("red.global.add.u32 [mine], 1;",
                      {.blocks = blocks, .threads = 1, .seed = blocks}),
              Words(blocks, 1));
}
