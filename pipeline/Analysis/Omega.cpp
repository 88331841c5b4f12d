//===- Omega.cpp - A quick test for integer solutions ---------------------===//
//
// The first half of the Omega test (Pugh, 1991). It repeats three steps:
//
//   1. Solve each equality for one variable, by Euclid's algorithm.
//   2. Divide each inequality by the GCD of its coefficients, rounding the
//      constant down. Two opposite ones may now clash, or make an equality.
//   3. Eliminate a variable by pairing its lower and upper bounds.
//
// Only the third can add solutions, and only if both bounds of a pair have a
// coefficient above 1. A solution found after that is not trusted, and goes to
// upstream's complete and slower method, as do large numbers and systems.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Analysis/Omega.h"

#include <map>
#include <numeric>
#include <vector>

using namespace mlir;

/// While numbers stay below this, a sum of two products fits 64 bits.
static constexpr int64_t kMaxMagnitude = INT32_MAX;
static constexpr size_t kMaxInequalities = 512;

namespace {
/// The coefficients of the variables, and then the constant.
using Row = std::vector<int64_t>;

class OmegaTest {
public:
  explicit OmegaTest(const presburger::IntegerRelation &constraints);

  /// Returns whether there is a solution, or nothing if it cannot tell.
  std::optional<bool> run();

private:
  int64_t checked(int64_t value) {
    isTooLarge |= std::abs(value) > kMaxMagnitude;
    return isTooLarge ? 0 : value;
  }

  /// These two return false if they find a contradiction.
  bool solveLastEquality();
  bool tighten();
  void eliminateCheapestVariable();

  size_t numVariables;
  std::vector<Row> equalities, inequalities;
  bool isExact = true, isTooLarge = false;
};
} // namespace

OmegaTest::OmegaTest(const presburger::IntegerRelation &constraints)
    : numVariables(constraints.getNumVars()) {
  auto convert = [&](ArrayRef<llvm::DynamicAPInt> numbers) {
    Row row;
    for (const llvm::DynamicAPInt &number : numbers) {
      isTooLarge |= llvm::abs(number) > kMaxMagnitude;
      row.push_back(isTooLarge ? 0 : static_cast<int64_t>(number));
    }
    return row;
  };
  for (unsigned i : llvm::seq(constraints.getNumEqualities()))
    equalities.push_back(convert(constraints.getEquality(i)));
  for (unsigned i : llvm::seq(constraints.getNumInequalities()))
    inequalities.push_back(convert(constraints.getInequality(i)));
}

bool OmegaTest::solveLastEquality() {
  Row &equality = equalities.back();
  // Subtracting one column from another only renames a variable.
  auto reduce = [&](size_t column, size_t pivot) {
    int64_t factor = equality[column] / equality[pivot];
    for (Row &row : llvm::concat<Row>(equalities, inequalities))
      row[column] = checked(row[column] - factor * row[pivot]);
  };

  std::optional<size_t> pivot;
  for (size_t column : llvm::seq(numVariables)) {
    while (equality[column] != 0 && pivot != column && !isTooLarge) {
      if (!pivot) {
        pivot = column;
      } else if (std::abs(equality[column]) >= std::abs(equality[*pivot])) {
        reduce(column, *pivot);
      } else if (reduce(*pivot, column); equality[*pivot] == 0) {
        pivot = column;
      }
    }
  }
  if (isTooLarge)
    return true;
  if (pivot)
    reduce(numVariables, *pivot);
  bool holds = equality.back() == 0;
  equalities.pop_back();
  if (pivot)
    for (Row &row : llvm::concat<Row>(equalities, inequalities))
      row[*pivot] = 0;
  return holds;
}

bool OmegaTest::tighten() {
  std::map<Row, int64_t> tightest;
  for (Row &row : inequalities) {
    int64_t constant = row.back(), divisor = 0;
    row.pop_back();
    for (int64_t coefficient : row)
      divisor = std::gcd(divisor, coefficient);
    if (divisor == 0) {
      if (constant < 0)
        return false;
      continue;
    }
    for (int64_t &coefficient : row)
      coefficient /= divisor;
    constant = llvm::divideFloorSigned(constant, divisor);
    int64_t &known = tightest.try_emplace(row, constant).first->second;
    known = std::min(known, constant);
  }

  inequalities.clear();
  for (const auto &[coefficients, constant] : tightest) {
    Row negated = coefficients;
    for (int64_t &coefficient : negated)
      coefficient = -coefficient;
    auto opposite = tightest.find(negated);
    int64_t slack =
        opposite == tightest.end() ? 1 : opposite->second + constant;
    if (slack < 0)
      return false;
    (slack == 0 ? equalities : inequalities)
        .emplace_back(coefficients)
        .push_back(constant);
  }
  return true;
}

void OmegaTest::eliminateCheapestVariable() {
  // Whether it is inexact, and by how much the system grows.
  std::pair<bool, int64_t> leastCost(true, INT64_MAX);
  size_t cheapest = 0;
  for (size_t column : llvm::seq(numVariables)) {
    int64_t lower = 0, upper = 0, least = 0, most = 0;
    for (const Row &row : inequalities) {
      lower += row[column] > 0;
      upper += row[column] < 0;
      least = std::min(least, row[column]);
      most = std::max(most, row[column]);
    }
    std::pair cost(least < -1 && most > 1, lower * upper - lower - upper);
    if (lower + upper > 0 && cost < leastCost)
      std::tie(leastCost, cheapest) = std::pair(cost, column);
  }
  isExact &= !leastCost.first;

  std::vector<Row> rest;
  for (const Row &lower : inequalities) {
    if (lower[cheapest] == 0)
      rest.push_back(lower);
    if (lower[cheapest] <= 0)
      continue;
    for (const Row &upper : inequalities) {
      if (upper[cheapest] >= 0)
        continue;
      Row &sum = rest.emplace_back();
      for (auto [a, b] : llvm::zip_equal(lower, upper))
        sum.push_back(checked(b * lower[cheapest] - a * upper[cheapest]));
    }
  }
  inequalities = std::move(rest);
}

std::optional<bool> OmegaTest::run() {
  while (!isTooLarge && inequalities.size() <= kMaxInequalities) {
    if (!equalities.empty()) {
      if (!solveLastEquality() && !isTooLarge)
        return false;
      continue;
    }
    if (!tighten())
      return false;
    if (!equalities.empty())
      continue;
    if (inequalities.empty())
      return isExact ? std::optional(true) : std::nullopt;
    eliminateCheapestVariable();
  }
  return std::nullopt;
}

bool raddle::hasIntegerSolution(
    const presburger::IntegerRelation &constraints) {
  if (std::optional<bool> answer = OmegaTest(constraints).run())
    return *answer;
  return !constraints.isIntegerEmpty();
}
