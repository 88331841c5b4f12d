//===- ScalarMultiplier.cpp - Multiplies tiles in registers ---------------===//
//
// The threads of a block form a 16 x 16 square, and each has up to 8 x 8 sums.
// For every 4 steps of k it reads its rows and columns from shared memory as
// vectors, whichever way a tile's lines run.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Math/IR/Math.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Product/Multiplier.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kSide = 16, kSteps = 4;

namespace {

class ScalarMultiplier final : public Multiplier {
public:
  explicit ScalarMultiplier(Product &product)
      : product(product), emitter(product.emitter), index(emitter.index) {}

  SmallVector<ProductTile> getTiles() const override {
    SmallVector<ProductTile> tiles = {{128, 128, 16, kSide * kSide, 3},
                                      {64, 64, 16, kSide * kSide, 3},
                                      {32, 32, 16, kSide * kSide, 3}};
    // 64 sums of 8 bytes would leave too few registers.
    if (getElementBytes(product.sumType) > 4)
      tiles.erase(tiles.begin());
    return tiles;
  }
  SmallVector<std::array<LinearForm, 2>, 0>
  getPlaces(const LinearForm &thread) override;
  SmallVector<Value> multiply(const LinearForm &thread, const LinearForm &stage,
                              ValueRange sums) override;

private:
  Indices getOwn(const LinearForm &thread, bool isLhs);
  SmallVector<Value> load(const LinearForm &thread, bool isLhs,
                          const LinearForm &stage, const LinearForm &k);

  Product &product;
  ElementEmitter &emitter;
  IndexAlgebra &index;
};

} // namespace

/// Returns the thread's rows, or its columns. Neighbouring threads take
/// neighbouring lines, or neighbouring vectors of a line.
Indices ScalarMultiplier::getOwn(const LinearForm &thread, bool isLhs) {
  const OperandTile &operand = isLhs ? product.lhs : product.rhs;
  int64_t count = (isLhs ? product.tile.m : product.tile.n) / kSide;
  int64_t run = operand.isAlongK() ? 1 : std::min(count, operand.getChunk());
  LinearForm own = index.digit(thread, isLhs ? kSide : 1, kSide);
  Indices indices;
  for (int64_t i : llvm::seq(count))
    indices.push_back((own + i / run * kSide) * run + i % run);
  return indices;
}

SmallVector<std::array<LinearForm, 2>, 0>
ScalarMultiplier::getPlaces(const LinearForm &thread) {
  SmallVector<std::array<LinearForm, 2>, 0> places;
  for (const LinearForm &row : getOwn(thread, true))
    for (const LinearForm &column : getOwn(thread, false))
      places.push_back({row, column});
  return places;
}

/// Returns the factors of the thread's rows or columns, for each step from `k`.
SmallVector<Value> ScalarMultiplier::load(const LinearForm &thread, bool isLhs,
                                          const LinearForm &stage,
                                          const LinearForm &k) {
  const OperandTile &operand = isLhs ? product.lhs : product.rhs;
  Indices addresses;
  for (int64_t step : llvm::seq(kSteps))
    for (const LinearForm &side : getOwn(thread, isLhs))
      addresses.push_back(operand.getAddress(stage, side, k + step));
  SmallVector<Value> factors = createLoads(emitter.builder, emitter.loc, index,
                                           operand.getMemory(), addresses);

  Value factor =
      isLhs ? product.contraction.lhsFactor : product.contraction.rhsFactor;
  for (Value &element : factors)
    element = Contraction::castElement(emitter.builder, element, factor,
                                       factor.getType());
  return factors;
}

SmallVector<Value> ScalarMultiplier::multiply(const LinearForm &thread,
                                              const LinearForm &stage,
                                              ValueRange initial) {
  OpBuilder &builder = emitter.builder;
  Location loc = emitter.loc;
  auto addProduct = [&](Value sum, Value lhs, Value rhs) -> Value {
    if (isa<FloatType>(sum.getType()))
      return math::FmaOp::create(builder, loc, lhs, rhs, sum);
    return arith::AddIOp::create(builder, loc, sum,
                                 arith::MulIOp::create(builder, loc, lhs, rhs));
  };

  size_t rows = product.tile.m / kSide, columns = product.tile.n / kSide;
  SmallVector<Value> sums(initial);
  for (int64_t k = 0; k < product.tile.k; k += kSteps) {
    SmallVector<Value> lhs = load(thread, true, stage, k);
    SmallVector<Value> rhs = load(thread, false, stage, k);
    for (int64_t step : llvm::seq(kSteps))
      for (auto [i, sum] : llvm::enumerate(sums))
        sum = addProduct(sum, lhs[step * rows + i / columns],
                         rhs[step * columns + i % columns]);
  }
  return sums;
}

std::unique_ptr<Multiplier> raddle::createScalarMultiplier(Product &product) {
  return std::make_unique<ScalarMultiplier>(product);
}
