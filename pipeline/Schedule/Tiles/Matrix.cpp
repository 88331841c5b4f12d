//===- Matrix.cpp - A tensor as a batch of matrices -----------------------===//

#include "pipeline/Schedule/Tiles/Matrix.h"

using namespace mlir;
using namespace raddle;

Indices Matrix::getExtents(ElementEmitter &emitter,
                           ArrayRef<unsigned> loops) const {
  Indices all = emitter.getLoopExtents(getOp());
  return llvm::map_to_vector<4>(loops,
                                [&](unsigned loop) { return all[loop]; });
}

LinearForm Matrix::getSize(ElementEmitter &emitter,
                           ArrayRef<unsigned> loops) const {
  return emitter.index.product(getExtents(emitter, loops));
}

Point Matrix::getPoint(ElementEmitter &emitter,
                       const Position &position) const {
  Point point{Indices(getOp().getNumLoops())};
  auto place = [&](ArrayRef<unsigned> loops, const LinearForm &flat) {
    for (auto [loop, i] : llvm::zip_equal(
             loops,
             emitter.index.delinearize(flat, getExtents(emitter, loops))))
      point.indices[loop] = i;
  };
  place(batch, position.batch);
  place(side, position.side);
  place(k, position.k);
  return point;
}
