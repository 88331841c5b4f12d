//===- VersionFewRows.cpp - Fuse into weights if rows turn out few --------===//
//
// Weights that are dequantized or rearranged are best stored first if a product
// has many rows, and computed on the way if it has few. Where only a call knows
// which, the program gets both:
//
//   %w = fusion(%levels)          %y = scf.if 0 < rows <= 16
//   %y = fusion(%x, %w)     ->      fusion(%x, %levels)
//                                 else
//                                   %w = fusion(%levels); fusion(%x, %w)
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Analysis/FewRowProduct.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Fuse/TensorOps.h"

namespace raddle {
#define GEN_PASS_DEF_VERSIONFEWROWSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

static SmallVector<linalg::GenericOp> getReductions(FusionOp fusion) {
  return llvm::filter_to_vector<6>(
      fusion.getOps<linalg::GenericOp>(),
      [](linalg::GenericOp op) { return op.getNumReductionLoops() != 0; });
}

/// Returns the input that is the weights, perhaps reshaped or transposed, if it
/// is nothing else.
static BlockArgument findInput(Value weights) {
  while (weights.hasOneUse()) {
    Operation *op = weights.getDefiningOp();
    if (!op)
      return cast<BlockArgument>(weights);
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (generic ? !generic.isSingleInputOutput() || !generic.isSingleYieldOp()
                : !isReshape(op))
      break;
    weights = op->getOperand(0);
  }
  return nullptr;
}

/// Returns the fusion that makes `input`, if it could be a part of `fusion`.
static FusionOp findProducer(FusionOp fusion, BlockArgument input) {
  Value stored = fusion.getInputs()[input.getArgNumber()];
  auto producer = stored.getDefiningOp<FusionOp>();
  if (!producer || producer->getBlock() != fusion->getBlock() ||
      producer.getNumResults() != 1 || !stored.hasOneUse() ||
      stored.getType() != producer.getYielded().front().getType() ||
      !getReductions(producer).empty() || !isMemoryEffectFree(producer))
    return nullptr;
  bool sharesInput = llvm::any_of(producer.getInputs(), [&](Value tensor) {
    return llvm::is_contained(fusion.getInputs(), tensor);
  });
  return sharesInput ? nullptr : producer;
}

static FusionOp merge(OpBuilder &builder, FusionOp producer, FusionOp fusion,
                      BlockArgument replaced) {
  SmallVector<Value> inputs, extents;
  auto addExtents = [&](FusionOp owner, OpOperand &operand) {
    for (OpFoldResult extent : owner.getMixedExtents(operand))
      if (auto value = dyn_cast<Value>(extent))
        extents.push_back(value);
  };
  SmallVector<BlockArgument> arguments;
  for (FusionOp owner : {fusion, producer}) {
    for (auto [input, argument] : llvm::zip_equal(
             owner.getInputsMutable(), owner.getBody()->getArguments())) {
      if (argument == replaced)
        continue;
      inputs.push_back(input.get());
      arguments.push_back(argument);
      addExtents(owner, input);
    }
  }
  SmallVector<Attribute> pairs;
  for (auto [j, output] : llvm::enumerate(fusion.getOutputsMutable())) {
    addExtents(fusion, output);
    for (auto [i, argument] : llvm::enumerate(arguments))
      if (argument.getOwner() == fusion.getBody() &&
          fusion.mayOverwrite(fusion->getOpOperand(argument.getArgNumber()),
                              output))
        pairs.push_back(builder.getI64ArrayAttr(
            {static_cast<int64_t>(i), static_cast<int64_t>(j)}));
  }

  auto merged =
      FusionOp::create(builder, fusion.getLoc(), fusion.getResultTypes(),
                       inputs, fusion.getOutputs(), extents,
                       pairs.empty() ? nullptr : builder.getArrayAttr(pairs));
  Block &body = merged.getRegion().emplaceBlock();
  IRMapping mapping;
  for (BlockArgument argument : arguments)
    mapping.map(argument,
                body.addArgument(argument.getType(), argument.getLoc()));
  auto inner = OpBuilder::atBlockEnd(&body);
  for (Operation &op : producer.getBody()->without_terminator())
    inner.clone(op, mapping);
  mapping.map(replaced, mapping.lookup(producer.getYielded().front()));
  for (Operation &op : *fusion.getBody())
    inner.clone(op, mapping);
  return merged;
}

static void version(FusionOp fusion) {
  SmallVector<linalg::GenericOp> reductions = getReductions(fusion);
  std::optional<FewRowProduct> product =
      reductions.size() == 1 ? FewRowProduct::match(reductions.front())
                             : std::nullopt;
  if (!product || product->rows || fusion.getUnreduced())
    return;
  BlockArgument input = findInput(product->weights.operand->get());
  FusionOp producer = input ? findProducer(fusion, input) : nullptr;
  if (!producer)
    return;

  // The rows are few if the results are.
  int64_t limit = FewRowProduct::kMaxRows;
  SmallVector<int64_t> ranges = reductions.front().getStaticLoopRanges();
  for (unsigned loop : llvm::concat<unsigned>(product->contraction.batch,
                                              product->weights.loops)) {
    if (ShapedType::isDynamic(ranges[loop]))
      return;
    limit *= ranges[loop];
  }
  OpBuilder builder(fusion);
  Location loc = fusion.getLoc();
  Value count = arith::createProduct(
      builder, loc,
      getValueOrCreateConstantIndexOp(
          builder, loc, fusion.getMixedExtents(fusion.getOutputsMutable()[0])));
  Value last = arith::SubIOp::create(
      builder, loc, count, arith::ConstantIndexOp::create(builder, loc, 1));
  Value areFew = arith::CmpIOp::create(
      builder, loc, arith::CmpIPredicate::ult, last,
      arith::ConstantIndexOp::create(builder, loc, limit));

  auto versions =
      scf::IfOp::create(builder, loc, fusion.getResultTypes(), areFew,
                        /*withElseRegion=*/true);
  fusion->replaceAllUsesWith(versions);
  builder.setInsertionPointToStart(versions.thenBlock());
  FusionOp merged = merge(builder, producer, fusion, input);
  merged->setAttr(kFewRowsAttrName, builder.getBoolAttr(true));
  scf::YieldOp::create(builder, loc, merged.getResults());

  builder.setInsertionPointToStart(versions.elseBlock());
  Operation *end = scf::YieldOp::create(builder, loc, fusion.getResults());
  producer->moveBefore(end);
  fusion->moveBefore(end);
  fusion->setAttr(kFewRowsAttrName, builder.getBoolAttr(false));
}

namespace {
struct VersionFewRows : raddle::impl::VersionFewRowsPassBase<VersionFewRows> {
  void runOnOperation() override {
    SmallVector<FusionOp> fusions;
    getOperation().walk([&](FusionOp fusion) {
      if (!fusion->getParentOfType<scf::ForallOp>() &&
          !fusion->hasAttr(kFewRowsAttrName))
        fusions.push_back(fusion);
    });
    llvm::for_each(fusions, version);
  }
};
} // namespace
