//===- TensorCoreMultiplier.cpp - Multiplies tiles with mma.sync ----------===//
//
// The four warps of a block each have a quarter of its tile. One `mma.sync`
// adds 16 x 8 sums over 32 bytes of k, and lane l has those in rows l / 4 and
// l / 4 + 8, columns 2 * (l % 4) and the next.
//
// One `ldmatrix` reads a square of four 8 x 16-byte matrices: the fragment of
// the left operand for one `mma.sync`, or of the right for two. It transposes
// them if the tile's lines do not run along k.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Multiplier.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
static constexpr int64_t kMmaM = 16, kMmaN = 8, kMmaKBytes = 32, kMmaSums = 4;
static constexpr int64_t kMatrixLines = 8;
static constexpr int64_t kWarpsPerSide = 2;

namespace {

class TensorCoreMultiplier final : public Multiplier {
public:
  TensorCoreMultiplier(ElementEmitter &emitter, Type type)
      : builder(emitter.builder), loc(emitter.loc), index(emitter.index),
        type(type), mmaK(kMmaKBytes / getElementBytes(type)) {}

  Type getSumType() const override {
    return type.isInteger() ? Type(builder.getI32Type()) : builder.getF32Type();
  }
  /// `ldmatrix` transposes only 16-bit elements.
  bool needsAlongK() const override { return type.isInteger(); }
  SmallVector<ProductTile> getTiles() const override {
    int64_t threads = kWarpsPerSide * kWarpsPerSide * kWarp;
    return {{128, 128, 2 * mmaK, threads, 4}, {128, 64, 2 * mmaK, threads, 4},
            {64, 128, 2 * mmaK, threads, 4},  {64, 64, 2 * mmaK, threads, 4},
            {32, 64, 4 * mmaK, threads, 4},   {32, 32, 4 * mmaK, threads, 4}};
  }
  SmallVector<std::array<LinearForm, 2>, 0>
  getPlaces(const Seat &seat) override;
  SmallVector<Value> multiply(const Seat &seat, const LinearForm &stage,
                              ValueRange sums) override;

private:
  std::array<LinearForm, 2> getWarpCorner(const Seat &seat);
  SmallVector<Value> loadSquare(const Seat &seat, bool isLhs,
                                const LinearForm &stage, LinearForm side,
                                LinearForm k);
  void accumulate(ValueRange lhs, ValueRange rhs, MutableArrayRef<Value> sums);

  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  Type type;
  int64_t mmaK;
};

} // namespace

std::array<LinearForm, 2>
TensorCoreMultiplier::getWarpCorner(const Seat &seat) {
  return {index.digit(seat.thread, kWarp * kWarpsPerSide, kWarpsPerSide) *
              (seat.tile.m / kWarpsPerSide),
          index.digit(seat.thread, kWarp, kWarpsPerSide) *
              (seat.tile.n / kWarpsPerSide)};
}

SmallVector<std::array<LinearForm, 2>, 0>
TensorCoreMultiplier::getPlaces(const Seat &seat) {
  auto [row, column] = getWarpCorner(seat);
  row += index.digit(seat.thread, 4, 8);
  column += index.digit(seat.thread, 1, 4) * 2;
  SmallVector<std::array<LinearForm, 2>, 0> places;
  for (int64_t m = 0; m < seat.tile.m / kWarpsPerSide; m += kMmaM)
    for (int64_t n = 0; n < seat.tile.n / kWarpsPerSide; n += kMmaN)
      for (int64_t sum : llvm::seq(kMmaSums))
        places.push_back({row + (m + sum / 2 * 8), column + (n + sum % 2)});
  return places;
}

