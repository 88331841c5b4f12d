//===- OmegaTest.cpp - The Omega test against enumeration -----------------===//

#include "pipeline/Analysis/Omega.h"

#include <gtest/gtest.h>

#include <random>

using namespace mlir::presburger;

TEST(Omega, AgreesWithEnumeration) {
  constexpr int64_t kEnd = 5, kTrials = 2000;
  std::mt19937 random(1);
  int solvable = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    IntegerPolyhedron system(PresburgerSpace::getSetSpace(3));
    for (unsigned variable = 0; variable < 3; ++variable) {
      system.addBound(BoundType::LB, variable, 0);
      system.addBound(BoundType::UB, variable, kEnd - 1);
    }
    std::uniform_int_distribution<int64_t> pick(-1 - trial % 7, 1 + trial % 7);
    // Every tenth system has numbers whose products overflow.
    int64_t scale = trial % 10 == 0 ? 200000000 : 1;
    for (int constraint = 0; constraint < 3; ++constraint) {
      llvm::SmallVector<int64_t> row;
      for (int column = 0; column < 4; ++column)
        row.push_back(pick(random) * scale + pick(random));
      if (random() % 4 == 0)
        system.addEquality(row);
      else
        system.addInequality(row);
    }

    bool found = false;
    for (int64_t i = 0; i < kEnd * kEnd * kEnd && !found; ++i)
      found = system.containsPoint(
          llvm::ArrayRef<int64_t>{i % kEnd, i / kEnd % kEnd, i / kEnd / kEnd});
    ASSERT_EQ(raddle::hasIntegerSolution(system), found) << "trial " << trial;
    solvable += found;
  }
  EXPECT_GT(solvable, kTrials / 5);
  EXPECT_LT(solvable, kTrials * 4 / 5);
}
