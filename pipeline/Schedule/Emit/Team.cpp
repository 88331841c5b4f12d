//===- Team.cpp - The threads that run a fusion ---------------------------===//

#include "pipeline/Schedule/Emit/Team.h"

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"

using namespace mlir;
using namespace raddle;

Team::Team(Operation *op, OpBuilder &builder, IndexAlgebra &index)
    : builder(builder), loc(op->getLoc()), index(index),
      level(getLevelAround(op)) {
  if (level == Level::Warp)
    size = GpuTarget::kWarpSize;
  if (level == Level::Block)
    size = getBlockSize(op);
}

LinearForm Team::enterForall(const LinearForm &count, Level mapped) {
  Attribute mapping =
      getMappingEntry(builder.getContext(), mapped,
                      /*inWarp=*/level == Level::Warp, /*rank=*/0);
  std::optional<int64_t> constant = count.asConstant();
  OpFoldResult extent = constant ? OpFoldResult(builder.getIndexAttr(*constant))
                                 : index.toIndex(count);
  forall = scf::ForallOp::create(builder, loc, extent, ValueRange(),
                                 builder.getArrayAttr(mapping));
  builder.setInsertionPoint(forall.getTerminator());
  return index.declare(forall.getInductionVar(0),
                       constant ? std::optional(*constant - 1) : constant);
}

void Team::forEachTile(StringRef name, const LinearForm &tiles, int64_t threads,
                       TileBody body) {
  FlowBuilder flow(builder, loc, index);
  if (level == Level::Thread)
    return flow.repeat(tiles, /*unroll=*/4,
                       [&](const LinearForm &tile) { body(tile, 0); });

  OpBuilder::InsertionGuard guard(builder);
  LinearForm block;
  if (isGrid()) {
    block = enterForall(tiles, Level::Block);
    forall->setAttr(kNameAttrName, builder.getStringAttr(name));
    forall->setAttr(kThreadsAttrName, builder.getI64IntegerAttr(threads));
  }
  LinearForm thread = enterForall(threads, Level::Thread);
  forall->setAttr(kCoresidentAttrName, builder.getUnitAttr());
  if (isGrid())
    return body(block, thread);

  flow.repeat(tiles, /*unroll=*/1, [&](const LinearForm &tile) {
    usesShared = false;
    body(tile, thread);
    if (usesShared && tiles != 1)
      gpu::BarrierOp::create(builder, loc);
  });
}

void Team::forEachItem(StringRef name, const LinearForm &count,
                       function_ref<void(const LinearForm &)> body) {
  FlowBuilder flow(builder, loc, index);
  if (level == Level::Thread)
    return flow.repeat(count, /*unroll=*/4, body);
  if (!isGrid()) {
    OpBuilder::InsertionGuard guard(builder);
    return body(enterForall(count, Level::Thread));
  }

  // Small blocks spread a small job over more multiprocessors.
  int64_t threads = 256;
  if (std::optional<int64_t> items = count.asConstant();
      items && *items < 65536)
    threads = std::clamp<int64_t>(llvm::alignTo(*items, GpuTarget::kWarpSize),
                                  GpuTarget::kWarpSize, 128);
  forEachTile(name, index.ceilDivide(count, threads), threads,
              [&](const LinearForm &tile, const LinearForm &thread) {
                LinearForm item = tile * threads + thread;
                flow.branch(index.lessThan(item, count), [&] { body(item); });
              });
}

Value Team::allocateShared(Type type, int64_t count) {
  usesShared = true;
  OpBuilder outside(forall);
  auto space = gpu::AddressSpaceAttr::get(builder.getContext(),
                                          gpu::AddressSpace::Workgroup);
  return memref::AllocOp::create(
      outside, loc, MemRefType::get({count}, type, AffineMap(), space));
}

void Team::setResidentBlocks(int64_t blocks) {
  forall->getParentOp()->setAttr(
      kDirectivesAttrName,
      builder.getDictionaryAttr({{NVVM::NVVMDialect::getMinctasmAttrName(),
                                  builder.getI32IntegerAttr(blocks)}}));
}

void Team::setCluster(int64_t blocks) {
  Operation *grid = forall->getParentOp();
  NamedAttrList directives(
      grid->getAttrOfType<DictionaryAttr>(kDirectivesAttrName));
  directives.set(
      NVVM::NVVMDialect::getClusterDimAttrName(),
      builder.getDenseI32ArrayAttr({static_cast<int32_t>(blocks), 1, 1}));
  grid->setAttr(kDirectivesAttrName,
                directives.getDictionary(builder.getContext()));
}
