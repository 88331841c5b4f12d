//===- Harness.h - Runs a few lines of PTX on the simulator ---------------===//
//
// A test gives the body of a kernel, in which these registers are set:
//
//   thread, block   %tid.x and %ctaid.x
//   buffer          the address of a buffer of 32-bit words
//   mine            that of the thread's own word, counted across the grid
//   base            the address of the dynamic shared memory
//   slot            that of the thread's own word in it
//   map             the generic address of a tensor map
//
// %p0-7, %h0-7, %r0-31 and %d0-7 are free, and hold 1, 16, 32 and 64 bits.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_TEST_SIMULATOR_HARNESS_H
#define RADDLE_TEST_SIMULATOR_HARNESS_H

#include "simulator/raddle_sim.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace raddle::test {

using Words = std::vector<uint32_t>;

/// `count` words, each made from its index.
Words tabulate(unsigned count, const std::function<uint32_t(uint32_t)> &make);

struct Options {
  unsigned blocks = 1, threads = 32, cluster = 1;
  unsigned sharedBytes = 4096;
  /// What the buffer starts with; if empty, a zero for each thread.
  Words words = {};
  std::string declarations = "", directives = "";
  uint64_t seed = 0;
  bool checks = true, cooperative = false;
  /// Encodes the tensor map, given the buffer's address.
  std::function<CUresult(CUtensorMap *, void *)> encode = {};
};

struct Outcome {
  CUresult status = CUDA_SUCCESS;
  std::string fault;
  Words words;
  RaddleSimCounters counters{};
};

/// Poses as sm_90, with a context, no fault and counters at zero.
void resetDevice();
std::string moduleWith(const std::string &body, const Options &options = {});
Outcome run(const std::string &body, const Options &options = {});

/// Runs `body`, which must not fault, and gives the buffer.
Words wordsOf(const std::string &body, const Options &options = {});

/// Whether there was a fault whose text holds all `parts`.
testing::AssertionResult reports(const Outcome &outcome,
                                 std::initializer_list<std::string> parts);

/// Expects, under several seeds, that `body` runs cleanly, and that with its
/// first `needed` taken out there is a fault whose text holds `problem`.
void expectNeeds(const std::string &body, const std::string &needed,
                 const std::string &problem, Options options = {});

std::string replaced(std::string text, const std::string &from,
                     const std::string &to);

} // namespace raddle::test

#endif // RADDLE_TEST_SIMULATOR_HARNESS_H
