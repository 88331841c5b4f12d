//===- BlockProduct.cpp - Products in which all threads copy --------------===//
//
// A block takes one task. Its operands' tiles pass through a ring of stages in
// shared memory, ahead of their use:
//
//   start the copies of steps 0 ... stages - 2
//   for each step:
//     wait for its copy; barrier
//     start the copy of step + stages - 1, over the stage that was read last
//     for an operand that goes through registers, load those of step + 1
//     multiply
//     store the registers
//
// The sums then go through the same memory, so that each thread gets adjacent
// elements of a row, runs the rest of the fusion on them, and stores a vector.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Product/Multiplier.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

/// Added to each row of the sums in shared memory, against bank conflicts.
static constexpr int64_t kRowPadding = 8;

namespace {

class BlockKernel final : public ProductKernel {
public:
  explicit BlockKernel(Product &product)
      : product(product), tile(product.tile), builder(product.emitter.builder),
        loc(product.emitter.loc), index(product.emitter.index),
        flow(builder, loc, index), operands{&product.lhs, &product.rhs},
        multiplier(product.coreType ? createTensorCoreMultiplier(product)
                                    : createScalarMultiplier(product)) {}

  SmallVector<ProductTile> getTiles() const override;
  void emit() override;

private:
  bool usesRegisters() const {
    return !product.lhs.isAsynchronous() || !product.rhs.isAsynchronous();
  }
  Value allocate();
  void startCopies(const Product::Task &task, const LinearForm &step,
                   const LinearForm &thread);
  void fetch(const Product::Task &task, const LinearForm &step,
             const LinearForm &thread, function_ref<void()> meanwhile);
  Values emitMainLoop(const Product::Task &task, const LinearForm &thread);
  void emitEpilogue(const Product::Task &task, const LinearForm &thread,
                    Value staged);

  Product &product;
  const ProductTile &tile;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  FlowBuilder flow;
  std::array<OperandTile *, 2> operands;
  std::unique_ptr<Multiplier> multiplier;
};

} // namespace

SmallVector<ProductTile> BlockKernel::getTiles() const {
  SmallVector<ProductTile> tiles = multiplier->getTiles();
  // Narrow copies, and 64-bit addresses, need registers beside the sums.
  if (usesRegisters() || index.getType().isIndex())
    llvm::erase_if(tiles,
                   [](const ProductTile &t) { return t.m * t.n > 64 * 64; });
  return tiles;
}

/// Gives the operands their stages, and returns the same memory for the sums.
Value BlockKernel::allocate() {
  int64_t sumBytes =
      tile.m * (tile.n + kRowPadding) * getElementBytes(product.sumType);
  int64_t lhsBytes = tile.stages * product.lhs.getBytes(),
          rhsBytes = tile.stages * product.rhs.getBytes();
  Value memory = product.team.allocateShared(
      builder.getI8Type(), std::max(sumBytes, lhsBytes + rhsBytes));
  auto view = [&](Type type, int64_t offset, int64_t bytes) -> Value {
    auto viewType =
        MemRefType::get({bytes / getElementBytes(type)}, type, AffineMap(),
                        cast<MemRefType>(memory.getType()).getMemorySpace());
    return memref::ViewOp::create(builder, loc, viewType, memory,
                                  index.toIndex(offset), ValueRange());
  };
  product.lhs.setMemory(view(product.lhs.getElementType(), 0, lhsBytes));
  product.rhs.setMemory(view(product.rhs.getElementType(), lhsBytes, rhsBytes));
  return view(product.sumType, 0, sumBytes);
}

/// Each step commits a group, if an empty one, so that waits can count them.
void BlockKernel::startCopies(const Product::Task &task, const LinearForm &step,
                              const LinearForm &thread) {
  flow.branch(index.lessThan(step, task.steps), [&] {
    for (auto [operand, origin] :
         llvm::zip_equal(operands, product.getOrigins(task, step)))
      if (operand->isAsynchronous())
        operand->copy(origin, index.digit(step, 1, tile.stages), thread,
                      tile.threads);
  });
  NVVM::CpAsyncCommitGroupOp::create(builder, loc);
}

