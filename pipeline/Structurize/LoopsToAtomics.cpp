//===- LoopsToAtomics.cpp - Histograms ------------------------------------===//
//
// A nest that only does `t[index] = t[index] + term` on integers gives the same
// result in any order, whatever the indices are. It becomes a forall of atomic
// updates to a buffer. Floats are left in order, since their sum would vary.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Structurize/Loops.h"

using namespace mlir;
using namespace raddle;

using Kind = arith::AtomicRMWKind;

namespace {
struct Update {
  tensor::ExtractOp read;
  tensor::InsertOp write;
  Kind kind;
};
} // namespace

static std::optional<Update> matchUpdate(tensor::InsertOp write) {
  Operation *combiner = write.getScalar().getDefiningOp();
  Type type = write.getScalar().getType();
  if (!isa_and_present<arith::AddIOp, arith::AndIOp, arith::OrIOp,
                       arith::MaxSIOp, arith::MinSIOp, arith::MaxUIOp,
                       arith::MinUIOp>(combiner) ||
      !combiner->hasOneUse() || !(type.isInteger(32) || type.isInteger(64)))
    return std::nullopt;
  for (OpOperand &use : combiner->getOpOperands())
    if (auto read = use.get().getDefiningOp<tensor::ExtractOp>();
        read && read->hasOneUse() && read.getTensor() == write.getDest() &&
        llvm::equal(read.getIndices(), write.getIndices()))
      return Update{read, write, *getCombiningKind(use)};
  return std::nullopt;
}

/// Returns true if no path drops an update: in each block, the versions that it
/// makes lead from `first` to `last` one after another.
static bool isOneChain(const Variable &variable, Value last, Value first) {
  size_t seen = 1;
  // Returns the version from outside `block` that `value` is an update of.
  std::function<Value(Value, Block *)> trace = [&](Value value, Block *block) {
    while (value && value.getDefiningOp() && value.getParentBlock() == block) {
      ++seen;
      auto result = cast<OpResult>(value);
      Operation *op = result.getOwner();
      if (isa<scf::WhileOp>(op))
        return Value();
      SmallVector<Value> starts;
      for (Region &region : op->getRegions())
        starts.push_back(
            trace(region.front().back().getOperand(result.getResultNumber()),
                  &region.front()));
      if (auto write = dyn_cast<tensor::InsertOp>(op)) {
        value = write.getDest();
      } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
        ++seen;
        value = starts[0] == loop.getTiedLoopRegionIterArg(result)
                    ? loop.getTiedLoopInit(result)->get()
                    : Value();
      } else {
        value = llvm::all_equal(starts) ? starts[0] : Value();
      }
    }
    return value;
  };
  return trace(last, first.getParentBlock()) == first &&
         seen == variable.versions.size();
}

/// Returns the updates of a carried tensor, if those are all that touch it and
/// each builds on the last.
static FailureOr<SmallVector<Update>> matchUpdates(scf::ForOp loop,
                                                   unsigned position) {
  FailureOr<Variable> variable = followTensor(loop, position);
  if (failed(variable) || !variable->measures.empty())
    return failure();
  SmallVector<Update> updates;
  for (Operation *access : variable->accesses) {
    auto write = dyn_cast<tensor::InsertOp>(access);
    if (!write)
      continue;
    std::optional<Update> update = matchUpdate(write);
    if (!update || (!updates.empty() && update->kind != updates[0].kind))
      return failure();
    updates.push_back(*update);
  }
  if (variable->accesses.size() != 2 * updates.size() ||
      !isOneChain(*variable, loop.getYieldedValues()[position],
                  loop.getRegionIterArg(position)))
    return failure();
  return updates;
}

static Value copyToBuffer(OpBuilder &builder, Location loc, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Value buffer = memref::AllocOp::create(
      builder, loc, MemRefType::get(type.getShape(), type.getElementType()),
      tensor::createDynamicDimValues(builder, loc, tensor));
  auto forall = scf::ForallOp::create(
      builder, loc, tensor::getMixedSizes(builder, loc, tensor), ValueRange(),
      std::nullopt);
  OpBuilder body(forall.getTerminator());
  auto fill = tensor.getDefiningOp<linalg::FillOp>();
  Value element = fill && fill.value().getType() == type.getElementType()
                      ? fill.value()
                      : tensor::ExtractOp::create(body, loc, tensor,
                                                  forall.getInductionVars());
  memref::StoreOp::create(body, loc, element, buffer,
                          forall.getInductionVars());
  return buffer;
}

LogicalResult raddle::convertToAtomics(LoopNest nest) {
  scf::ForOp outermost = nest.front();
  SmallVector<SmallVector<Update>> updates;
  for (auto [position, type] : llvm::enumerate(outermost.getResultTypes())) {
    FailureOr<SmallVector<Update>> matched = matchUpdates(outermost, position);
    if (failed(matched) || cast<ShapedType>(type).getRank() == 0)
      return failure();
    updates.push_back(std::move(*matched));
  }
  if (updates.empty() || writesBuffer(outermost))
    return failure();

  IRRewriter rewriter(outermost);
  Location loc = outermost.getLoc();
  SmallVector<Value> inits = outermost.getInitArgs();
  auto buffers = llvm::map_to_vector(
      inits, [&](Value init) { return copyToBuffer(rewriter, loc, init); });
  for (auto [buffer, ofTensor] : llvm::zip_equal(buffers, updates)) {
    for (auto [read, write, kind] : ofTensor) {
      Operation *combiner = write.getScalar().getDefiningOp();
      OpBuilder builder(write);
      memref::AtomicRMWOp::create(
          builder, read.getLoc(), kind,
          combiner->getOperand(combiner->getOperand(0) == read), buffer,
          write.getIndices());
      write.replaceAllUsesWith(write.getDest());
    }
  }

  scf::ForallOp forall = createForall(rewriter, nest, /*outputs=*/{});
  moveBodies(nest, forall.getTerminator(), forall.getInductionVars(), inits);
  SmallVector<Value> results;
  for (auto [buffer, init] : llvm::zip_equal(buffers, inits))
    results.push_back(bufferization::ToTensorOp::create(
        rewriter, loc, init.getType(), buffer, /*restrict=*/true,
        /*writable=*/true));
  rewriter.replaceOp(outermost, results);
  return success();
}
