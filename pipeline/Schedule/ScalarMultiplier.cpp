//===- ScalarMultiplier.cpp - Multiplies tiles in registers ---------------===//
//
// The threads of a block form a 16 x 16 square, and each has up to 8 x 8 sums.
// For every 4 steps of k it reads its rows and columns from shared memory as
// vectors, whichever way a tile's lines run.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Math/IR/Math.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Multiplier.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kSide = 16, kSteps = 4;

namespace {

class ScalarMultiplier final : public Multiplier {
public:
  ScalarMultiplier(ElementEmitter &emitter, const Contraction &contraction)
      : emitter(emitter), index(emitter.index), contraction(contraction) {}

  Type getSumType() const override { return contraction.lhsFactor.getType(); }
  SmallVector<ProductTile> getTiles() const override {
    SmallVector<ProductTile> tiles = {{128, 128, 16, kSide * kSide, 3},
                                      {64, 64, 16, kSide * kSide, 3},
                                      {32, 32, 16, kSide * kSide, 3}};
    // 64 sums of 8 bytes would leave too few registers.
    if (getElementBytes(getSumType()) > 4)
      tiles.erase(tiles.begin());
    return tiles;
  }
  SmallVector<std::array<LinearForm, 2>, 0>
  getPlaces(const Seat &seat) override;
  SmallVector<Value> multiply(const Seat &seat, const LinearForm &stage,
                              ValueRange sums) override;

private:
  Indices getOwn(const Seat &seat, bool isLhs);
  SmallVector<Value> load(const Seat &seat, bool isLhs, const LinearForm &stage,
                          const LinearForm &k);

  ElementEmitter &emitter;
  IndexAlgebra &index;
  const Contraction &contraction;
};

} // namespace

/// Returns the thread's rows, or its columns. Neighbouring threads take
/// neighbouring lines, or neighbouring vectors of a line.
Indices ScalarMultiplier::getOwn(const Seat &seat, bool isLhs) {
  const OperandTile &tile = isLhs ? seat.lhs : seat.rhs;
  int64_t count = (isLhs ? seat.tile.m : seat.tile.n) / kSide;
  int64_t run = tile.isAlongK() ? 1 : std::min(count, tile.getChunk());
  LinearForm own = index.digit(seat.thread, isLhs ? kSide : 1, kSide);
  Indices indices;
  for (int64_t i : llvm::seq(count))
    indices.push_back((own + i / run * kSide) * run + i % run);
  return indices;
}

SmallVector<std::array<LinearForm, 2>, 0>
ScalarMultiplier::getPlaces(const Seat &seat) {
  SmallVector<std::array<LinearForm, 2>, 0> places;
  for (const LinearForm &row : getOwn(seat, true))
    for (const LinearForm &column : getOwn(seat, false))
      places.push_back({row, column});
  return places;
}

/// Returns the factors of the thread's rows or columns, for each step from `k`.
SmallVector<Value> ScalarMultiplier::load(const Seat &seat, bool isLhs,
                                          const LinearForm &stage,
                                          const LinearForm &k) {
  const OperandTile &tile = isLhs ? seat.lhs : seat.rhs;
  Indices addresses;
  for (int64_t step : llvm::seq(kSteps))
    for (const LinearForm &side : getOwn(seat, isLhs))
      addresses.push_back(tile.getAddress(stage, side, k + step));
  SmallVector<Value> factors = createLoads(emitter.builder, emitter.loc, index,
                                           tile.getMemory(), addresses);

  SmallVector<Operation *> casts;
  for (Value factor = isLhs ? contraction.lhsFactor : contraction.rhsFactor;
       Operation *cast = factor.getDefiningOp(); factor = cast->getOperand(0))
    casts.push_back(cast);
  for (Operation *cast : llvm::reverse(casts)) {
    for (Value &factor : factors) {
      Operation *clone = emitter.builder.clone(*cast);
      clone->setOperand(0, factor);
      factor = clone->getResult(0);
    }
  }
  return factors;
}

SmallVector<Value> ScalarMultiplier::multiply(const Seat &seat,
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

  size_t rows = seat.tile.m / kSide, columns = seat.tile.n / kSide;
  SmallVector<Value> sums(initial);
  for (int64_t k = 0; k < seat.tile.k; k += kSteps) {
    SmallVector<Value> lhs = load(seat, true, stage, k);
    SmallVector<Value> rhs = load(seat, false, stage, k);
    for (int64_t step : llvm::seq(kSteps))
      for (auto [i, sum] : llvm::enumerate(sums))
        sum = addProduct(sum, lhs[step * rows + i / columns],
                         rhs[step * columns + i % columns]);
  }
  return sums;
}

std::unique_ptr<Multiplier>
raddle::createScalarMultiplier(ElementEmitter &emitter,
                               const Contraction &contraction) {
  return std::make_unique<ScalarMultiplier>(emitter, contraction);
}
