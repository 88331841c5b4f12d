//===- Mma.cpp - The products of a warp -----------------------------------===//

#include "pipeline/Schedule/Tiles/Mma.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/WarpOps.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kDepthBytes = 32, kMatrixLines = 8;

int64_t Mma::getDepth() const { return kDepthBytes / getElementBytes(type); }

SmallVector<Value> Mma::loadSquare(const OperandTile &tile, bool isLhs,
                                   const LinearForm &stage, LinearForm side,
                                   LinearForm k, const LinearForm &thread) {
  OpBuilder &builder = emitter.builder;
  IndexAlgebra &index = emitter.index;
  // The left operand's matrices go down the side first, and the right's along
  // k.
  auto getAddress = [&](const LinearForm &first, const LinearForm &second) {
    return tile.getAddress(stage,
                           side + (isLhs ? first : second) * kMatrixLines,
                           k + (isLhs ? second : first) * tile.getChunk());
  };
  SmallVector<Value> words;
  if (type.isF32() && !tile.isAlongK()) {
    // `ldmatrix` transposes only 16-bit elements, so each lane reads its own.
    side += index.digit(thread, 4, kMatrixLines);
    k += index.digit(thread, 1, 4);
    words = createLoads(builder, emitter.loc, index, tile.getMemory(),
                        {getAddress(0, 0), getAddress(1, 0), getAddress(0, 1),
                         getAddress(1, 1)});
  } else {
    // Eight lanes name the lines of each matrix.
    (tile.isAlongK() ? side : k) += index.digit(thread, 1, kMatrixLines);
    LinearForm first = index.digit(thread, kMatrixLines, 2);
    Value address = index.toIndex(
        getAddress(first, index.digit(thread, 2 * kMatrixLines, 2)));
    Value matrices = nvgpu::LdMatrixOp::create(
        builder, emitter.loc,
        VectorType::get({4, 4 / getElementBytes(type)}, type), tile.getMemory(),
        address, /*transpose=*/!tile.isAlongK(), /*numTiles=*/4);
    for (int64_t i : llvm::seq(4))
      words.push_back(vector::ExtractOp::create(
          builder, emitter.loc, matrices,
          ArrayRef<int64_t>{i, 0}.take_front(type.isF32() ? 2 : 1)));
  }
  if (type.isF32())
    for (Value &word : words)
      word = NVVM::ConvertFloatToTF32Op::create(builder, emitter.loc,
                                                builder.getI32Type(), word,
                                                NVVM::FPRoundingMode::RNA);
  return words;
}

void Mma::accumulate(ValueRange lhs, ValueRange rhs,
                     MutableArrayRef<Value> sums) {
  createMma(emitter.builder, emitter.loc, type, lhs, rhs, sums);
}
