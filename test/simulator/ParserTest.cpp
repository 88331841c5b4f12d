//===- ParserTest.cpp - PTX that is absurdly deep, long or large ----------===//

#include "test/simulator/Harness.h"

#include <gtest/gtest.h>

#include <string>

namespace raddle::test {

static std::string repeated(const std::string &text, unsigned count) {
  std::string whole;
  while (count--)
    whole += text;
  return whole;
}

/// Functions f0 to f`depth`, of which each calls the one before `fanOut` times.
static std::string callTree(unsigned depth, unsigned fanOut) {
  std::string text = ".func f0 { ret; }";
  for (unsigned level = 1; level <= depth; ++level)
    text += ".func f" + std::to_string(level) + "{" +
            repeated("call f" + std::to_string(level - 1) + ";", fanOut) + "}";
  return text;
}

static std::string loopNest(unsigned depth) {
  std::string heads, ends;
  for (unsigned level = 0; level < depth; ++level) {
    heads += "L" + std::to_string(level) + ": add.u32 %r0, %r0, 1;";
    ends += "@%p0 bra L" + std::to_string(depth - 1 - level) + ";";
  }
  return "mov.u32 %r0, 0; setp.ne.u32 %p0, %r0, 0;" + heads + ends +
         "st.global.u32 [mine], %r0;";
}

TEST(Parser, LimitsTheNestingOfBrackets) {
  EXPECT_EQ(wordsOf(repeated("{", 60) + "st.global.u32 [mine], 7;" +
                    repeated("}", 60))[0],
            7U);
  for (const char *opener : {"{", "(", "["})
    EXPECT_TRUE(reports(run("mov.b32 " + repeated(opener, 100000)),
                        {"brackets nest more than 64"}));
  EXPECT_TRUE(reports(run(repeated("{", 100000)), {"brackets nest"}));
  EXPECT_TRUE(reports(
      run("", {.declarations = ".global .b8 x[1] = " + repeated("{", 100000)}),
      {"brackets nest"}));
}

TEST(Parser, LimitsTheNestingOfLoops) {
  EXPECT_EQ(wordsOf(loopNest(300))[0], 300U);
  EXPECT_TRUE(reports(run(loopNest(2100)), {"loops nest more than 2048"}));
}

TEST(Parser, LimitsWhatCallsAdd) {
  EXPECT_EQ(wordsOf("call f255; st.global.u32 [mine], 7;",
                    {.declarations = callTree(255, 1)})[0],
            7U);
  EXPECT_TRUE(reports(run("call f256;", {.declarations = callTree(256, 1)}),
                      {"calls nest more than 256"}));
  EXPECT_TRUE(reports(run("call f60;", {.declarations = callTree(60, 2)}),
                      {"more than 1048576 instructions"}));
}

TEST(Parser, RegistersCostNothingUntilTheyAreNamed) {
  EXPECT_EQ(wordsOf(R"(
    .reg .b32 %x<4000000000>;
    mov.u32 %x3999999999, 5;
    mov.u32 %x0, 2;
    add.u32 %x0, %x0, %x3999999999;
    st.global.u32 [mine], %x0;)")[0],
            7U);
  EXPECT_TRUE(reports(run("mov.u32 %r0, %r32;"), {"unknown name %r32"}));
}

TEST(Parser, RefusesSizesThatWouldWrap) {
  auto declaring = [](const std::string &text, const std::string &body = "") {
    return run(body, {.declarations = text});
  };
  EXPECT_TRUE(reports(declaring(".shared .align 0x8000000000000000 .b8 x[1];"),
                      {"alignment"}));
  EXPECT_TRUE(reports(
      declaring(".shared .b8 x[1]; .extern .shared .align 65536 .b8 y[];",
                "mov.u32 %r0, x; mov.u32 %r1, y;"),
      {"65536 bytes of shared memory"}));
  for (const char *bound : {".reqnctapercluster 0", ".maxntid 4294967328"})
    EXPECT_TRUE(reports(run("", {.directives = bound}), {"an extent of"}));
  EXPECT_TRUE(reports(run("mov.b32 %r0, 0f13f800000;"), {"is no number"}));
}

TEST(Parser, LimitsTheBytesOfParameters) {
  resetDevice();
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, R"(
    .version 8.1 .target sm_90 .address_size 64
    .entry k(.param .b8 a[4294967295], .param .b8 b[9]) {})"),
            CUDA_ERROR_INVALID_PTX);
  EXPECT_STREQ(raddleSimLastFault(),
               "kernel k has more than 32764 bytes of parameters");
}

TEST(Parser, RefusesAnEndlessOpcode) {
  EXPECT_TRUE(reports(run("ret" + repeated(".uni", 250000) + ";"),
                      {"no instruction has 1000003 characters"}));
}

} // namespace raddle::test
