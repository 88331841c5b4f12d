//===- ElementPayloads.cpp - Runs a generic's payload for many lanes ------===//

#include "pipeline/Schedule/Emit/ElementEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace raddle;

/// Clones `op` for two lanes at a time, if it is arithmetic on 16-bit floats
/// that the GPU does in pairs.
static LogicalResult cloneForPairs(OpBuilder &builder, Operation &op,
                                   MutableArrayRef<IRMapping> lanes) {
  if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::MaximumFOp,
           arith::MinimumFOp, arith::MaxNumFOp, arith::MinNumFOp>(op) ||
      op.getResult(0).getType().getIntOrFloatBitWidth() != 16 ||
      lanes.size() % 2 != 0 || llvm::all_of(op.getOperands(), [&](Value value) {
        return lanes[0].lookupOrDefault(value) ==
               lanes[1].lookupOrDefault(value);
      }))
    return failure();

  auto type = VectorType::get(2, op.getResult(0).getType());
  for (; !lanes.empty(); lanes = lanes.drop_front(2)) {
    IRMapping pairs;
    for (Value value : op.getOperands())
      pairs.map(value, vector::FromElementsOp::create(
                           builder, op.getLoc(), type,
                           ValueRange{lanes[0].lookupOrDefault(value),
                                      lanes[1].lookupOrDefault(value)}));
    Value pair = builder.clone(op, pairs)->getResult(0);
    pair.setType(type);
    for (int64_t lane : {0, 1})
      lanes[lane].map(op.getResult(0), vector::ExtractOp::create(
                                           builder, op.getLoc(), pair, lane));
  }
  return success();
}

void ElementEmitter::cloneForLanes(Operation &op, ArrayRef<Point> points,
                                   MutableArrayRef<IRMapping> lanes) {
  if (auto loop = dyn_cast<linalg::IndexOp>(op)) {
    for (auto [point, lane] : llvm::zip_equal(points, lanes))
      lane.map(loop.getResult(), index.toIndex(point.indices[loop.getDim()]));
    return;
  }

  if (auto read = dyn_cast<tensor::ExtractOp>(op)) {
    SmallVector<Point, 1> sources;
    for (auto [point, lane] : llvm::zip_equal(points, lanes)) {
      Point &source = sources.emplace_back(Point{{}, point.row});
      for (Value i : read.getIndices())
        source.indices.push_back(index.lift(lane.lookupOrDefault(i)));
    }
    for (auto [value, lane] :
         llvm::zip_equal(evaluate(read.getTensor(), sources), lanes))
      lane.map(read.getResult(), value);
    return;
  }

  if (succeeded(cloneForPairs(builder, op, lanes)))
    return;

  SmallVector<Operation *> clones;
  for (auto [point, lane] : llvm::zip_equal(points, lanes)) {
    SmallVector<Value> operands =
        llvm::map_to_vector(op.getOperands(), [&](Value value) {
          return lane.lookupOrDefault(value);
        });
    auto *same = llvm::find_if(clones, [&](Operation *clone) {
      return op.getNumRegions() == 0 && clone->getOperands() == operands;
    });
    if (same != clones.end()) {
      lane.map(op.getResults(), (*same)->getResults());
      continue;
    }
    clones.push_back(builder.cloneWithoutRegions(op, lane));
    for (auto [region, copy] :
         llvm::zip_equal(op.getRegions(), clones.back()->getRegions())) {
      if (region.empty())
        continue;
      OpBuilder::InsertionGuard guard(builder);
      Block *block = builder.createBlock(&copy);
      for (BlockArgument argument : region.getArguments())
        lane.map(argument,
                 block->addArgument(argument.getType(), argument.getLoc()));
      for (Operation &inner : region.front())
        cloneForLanes(inner, point, lane);
    }
  }
}

SmallVector<Lanes> ElementEmitter::evaluatePayload(
    linalg::GenericOp op, ArrayRef<Point> points,
    const llvm::SmallDenseMap<OpOperand *, Lanes> &known) {
  SmallVector<IRMapping, 0> lanes(points.size());
  for (OpOperand &operand : op->getOpOperands())
    if (op.payloadUsesValueFromOperand(&operand))
      for (auto [lane, value] : llvm::zip_equal(
               lanes, known.contains(&operand) ? Lanes(known.at(&operand))
                                               : evaluate(operand, points)))
        lane.map(op.getMatchingBlockArgument(&operand), value);
  for (Operation &inner : op.getBody()->without_terminator())
    cloneForLanes(inner, points, lanes);

  SmallVector<Lanes> results;
  for (Value yielded : op.getBody()->getTerminator()->getOperands())
    results.push_back(llvm::map_to_vector<4>(lanes, [&](const IRMapping &lane) {
      return lane.lookupOrDefault(yielded);
    }));
  return results;
}

Lanes ElementEmitter::evaluateScalar(linalg::GenericOp op, Value scalar,
                                     ArrayRef<Point> points) {
  DenseSet<Value> needed{scalar};
  SmallVector<Operation *> slice;
  for (Operation &top : llvm::reverse(*op.getBody())) {
    if (llvm::none_of(top.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    slice.push_back(&top);
    top.walk(
        [&](Operation *inner) { needed.insert_range(inner->getOperands()); });
  }

  SmallVector<IRMapping, 0> lanes(points.size());
  for (BlockArgument element : op.getBody()->getArguments())
    if (needed.contains(element))
      for (auto [lane, value] : llvm::zip_equal(
               lanes, evaluate(*op.getMatchingOpOperand(element), points)))
        lane.map(element, value);
  for (Operation *inner : llvm::reverse(slice))
    cloneForLanes(*inner, points, lanes);
  return llvm::map_to_vector<4>(lanes, [&](const IRMapping &lane) {
    return lane.lookupOrDefault(scalar);
  });
}
