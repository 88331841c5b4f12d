//===- MatrixTest.cpp - mma.sync, ldmatrix and cp.async -------------------===//
//
// The wanted values follow the ISA's formulas for fragments, in which a lane
// has the group lane / 4 and the place lane % 4.
//
//===----------------------------------------------------------------------===//

#include "test/simulator/Harness.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string>

using namespace raddle::test;

namespace {
struct Form {
  std::string suffix;
  unsigned depth, bits;
  std::function<uint32_t(int)> input, sum;
};
} // namespace

static uint32_t asHalf(int value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}
static uint32_t asFloat(int value) {
  return std::bit_cast<uint32_t>(static_cast<float>(value));
}
static uint32_t asBFloat(int value) { return asFloat(value) >> 16; }
static uint32_t asByte(int value) { return value & 0xff; }
static uint32_t asWord(int value) { return value; }

/// "{%r4, %r5}"
static std::string registers(unsigned first, unsigned count) {
  std::string list;
  for (unsigned index = first; index < first + count; ++index)
    list += (list.empty() ? "{%r" : ", %r") + std::to_string(index);
  return list + "}";
}

static void expectProduct(const Form &form) {
  std::minstd_rand random(form.depth);
  int a[16][32], b[32][8];
  for (auto &row : a)
    for (int &value : row)
      value = static_cast<int>(random() % 9) - 4;
  for (auto &row : b)
    for (int &value : row)
      value = static_cast<int>(random() % 9) - 4;

  // Word 32 * r + lane goes to %rR: A from 0, B from 4, C from 6.
  const unsigned packed = 32 / form.bits, steps = form.depth / (4 * packed);
  Words words(size_t{10} * 32), wanted(size_t{4} * 32);
  for (unsigned lane = 0; lane < 32; ++lane) {
    const unsigned group = lane / 4, place = lane % 4;
    for (unsigned step = 0; step < steps; ++step) {
      for (unsigned part = 0; part < packed; ++part) {
        const unsigned k = (4 * step + place) * packed + part;
        auto put = [&](unsigned reg, int value) {
          words[32 * reg + lane] |= form.input(value) << part * form.bits;
        };
        put(2 * step, a[group][k]);
        put(2 * step + 1, a[group + 8][k]);
        put(4 + step, b[k][group]);
      }
    }
    for (unsigned reg = 0; reg < 4; ++reg) {
      const unsigned m = group + reg / 2 * 8, n = 2 * place + reg % 2;
      const int addend = static_cast<int>(random() % 100);
      int total = addend;
      for (unsigned k = 0; k < form.depth; ++k)
        total += a[m][k] * b[k][n];
      words[32 * (6 + reg) + lane] = form.sum(addend);
      wanted[32 * reg + lane] = form.sum(total);
    }
  }

  std::string body;
  for (unsigned reg = 0; reg < 10; ++reg)
    body += "ld.global.b32 %r" + std::to_string(reg) + ", [mine+" +
            std::to_string(128 * reg) + "];";
  body += "mma.sync.aligned.m16n8k" + std::to_string(form.depth) + ".row.col." +
          form.suffix + registers(10, 4) + "," + registers(0, 2 * steps) + "," +
          registers(4, steps) + "," + registers(6, 4) + ";";
  for (unsigned reg = 0; reg < 4; ++reg)
    body += "st.global.b32 [mine+" + std::to_string(128 * reg) + "], %r" +
            std::to_string(10 + reg) + ";";
  Outcome outcome = run(body, {.words = words});
  outcome.words.resize(wanted.size());
  EXPECT_EQ(outcome.words, wanted) << form.suffix << outcome.fault;
  EXPECT_EQ(outcome.counters.mmaFlops, 2 * 16 * 8 * form.depth);
}

TEST(Matrix, ProductsOfEachTypeAndDepth) {
  for (const unsigned steps : {1, 2}) {
    expectProduct({"f32.f16.f16.f32", 8 * steps, 16, asHalf, asFloat});
    expectProduct({"f32.bf16.bf16.f32", 8 * steps, 16, asBFloat, asFloat});
    expectProduct({"f32.tf32.tf32.f32", 4 * steps, 32, asFloat, asFloat});
    expectProduct({"s32.s8.s8.s32", 16 * steps, 8, asByte, asWord});
  }
}

TEST(Matrix, SumsInHalvesAndSaturatedSums) {
  const std::string store = "st.global.b32 [mine], %r4;";
  // 8 * 1 * 1 + {1, 2}.
  EXPECT_EQ(wordsOf(R"(
    mov.b32 %r0, 0x3c003c00;
    mov.b32 %r1, 0x40003c00;
    mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16
        {%r3, %r4}, {%r0, %r0}, {%r0}, {%r0, %r1};)" +
                    store),
            Words(32, asHalf(10) << 16 | asHalf(9)));
  EXPECT_EQ(wordsOf(R"(
    mov.b32 %r0, -1;
    mov.b32 %r1, 0x80000005;
    mma.sync.aligned.m16n8k16.row.col.satfinite.s32.u8.s8.s32
        {%r4, %r5, %r6, %r7}, {%r0, %r0}, {%r0}, {%r1, %r1, %r1, %r1};)" +
                    store),
            Words(32, 0x80000000));
}

TEST(Matrix, TilesAreLoadedAndStoredAsTheyAreOrTransposed) {
  // Element (row, column) of the tile is 8 * row + column.
  const Words tile = tabulate(
      32, [](uint32_t word) { return (2 * word + 1) << 16 | 2 * word; });
  const Words transposed = tabulate(32, [](uint32_t lane) {
    const uint32_t first = lane % 4 * 16 + lane / 4;
    return (first + 8) << 16 | first;
  });
  const std::string body = R"(
    ld.global.b32 %r0, [mine];
    mad.lo.u32 %r1, thread, 16, base;
    stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {%r0};
    bar.warp.sync -1;
    ldmatrix.sync.aligned.x1.m8n8.shared.b16 {%r2}, [%r1];
    st.global.b32 [mine], %r2;)";
  EXPECT_EQ(wordsOf(body, {.words = tile}), tile);
  for (const std::string which : {"m8n8.x1", "x1.m8n8"})
    EXPECT_EQ(wordsOf(replaced(body, which, which + ".trans"), {.words = tile}),
              transposed);
}

TEST(Matrix, AllLanesMustTakePart) {
  EXPECT_TRUE(
      reports(run("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [base];",
                  {.threads = 20}),
              {"needs all 32 threads"}));
}

TEST(Matrix, AShortCopyReadsNoFurtherAndFillsWithZeros) {
  const std::string body = R"(
    cp.async.cg.shared.global [base], [buffer+16], 16, 6;
    cp.async.cg.shared.global [base+16], [buffer+4099], 16, 0;
    cp.async.wait_all;
    ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [base];
    ld.shared.b32 %r3, [base+28];
    st.global.v4.b32 [buffer], {%r0, %r1, %r2, %r3};)";
  const Options options{.threads = 1, .words = {9, 9, 9, 9, 1, 0x30002}};
  EXPECT_EQ(wordsOf(body, options), (Words{1, 2, 0, 0, 1, 0x30002}));
  EXPECT_TRUE(reports(run(replaced(body, "16, 6", "16, 9"), options),
                      {"out of bounds"}));
}
