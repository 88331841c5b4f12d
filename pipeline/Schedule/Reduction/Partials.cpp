//===- Partials.cpp - What the blocks that share a row leave --------------===//

#include "pipeline/Schedule/Reduction/Partials.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;

Partials::Partials(const RowSpace &space, const Phase &phase,
                   const LinearForm &splits)
    : space(space), emitter(space.emitter), phase(phase) {
  LinearForm count = emitter.index.multiply(splits, space.rows);
  for (Value result : phase.getResults())
    memories.push_back(createScratch(emitter.builder, emitter.loc,
                                     emitter.index,
                                     getElementTypeOrSelf(result), count));
}

void Partials::free() {
  for (Value memory : memories)
    memref::DeallocOp::create(emitter.builder, emitter.loc, memory);
}

Indices Partials::getAddresses(const Seat &seat, const LinearForm &split) {
  Indices addresses;
  for (int64_t i : llvm::seq(seat.layout.getRowsPerThread()))
    addresses.push_back(emitter.index.multiply(split, space.rows) + seat.row +
                        i);
  return addresses;
}

void Partials::store(Seat &seat, ValueRange state) {
  seat.inFirstMember([&] {
    for (auto [i, memory] : llvm::enumerate(memories))
      createStores(emitter.builder, emitter.loc, emitter.index, memory,
                   getAddresses(seat, seat.split), phase.select(state, i));
  });
}

Partials::Values Partials::merge(Seat &seat, const LinearForm &count) {
  FlowBuilder flow(emitter.builder, emitter.loc, emitter.index);
  auto step = [&](const LinearForm &split, ValueRange state) {
    Values part(state.size());
    for (auto [i, memory] : llvm::enumerate(memories))
      for (auto [row, value] : llvm::enumerate(
               createLoads(emitter.builder, emitter.loc, emitter.index, memory,
                           getAddresses(seat, split))))
        part[row * memories.size() + i] = value;
    return phase.merge(state, part);
  };
  Values none = phase.getIdentities(seat.layout.getRowsPerThread());
  return seat.mergeThreads(phase, flow.guard(seat.hasRow, none, [&] {
    return flow.loop(seat.member, count, seat.layout.rowThreads, /*unroll=*/9,
                     none, step);
  }));
}
