//===- ArithmeticTest.cpp - Single instructions at their edges ------------===//

#include "test/simulator/Harness.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

using namespace raddle::test;

/// Each case leaves its result in %h0, %r0, %d0 or %p0, whichever its last
/// statement writes.
static void
expectResults(std::initializer_list<std::pair<std::string, uint64_t>> cases) {
  for (const auto &[code, wanted] : cases) {
    const char kind = code[code.find('%', code.rfind(';') + 1) + 1];
    const std::string store = kind == 'h'   ? "st.b16 [buffer], %h0;"
                              : kind == 'r' ? "st.b32 [buffer], %r0;"
                              : kind == 'd' ? "st.b64 [buffer], %d0;"
                                            : "@%p0 st.b32 [buffer], 1;";
    const Words words =
        wordsOf(code + ";" + store, {.threads = 1, .words = {0, 0}});
    EXPECT_EQ(uint64_t{words[1]} << 32 | words[0], wanted) << code;
  }
}

TEST(Arithmetic, Integers) {
  expectResults({
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"div.s32 %r0, 0x80000000, -1", 0x80000000},
      {"div.u32 %r0, 0xffffffff, 1", 0xffffffff},
      {"div.s64 %d0, 0x8000000000000000, -1", 0x8000000000000000},
      {"div.u64 %d0, 5, 0", ~uint64_t{0}},
      {"rem.s16 %h0, -7, 3", 0xffff},
      {"mul.hi.u16 %h0, 0xffff, 0xffff", 0xfffe},
      {"mul.hi.s64 %d0, -1, 2", ~uint64_t{0}},
      {"mul.wide.s16 %r0, -2, 300", 0xfffffda8},
      {"mad.wide.u32 %d0, 0xffffffff, 2, 3", 0x200000001},
      {"mul24.hi.s32 %r0, 0x800000, 2", 0xffffff00},
      {"add.sat.s32 %r0, 0x7fffffff, 5", 0x7fffffff},
      {"add.cc.u64 %d1, -1, 1; addc.u64 %d0, 2, 3", 6},
      {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 9, 3", 5},
      {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 4, 0", 4},
      {"add.u16 %h1, 0xffff, 2; min.u16 %h0, %h1, 7", 1},
      {"mov.b32 %r1, 0xffff0001; mov.b32 %r2, 0x00020000;"
       "max.s16x2 %r0, %r1, %r2",
       0x00020001},
      {"sad.s32 %r0, -3, 4, 10", 17},
      {"dp4a.s32.u32 %r0, 0x010203ff, 0x01010180, 100", 0xffffffea},
  });
}

TEST(Arithmetic, Bits) {
  expectResults({
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s16 %h0, 0x8000, 99", 0xffff},
      {"shr.u64 %d0, -1, 63", 1},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r0, 5, 7, 40", 7},
      {"bfe.s32 %r0, 0xf0, 4, 4", 0xffffffff},
      {"bfe.s32 %r0, 0x80000000, 28, 9", 0xfffffff8},
      {"bfe.u64 %d0, -1, 60, 9", 15},
      {"bfe.s32 %r0, -1, 3, 0", 0},
      {"bfi.b32 %r0, 0xff, 0x1, 28, 8", 0xf0000001},
      {"bmsk.clamp.b32 %r0, 28, 99", 0xf0000000},
      {"bmsk.wrap.b32 %r0, 33, 34", 6},
      {"szext.clamp.s32 %r0, 0x1c, 4", 0xfffffffc},
      {"szext.wrap.u32 %r0, -1, 35", 7},
      {"bfind.s32 %r0, -1", 0xffffffff},
      {"bfind.shiftamt.u64 %r0, 1", 63},
      {"clz.b64 %r0, 0", 64},
      {"brev.b32 %r0, 3", 0xc0000000},
      {"prmt.b32 %r0, 0x03028100, 0x07060504, 0x7914", 0x07ff8104},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a", 0x6a},
      {"mov.b64 {%h1, %h2, %h3, %h4}, 0x0004000300020001;"
       "mov.b64 %d0, {%h4, %h3, %h2, %h1}",
       0x0001000200030004},
  });
}

TEST(Arithmetic, Floats) {
  expectResults({
      {"add.rp.f32 %r0, 0f3f800000, 0f00000001", 0x3f800001},
      {"add.rp.f32 %r1, 1.0, 1.0; add.f32 %r0, 1.0, 0f00000001", 0x3f800000},
      {"fma.rm.f32 %r0, 1.0, 1.0, 0f80000001", 0x3f7fffff},
      {"div.rz.f64 %d0, 1.0, 10.0", 0x3fb9999999999999},
      {"mul.ftz.f32 %r0, 0f80000001, 0f7f000000", 0x80000000},
      {"mul.f32 %r0, 0f00800000, 0.5", 0x00400000},
      {"add.sat.f32 %r0, 0f7fc00000, 1.0", 0},
      {"sub.f32 %r0, 0f7f800000, 0f7f800000", 0x7fffffff},
      {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 %r0, 0f7fc00000, -1.0", 0xbf800000},
      {"max.NaN.f32 %r0, -1.0, 0f7fc00000", 0x7fffffff},
      {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
      {"setp.ne.f32 %p0, 0f7fc00000, 1.0", 0},
      {"setp.neu.f32 %p0, 0f7fc00000, 1.0", 1},
      {"setp.lt.f64 %p1|%p2, 2.0, 1.0; mov.pred %p0, %p2", 1},
      {"setp.eq.u32 %p1, 0, 0; setp.lo.and.u32 %p0, 1, -1, !%p1", 0},
      {"testp.subnormal.f32 %p0, 0f00000001", 1},
      {"set.gt.f32.s32 %r0, 1, -1", 0x3f800000},
  });
}

TEST(Arithmetic, Halves) {
  expectResults({
      // 3 * 87 is a tie, which only the tiny addend breaks.
      {"mov.b16 %h1, 0x4040; mov.b16 %h2, 0x42ae; mov.b16 %h3, 0x0080;"
       "fma.rn.bf16 %h0, %h1, %h2, %h3",
       0x4383},
      {"mov.b32 %r1, 0x7bff3c00; add.rn.f16x2 %r0, %r1, %r1", 0x7c004000},
      {"mov.b32 %r1, 0xbf803f80; neg.bf16x2 %r0, %r1", 0x3f80bf80},
      {"mov.b32 %r1, 0xc0004000; fma.rn.relu.f16x2 %r0, %r1, %r1, %r1",
       0x40004600},
      {"mov.b32 %r1, 0x3c00bc00; mov.b32 %r2, 0;"
       "setp.gt.f16x2 %p1|%p2, %r1, %r2; and.pred %p0, %p2, !%p1",
       1},
  });
}

TEST(Arithmetic, Conversions) {
  expectResults({
      // Just above a tie, by less than an f32 can hold.
      {"cvt.rn.f16.f64 %h0, 0d3ff0020000000001", 0x3c01},
      {"cvt.rn.bf16.s64 %h0, 0x4040000000000001", 0x5e81},
      {"cvt.rn.bf16.s64 %h0, -0x4040000000000001", 0xde81},
      {"cvt.rz.bf16.u64 %h0, -1", 0x5f7f},
      {"cvt.rz.f16.f32 %h0, 1.0e9", 0x7bff},
      {"cvt.rp.f16.f32 %h0, 0f00000001", 1},
      {"cvt.rm.bf16.f32 %h0, 0fbf800001", 0xbf81},
      {"cvt.rn.relu.f16x2.f32 %r0, 1.0, -1.0", 0x3c000000},
      {"cvt.rm.f32.u32 %r0, 0", 0},
      {"cvt.rz.f32.u64 %r0, -1", 0x5f7fffff},
      {"cvt.rzi.s32.f32 %r0, 0f7fc00000", 0},
      {"cvt.rzi.u32.f64 %r0, -5.0", 0},
      {"cvt.rni.s64.f32 %d0, 1.0e30", 0x7fffffffffffffff},
      {"cvt.rzi.s8.f32 %r0, -300.0", 0xffffff80},
      {"cvt.rni.f64.f64 %d0, 2.5", 0x4000000000000000},
      {"cvt.sat.u8.s32 %r0, -4", 0},
      {"mov.b64 %d1, 0x180; cvt.s64.s8 %d0, %d1", 0xffffffffffffff80},
      {"st.shared.u8 [base], 200; ld.shared.s8 %d0, [base]",
       0xffffffffffffffc8},
      {"st.shared.u32 [base], -2; ld.shared.u32 %d0, [base]", 0xfffffffe},
  });
}

TEST(Arithmetic, Atomics) {
  const std::string five = "st.shared.u32 [base], 5;";
  const std::string load = "ld.shared.u32 %r0, [base]";
  expectResults({
      {five + "atom.shared.exch.b32 %r0, [base], 9", 5},
      {five + "atom.shared.cas.b32 %r1, [base], 4, 9;" + load, 5},
      {five + "red.shared.inc.u32 [base], 5;" + load, 0},
      {five + "red.shared.dec.u32 [base], 3;" + load, 3},
      {five + "red.shared.min.s32 [base], -1;" + load, 0xffffffff},
      {five + "mov.b16 %h1, 0x3c00; red.shared.add.noftz.f16 [base+2], %h1;" +
           load,
       0x3c000005},
  });
}

TEST(Arithmetic, AnAtomicSumFlushesSubnormalsInGlobalMemoryOnly) {
  EXPECT_EQ(wordsOf("red.global.add.f32 [mine], 0f00000005;", {.threads = 1}),
            Words{0});
  EXPECT_EQ(wordsOf(R"(
    st.shared.u32 [slot], 0;
    red.shared.add.f32 [slot], 0f00000005;
    ld.shared.u32 %r0, [slot];
    st.global.u32 [mine], %r0;)",
                    {.threads = 1}),
            Words{5});
}
