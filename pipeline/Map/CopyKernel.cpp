//===- CopyKernel.cpp - A copy that the device can make -------------------===//
//
// Each thread moves one vector, or its elements one by one if it is the last or
// the buffers are not aligned.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Map/CopyKernel.h"

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

void control::launchInstead(memref::CopyOp copy, DeviceState &state) {
  IndexBuilder host(copy);
  auto type = cast<MemRefType>(copy.getSource().getType());
  int64_t elementBytes = getElementBytes(type);
  int64_t width = GpuTarget::kVectorBytes / elementBytes;
  Value count = host.constant(1);
  for (unsigned axis = 0; axis < type.getRank(); ++axis) {
    OpFoldResult extent = findExtent(copy.getSource(), axis);
    if (!extent || !isAvailable(extent, copy))
      extent = memref::DimOp::create(host, copy.getSource(), axis).getResult();
    count = host.mul(count, host.materialize(extent));
  }
  CountCopyOp::create(host, host.mul(count, host.constant(elementBytes)));
  Value blocks =
      host.max(host.ceilDiv(count, host.constant(kCopyThreads * width)),
               host.constant(1));
  Kernel kernel = state.addKernel(host, "copy", blocks, kCopyThreads);

  // The kernel is closed from the start, so that it can become a step.
  IndexBuilder b = kernel.append();
  count = kernel.pass(count);
  Value misfit = b.constant(0);
  auto flatten = [&](Value buffer) -> Value {
    auto parts =
        memref::ExtractStridedMetadataOp::create(b, kernel.pass(buffer));
    misfit = b.add(misfit, b.rem(parts.getOffset(), b.constant(width)));
    return memref::ReinterpretCastOp::create(
        b, parts.getBaseBuffer(), OpFoldResult(parts.getOffset()),
        ArrayRef<OpFoldResult>(count),
        ArrayRef<OpFoldResult>(b.getIndexAttr(1)));
  };
  Value from = flatten(copy.getSource()), to = flatten(copy.getTarget());
  Value item = b.add(b.mul(gpu::BlockIdOp::create(b, gpu::Dimension::x),
                           b.constant(kCopyThreads)),
                     gpu::ThreadIdOp::create(b, gpu::Dimension::x));
  Value first = b.mul(item, b.constant(width));
  Value end = b.add(first, b.constant(width));
  auto isPartial =
      scf::IfOp::create(b,
                        arith::OrIOp::create(b, b.less(count, end),
                                             b.less(b.constant(0), misfit)),
                        /*withElseRegion=*/true);

  b.setInsertionPoint(isPartial.elseYield());
  auto load = vector::LoadOp::create(
      b, VectorType::get(width, type.getElementType()), from, first);
  load.setAlignment(GpuTarget::kVectorBytes);
  vector::StoreOp::create(b, load, to, first)
      .setAlignment(GpuTarget::kVectorBytes);

  b.setInsertionPoint(isPartial.thenYield());
  auto loop = scf::ForOp::create(b, first, b.min(end, count), b.constant(1));
  b.setInsertionPointToStart(loop.getBody());
  Value at = loop.getInductionVar();
  memref::StoreOp::create(b, memref::LoadOp::create(b, from, at), to, at);
  copy.erase();
}