/// Returns four registers, in the order that `mma.sync` takes them.
SmallVector<Value> TensorCoreMultiplier::loadSquare(const Seat &seat,
                                                    bool isLhs,
                                                    const LinearForm &stage,
                                                    LinearForm side,
                                                    LinearForm k) {
  // Eight lanes name the lines of each matrix. The left operand's matrices go
  // down the side first, and the right's along k.
  const OperandTile &tile = isLhs ? seat.lhs : seat.rhs;
  LinearForm first = index.digit(seat.thread, kMatrixLines, 2);
  LinearForm second = index.digit(seat.thread, 2 * kMatrixLines, 2);
  side += (isLhs ? first : second) * kMatrixLines;
  k += (isLhs ? second : first) * tile.getChunk();
  (tile.isAlongK() ? side : k) += index.digit(seat.thread, 1, kMatrixLines);

  Value matrices = nvgpu::LdMatrixOp::create(
      builder, loc, VectorType::get({4, 4 / getElementBytes(type)}, type),
      tile.getMemory(), index.toIndex(tile.getAddress(stage, side, k)),
      /*transpose=*/!tile.isAlongK(), /*numTiles=*/4);
  SmallVector<Value> registers;
  for (int64_t i : llvm::seq(4)) {
    Value packed = vector::ExtractOp::create(builder, loc, matrices, i);
    if (!type.isF16())
      packed =
          LLVM::BitcastOp::create(builder, loc, builder.getI32Type(), packed);
    registers.push_back(packed);
  }
  return registers;
}

void TensorCoreMultiplier::accumulate(ValueRange lhs, ValueRange rhs,
                                      MutableArrayRef<Value> sums) {
  using NVVM::MMATypes;
  MMATypes operands = type.isF16()    ? MMATypes::f16
                      : type.isBF16() ? MMATypes::bf16
                                      : MMATypes::s8;
  Value result = NVVM::MmaOp::create(
      builder, loc,
      LLVM::LLVMStructType::getLiteral(builder.getContext(),
                                       SmallVector(kMmaSums, getSumType())),
      lhs, rhs, sums, {kMmaM, kMmaN, mmaK}, /*b1Op=*/std::nullopt,
      type.isInteger() ? std::optional(NVVM::MMAIntOverflow::wrapped)
                       : std::nullopt,
      std::array{operands, operands},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [i, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(builder, loc, result, i);
}

SmallVector<Value> TensorCoreMultiplier::multiply(const Seat &seat,
                                                  const LinearForm &stage,
                                                  ValueRange initial) {
  auto [row, column] = getWarpCorner(seat);
  SmallVector<Value> sums(initial);
  for (int64_t k = 0; k < seat.tile.k; k += mmaK) {
    SmallVector<Value> lhs, rhs;
    for (int64_t m = 0; m < seat.tile.m / kWarpsPerSide; m += kMmaM)
      llvm::append_range(lhs, loadSquare(seat, true, stage, row + m, k));
    for (int64_t n = 0; n < seat.tile.n / kWarpsPerSide; n += 2 * kMmaN)
      llvm::append_range(rhs, loadSquare(seat, false, stage, column + n, k));

    size_t next = 0;
    for (size_t a = 0; a < lhs.size(); a += 4)
      for (size_t b = 0; b < rhs.size(); b += 2, next += kMmaSums)
        accumulate(ArrayRef(lhs).slice(a, 4), ArrayRef(rhs).slice(b, 2),
                   MutableArrayRef(sums).slice(next, kMmaSums));
  }
  return sums;
}

/// Returns true if `factor` has exactly the value of an element of `type`.
static bool isWidened(Value factor, Type type) {
  while (isa_and_present<arith::ExtFOp, arith::ExtSIOp>(factor.getDefiningOp()))
    factor = factor.getDefiningOp()->getOperand(0);
  return isa<BlockArgument>(factor) && factor.getType() == type;
}

std::unique_ptr<Multiplier>
raddle::createTensorCoreMultiplier(ElementEmitter &emitter,
                                   const Contraction &contraction) {
  Type type = getElementTypeOrSelf(contraction.lhs->get());
  Type sum = contraction.lhsFactor.getType();
  if (!(type.isF16() || type.isBF16() || type.isInteger(8)) ||
      !isWidened(contraction.lhsFactor, type) ||
      !isWidened(contraction.rhsFactor, type) || getElementBytes(sum) > 4)
    return nullptr;
  return std::make_unique<TensorCoreMultiplier>(emitter, type);
}
