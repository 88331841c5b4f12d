//===- ProductCosts.cpp - Chooses a contraction's tile --------------------===//
//
// The model counts the cycles of the busiest multiprocessor. A step of k takes
// as long as the slower of its products and its copies from L2, and a little of
// the other. So large tiles win unless they leave multiprocessors idle.
// Splitting k fills those, for the price of a second kernel. The figures are
// round ones, from NVIDIA's data sheets for the A100 and the H100.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Product/Product.h"

#include <cmath>

using namespace mlir;
using namespace raddle;

/// What one multiprocessor does in a cycle.
static constexpr double kBytesFromL2 = 44, kInstructions = 128;
/// The cycles of a step's barrier, of a task's first copy, and of a launch.
static constexpr double kBarrier = 100, kLatency = 800, kLaunch = 6000;
static constexpr int64_t kMaxSplits = 64;
/// The sums of all splits should stay in L2.
static constexpr double kMaxPartials = 8 << 20;

namespace {
class CostModel {
public:
  explicit CostModel(const Product &product);

  double getCycles(const ProductTile &tile) const;
  /// Returns `tile` with the best of the splits from `least` up, if any is
  /// valid.
  std::optional<ProductTile> withSplits(ProductTile tile, int64_t least) const;

private:
  double getProductsPerCycle(const ProductTile &tile) const;
  double getSteps(const ProductTile &tile) const {
    return std::ceil(k / tile.k);
  }

  const Product &product;
  const GpuTarget &target;
  double batches, m, n, k;
  /// The instructions that finish an element, and the bytes that its thread
  /// waits to move.
  double finishing = 4, finishingBytes = 0;
};
} // namespace

CostModel::CostModel(const Product &product)
    : product(product), target(GpuTarget::of(product.emitter.fusion)),
      batches(estimateCount(product.batches)), m(estimateCount(product.m)),
      n(estimateCount(product.n)), k(estimateCount(product.k)) {
  ElementEmitter &emitter = product.emitter;
  for (Value input : emitter.fusion.getBody()->getArguments())
    if (estimateCount(emitter.getExtents(input)) == batches * m * n &&
        !llvm::is_contained(
            {product.contraction.lhs->get(), product.contraction.rhs->get()},
            input))
      finishingBytes += getElementBytes(input.getType());
  // Narrower results leave by bulk copies.
  for (Value output : emitter.fusion.getYielded())
    if (int64_t bytes = getElementBytes(output.getType()); bytes > 2)
      finishingBytes += bytes;
  for (Operation *op = product.contraction.op->getNextNode(); op;
       op = op->getNextNode())
    op->walk([&](Operation *inner) {
      finishing += isa<math::MathDialect>(inner->getDialect()) ||
                           isa<arith::DivFOp>(inner)
                       ? 16
                       : isa<arith::ArithDialect>(inner->getDialect());
    });
}

double CostModel::getProductsPerCycle(const ProductTile &tile) const {
  if (!product.coreType)
    return (target.hasWarpgroups ? 512.0 : 256.0) /
           std::max<int64_t>(4, getElementBytes(product.sumType));
  // On sm_90, `mma.sync` reaches about 60% of the rate of `wgmma`.
  double bytes = tile.turns ? 4096 : target.hasWarpgroups ? 2400 : 2048;
  return bytes / getElementBytes(product.coreType);
}

double CostModel::getCycles(const ProductTile &tile) const {
  double area = tile.m * tile.n;
  double bytes = tile.k * (tile.m * product.lhs.getLayout().elementBytes +
                           tile.n * product.rhs.getLayout().elementBytes /
                               double(tile.cluster));
  auto [faster, slower] = std::minmax(
      {area * tile.k / getProductsPerCycle(tile), bytes / kBytesFromL2});
  double step = slower + faster / 4;
  if (!tile.turns)
    step += kBarrier;
  double sum = std::ceil(getSteps(tile) / tile.splits) * step;
  double finish =
      area * (finishing / kInstructions + finishingBytes / kBytesFromL2);

  double tasks = batches * tile.splits * std::ceil(n / tile.n) *
                 std::ceil(m / (tile.m * tile.cluster));
  double waves = std::ceil(tasks * tile.cluster / target.multiprocessors);
  // A persistent block copies while it finishes a task, and one that takes
  // turns multiplies too.
  double cycles =
      tile.turns == 2 ? waves * std::max(sum, finish) + std::min(sum, finish) +
                            finish + kLatency
      : tile.turns == 1 ? waves * (sum + finish) + kLatency
                        : waves * (sum + finish + kLatency / 2) + kLatency;
  if (tile.cluster > 1)
    cycles += kLatency / 2;
  if (tile.splits > 1)
    cycles += kLaunch + 2 * tile.splits * batches * m * n *
                            getElementBytes(product.sumType) /
                            (kBytesFromL2 * target.multiprocessors);
  return cycles;
}

std::optional<ProductTile> CostModel::withSplits(ProductTile tile,
                                                 int64_t least) const {
  bool canSplit = product.batches.asConstant() && product.m.asConstant() &&
                  product.n.asConstant() && tile.turns < 2;
  double most = canSplit ? std::min({double(kMaxSplits), getSteps(tile) / 2,
                                     kMaxPartials / (batches * m * n)})
                         : 1;
  std::optional<ProductTile> best;
  for (tile.splits = least; tile.splits <= std::max(most, 1.0); ++tile.splits)
    if (!best || getCycles(tile) < getCycles(*best))
      best = tile;
  return best;
}

ProductTile raddle::chooseTile(const Product &product,
                               ArrayRef<ProductTile> tiles) {
  CostModel model(product);
  // Where `wgmma` can serve, only measurement chooses `mma.sync`. The model
  // favours that for small products, by less than it can tell.
  std::multimap<std::pair<bool, double>, ProductTile> ranked;
  auto rank = [&](const ProductTile &tile) {
    ranked.insert({{!tile.turns, model.getCycles(tile)}, tile});
  };
  for (const ProductTile &tile : tiles)
    rank(*model.withSplits(tile, 1));

  // The best tile is also tried with the other answer on splitting.
  ProductTile other = ranked.begin()->second;
  if (std::exchange(other.splits, 1) > 1)
    rank(other);
  else if (std::optional<ProductTile> split = model.withSplits(other, 2))
    rank(*split);

  return choose(product.emitter.fusion, "product",
                llvm::to_vector(llvm::make_second_range(ranked)),
                [](const ProductTile &tile) {
                  return Parameters{
                      {"m", tile.m},          {"n", tile.n},
                      {"k", tile.k},          {"stages", tile.stages},
                      {"turns", tile.turns},  {"cluster", tile.cluster},
                      {"splits", tile.splits}};
                });
}
