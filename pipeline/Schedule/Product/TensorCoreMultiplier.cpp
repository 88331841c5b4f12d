//===- TensorCoreMultiplier.cpp - Multiplies tiles with mma.sync ----------===//
//
// The four warps of a block each have a quarter of its tile.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "pipeline/Schedule/Product/Multiplier.h"
#include "pipeline/Schedule/Tiles/Mma.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
static constexpr int64_t kWarpsPerSide = 2;

namespace {

class TensorCoreMultiplier final : public Multiplier {
public:
  explicit TensorCoreMultiplier(Product &product)
      : product(product), tile(product.tile), index(product.emitter.index),
        mma(product.emitter, product.coreType) {}

  SmallVector<ProductTile> getTiles() const override {
    int64_t threads = kWarpsPerSide * kWarpsPerSide * kWarp,
            depth = mma.getDepth();
    return {{128, 128, 2 * depth, threads, 4}, {128, 64, 2 * depth, threads, 4},
            {64, 128, 2 * depth, threads, 4},  {64, 64, 2 * depth, threads, 4},
            {32, 64, 4 * depth, threads, 4},   {32, 32, 4 * depth, threads, 4}};
  }
  SmallVector<std::array<LinearForm, 2>, 0>
  getPlaces(const LinearForm &thread) override;
  SmallVector<Value> multiply(const LinearForm &thread, const LinearForm &stage,
                              ValueRange sums) override;

private:
  std::array<LinearForm, 2> getWarpCorner(const LinearForm &thread);

  Product &product;
  const ProductTile &tile;
  IndexAlgebra &index;
  Mma mma;
};

} // namespace

std::array<LinearForm, 2>
TensorCoreMultiplier::getWarpCorner(const LinearForm &thread) {
  return {index.digit(thread, kWarp * kWarpsPerSide, kWarpsPerSide) *
              (tile.m / kWarpsPerSide),
          index.digit(thread, kWarp, kWarpsPerSide) * (tile.n / kWarpsPerSide)};
}

SmallVector<std::array<LinearForm, 2>, 0>
TensorCoreMultiplier::getPlaces(const LinearForm &thread) {
  auto [row, column] = getWarpCorner(thread);
  row += index.digit(thread, 4, 8);
  column += index.digit(thread, 1, 4) * 2;
  SmallVector<std::array<LinearForm, 2>, 0> places;
  for (int64_t m = 0; m < tile.m / kWarpsPerSide; m += Mma::kRows)
    for (int64_t n = 0; n < tile.n / kWarpsPerSide; n += Mma::kColumns)
      for (int64_t sum : llvm::seq(Mma::kSums))
        places.push_back({row + (m + sum / 2 * 8), column + (n + sum % 2)});
  return places;
}

SmallVector<Value> TensorCoreMultiplier::multiply(const LinearForm &thread,
                                                  const LinearForm &stage,
                                                  ValueRange initial) {
  auto [row, column] = getWarpCorner(thread);
  SmallVector<Value> sums(initial);
  for (int64_t k = 0; k < tile.k; k += mma.getDepth()) {
    SmallVector<Value> lhs, rhs;
    for (int64_t m = 0; m < tile.m / kWarpsPerSide; m += Mma::kRows)
      llvm::append_range(lhs, mma.loadSquare(product.lhs, /*isLhs=*/true, stage,
                                             row + m, k, thread));
    for (int64_t n = 0; n < tile.n / kWarpsPerSide; n += 2 * Mma::kColumns)
      llvm::append_range(rhs, mma.loadSquare(product.rhs, /*isLhs=*/false,
                                             stage, column + n, k, thread));

    size_t next = 0;
    for (size_t a = 0; a < lhs.size(); a += 4)
      for (size_t b = 0; b < rhs.size(); b += 2, next += Mma::kSums)
        mma.accumulate(ArrayRef(lhs).slice(a, 4), ArrayRef(rhs).slice(b, 2),
                       MutableArrayRef(sums).slice(next, Mma::kSums));
  }
  return sums;
}

std::unique_ptr<Multiplier>
raddle::createTensorCoreMultiplier(Product &product) {
  return std::make_unique<TensorCoreMultiplier>(product);
}