/// Brings the tiles of `step` that go through registers, and runs `meanwhile`
/// between their loads and their stores.
void BlockKernel::fetch(const Product::Task &task, const LinearForm &step,
                        const LinearForm &thread,
                        function_ref<void()> meanwhile) {
  // With no branch, the last step is fetched again, for no one.
  std::array origins =
      product.getOrigins(task, index.min(step, task.steps - 1));
  std::array<OperandTile::Fetched, 2> fetched;
  for (auto [operand, origin, held] :
       llvm::zip_equal(operands, origins, fetched))
    if (!operand->isAsynchronous())
      held = operand->fetch(origin, index.digit(step, 1, tile.stages), thread,
                            tile.threads);
  meanwhile();
  for (auto [operand, held] : llvm::zip_equal(operands, fetched))
    operand->put(held);
}

Values BlockKernel::emitMainLoop(const Product::Task &task,
                                 const LinearForm &thread) {
  // Gathering is most of such a kernel's code, so the first tiles get no code
  // of their own, but a trip that skips the products. Arithmetic on what is
  // loaded would stall before that branch.
  int64_t lead =
      usesRegisters() && product.lhs.isOnlyMoved() && product.rhs.isOnlyMoved();
  int64_t ahead = tile.stages - 1 - lead;
  flow.repeat(ahead, /*unroll=*/0,
              [&](const LinearForm &step) { startCopies(task, step, thread); });
  if (!lead)
    flow.branch(index.lessThan(0, task.steps),
                [&] { fetch(task, 0, thread, [] {}); });

  Value zero = arith::ConstantOp::create(builder, loc,
                                         builder.getZeroAttr(product.sumType));
  Values sums = flow.loop(
      0, task.steps + (lead ? index.min(task.steps, 1) : 0), 1, /*unroll=*/0,
      Values(tile.m * tile.n / tile.threads, zero),
      [&](const LinearForm &trip, ValueRange current) {
        NVVM::CpAsyncWaitGroupOp::create(builder, loc, tile.stages - 2);
        gpu::BarrierOp::create(builder, loc);
        startCopies(task, trip + ahead, thread);
        Values next;
        fetch(task, trip + (1 - lead), thread, [&] {
          next = flow.guard(
              lead ? index.lessThan(0, trip) : Value(), current, [&] {
                LinearForm stage = index.digit(trip + lead * (tile.stages - 1),
                                               1, tile.stages);
                return multiplier->multiply(thread, stage, current);
              });
        });
        return next;
      });
  gpu::BarrierOp::create(builder, loc);
  return sums;
}

void BlockKernel::emitEpilogue(const Product::Task &task,
                               const LinearForm &thread, Value staged) {
  int64_t width = index.requireWidth(
      product.n, std::min<int64_t>(4, GpuTarget::kVectorBytes /
                                          getElementBytes(product.sumType)));
  int64_t runs = tile.n / width, rowsAtOnce = tile.threads / runs;
  LinearForm column = index.digit(thread, 1, runs) * width;
  flow.repeat(tile.m / rowsAtOnce, /*unroll=*/0, [&](const LinearForm &pass) {
    LinearForm row = pass * rowsAtOnce + index.divide(thread, runs);
    Value hasRow = product.hasRow(task, row);
    flow.branch(index.both(hasRow, product.hasColumn(task, column)), [&] {
      Indices addresses;
      for (int64_t lane : llvm::seq(width))
        addresses.push_back(row * (tile.n + kRowPadding) + column + lane);
      product.finish(task, row, column,
                     createLoads(builder, loc, index, staged, addresses));
    });
  });
}

void BlockKernel::emit() {
  product.team.forEachTile(
      "product", product.countTasks(), tile.threads,
      [&](const LinearForm &block, const LinearForm &thread) {
        Value staged = allocate();
        Product::Task task = product.getTask(block);
        Values sums = emitMainLoop(task, thread);

        Indices addresses;
        for (auto &[row, column] : multiplier->getPlaces(thread))
          addresses.push_back(row * (tile.n + kRowPadding) + column);
        createStores(builder, loc, index, staged, addresses, sums);
        gpu::BarrierOp::create(builder, loc);
        emitEpilogue(task, thread, staged);
      });
}

std::unique_ptr<ProductKernel> raddle::createBlockKernel(Product &product) {
  return std::make_unique<BlockKernel>(product);
}
