//===- LowerCopies.cpp - Turn copies into fusions -------------------------===//
//
// Guarantees: a `memref.copy` is left only on the host and between contiguous
//             memrefs, where it is the driver's job.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Schedule/Passes.h"

namespace raddle {
#define GEN_PASS_DEF_LOWERCOPIESPASS
#include "pipeline/Schedule/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

static bool isContiguous(Value memref) {
  auto type = cast<MemRefType>(memref.getType());
  return type.areTrailingDimsContiguous(type.getRank());
}

static void lowerCopy(memref::CopyOp copy) {
  Value source = copy.getSource(), target = copy.getTarget();
  if (isContiguous(source) && isContiguous(target) &&
      !copy->getParentOfType<scf::ForallOp>())
    return;

  // The two may differ in which extents their types state.
  OpBuilder builder(copy);
  Location loc = copy.getLoc();
  auto type = cast<MemRefType>(target.getType());
  auto sourceType = cast<MemRefType>(source.getType());
  if (sourceType.getShape() != type.getShape())
    source = memref::CastOp::create(
        builder, loc,
        MemRefType::get(type.getShape(), type.getElementType(),
                        sourceType.getLayout(), sourceType.getMemorySpace()),
        source);
  SmallVector<Value> extents;
  for (int64_t axis : llvm::seq(type.getRank()))
    if (type.isDynamicDim(axis))
      extents.push_back(builder.createOrFold<memref::DimOp>(loc, target, axis));

  auto fusion = FusionOp::create(
      builder, loc, TypeRange(), source, target,
      llvm::to_vector(llvm::concat<Value>(extents, extents)), nullptr);
  Block *body = builder.createBlock(
      &fusion.getRegion(), {},
      RankedTensorType::get(type.getShape(), type.getElementType()), loc);
  YieldOp::create(builder, loc, body->getArguments());
  copy.erase();
}

namespace {
struct LowerCopies : raddle::impl::LowerCopiesPassBase<LowerCopies> {
  void runOnOperation() override { getOperation()->walk(lowerCopy); }
};
} // namespace
