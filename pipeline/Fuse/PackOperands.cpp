//===- PackOperands.cpp - Store a large product's operands to suit it -----===//
//
// Needs:  checks that are explicit.
// Method: tensor cores run at their rate only on tiles that are copied in whole
//         16-byte chunks, as they are. Where a large product's operand does not
//         allow that, one pass over it costs less than the slow copies would:
//
//           image[n, c, h + i, w + j]  ->  packed[n, h + i, w + j, c]
//
//         The packed tensor has the type that the tensor cores take. Its last
//         axis is the product's innermost loop of k, padded with zeros to whole
//         chunks.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Contraction.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/Zeros.h"
#include "pipeline/Fuse/AttentionKernels.h"
#include "pipeline/Fuse/Builders.h"
#include "pipeline/Fuse/Passes.h"

namespace raddle {
#define GEN_PASS_DEF_PACKOPERANDSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// A product with fewer multiplications takes less time than another launch.
static constexpr double kMinProducts = 1 << 28;
/// How often the elements of an operand must be used for packing to pay.
static constexpr double kMinUses = 128;

namespace {
/// The axis of a tensor along which its elements are adjacent in memory, and
/// how many are.
struct Run {
  unsigned axis;
  int64_t length;
};

class Packer {
public:
  Packer(const Contraction &contraction, const Extents &extents)
      : contraction(contraction), op(contraction.op),
        type(contraction.getTensorCoreType()),
        chunk(GpuTarget::kVectorBytes / getElementBytes(type)),
        extents(extents), loops(extents.getLoops(op)), rewriter(op) {}

  void run();

private:
  std::optional<unsigned> findAxis(OpOperand *operand, unsigned loop);
  std::optional<unsigned> findInnermost();
  bool isSlow(OpOperand *operand, Value factor, unsigned innermost);
  Value padWithZeros(Value tensor, ArrayRef<OpFoldResult> low,
                     ArrayRef<OpFoldResult> high);
  void pack(OpOperand *operand, Value factor, unsigned innermost,
            int64_t padding);

  const Contraction &contraction;
  linalg::GenericOp op;
  Type type;
  int64_t chunk;
  const Extents &extents;
  Shape loops;
  IRRewriter rewriter;
};
} // namespace

/// Follows `tensor` back through what a kernel takes as index arithmetic. Any
/// other op's result is stored in row-major order.
static Run findRun(Value tensor) {
  ArrayRef<int64_t> shape = cast<ShapedType>(tensor.getType()).getShape();
  unsigned last = shape.size() - 1;
  while (last > 0 && shape[last] == 1)
    --last;
  if (auto pad = tensor.getDefiningOp<tensor::PadOp>())
    return findRun(pad.getSource());
  if (auto slice = tensor.getDefiningOp<tensor::ExtractSliceOp>())
    return {last, slice.getSourceType().getShape().back()};

  auto move = tensor.getDefiningOp<linalg::GenericOp>();
  if (!move || !move.isSingleInputOutput() || !move.isSingleYieldOp() ||
      move.getRank(move.getDpsInputOperand(0)) == 0 ||
      move->hasAttr(kPackedAttrName))
    return {last, shape[last]};
  Run source = findRun(move.getInputs().front());
  SmallVector<AffineMap> maps = move.getIndexingMapsArray();
  return {maps.back()
              .getResultPosition(maps.front().getResult(source.axis))
              .value_or(last),
          source.length};
}

/// Returns the op that has put zeros around `tensor`, but not along `axis`.
static tensor::PadOp findBorder(Value tensor, unsigned axis) {
  auto pad = tensor.getDefiningOp<tensor::PadOp>();
  if (!pad || pad.getPaddedDims().test(axis))
    return nullptr;
  return isZeroBits(pad.getConstantPaddingValue()) ? pad : nullptr;
}

/// Returns the one axis of `operand` that depends on `loop`, if it is that
/// loop.
std::optional<unsigned> Packer::findAxis(OpOperand *operand, unsigned loop) {
  AffineMap map = op.getMatchingIndexingMap(operand);
  if (llvm::count_if(map.getResults(), [&](AffineExpr expr) {
        return expr.isFunctionOfDim(loop);
      }) != 1)
    return std::nullopt;
  return map.getResultPosition(rewriter.getAffineDimExpr(loop));
}

/// Returns the last loop of k that is an axis of both operands and has whole
/// chunks, or else the longest.
std::optional<unsigned> Packer::findInnermost() {
  std::optional<unsigned> longest;
  for (unsigned loop : llvm::reverse(contraction.k)) {
    if (!findAxis(contraction.lhs, loop) || !findAxis(contraction.rhs, loop))
      continue;
    if (loops[loop].asConstant().value_or(0) % chunk == 0)
      return loop;
    if (!longest || estimateCount(loops[loop]) > estimateCount(loops[*longest]))
      longest = loop;
  }
  return longest;
}

bool Packer::isSlow(OpOperand *operand, Value factor, unsigned innermost) {
  Run run = findRun(operand->get());
  auto loop = dyn_cast<AffineDimExpr>(
      op.getMatchingIndexingMap(operand).getResult(run.axis));
  if (!Contraction::isElement(factor, type) || !loop ||
      (ShapedType::isStatic(run.length) && run.length % chunk != 0))
    return true;
  // Only 16-bit elements can be transposed on their way to the tensor cores.
  return loop.getPosition() != innermost &&
         (getElementBytes(type) != 2 ||
          llvm::is_contained(contraction.k, loop.getPosition()));
}

Value Packer::padWithZeros(Value tensor, ArrayRef<OpFoldResult> low,
                           ArrayRef<OpFoldResult> high) {
  Value zero = arith::ConstantOp::create(
      rewriter, op.getLoc(),
      rewriter.getZeroAttr(getElementTypeOrSelf(tensor)));
  return tensor::PadOp::create(rewriter, op.getLoc(), Type(), tensor, low, high,
                               zero);
}

void Packer::pack(OpOperand *operand, Value factor, unsigned innermost,
                  int64_t padding) {
  Location loc = op.getLoc();
  unsigned axis = *findAxis(operand, innermost);
  // A transpose is fastest with no padding, and the product's copies can pad.
  tensor::PadOp border = findBorder(operand->get(), axis);
  Value source = border ? border.getSource() : operand->get();
  Shape shape = extents.get(source);
  SmallVector<unsigned> order =
      llvm::to_vector(llvm::seq<unsigned>(shape.size()));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  AffineMap permutation = AffineMap::getPermutationMap(order, op.getContext());

  rewriter.setInsertionPoint(op);
  if (padding != 0) {
    SmallVector<OpFoldResult> low(shape.size(), rewriter.getIndexAttr(0)),
        high(low);
    high[axis] = rewriter.getIndexAttr(padding);
    source = padWithZeros(source, low, high);
    shape[axis] += padding;
  }
  SmallVector<OpFoldResult> sizes;
  for (unsigned from : order)
    sizes.push_back(
        shape[from].materialize(rewriter, loc, rewriter.getIndexType()));
  auto packedType = RankedTensorType::get(
      permutation.compose(cast<ShapedType>(source.getType()).getShape()), type);
  auto copy = linalg::GenericOp::create(
      rewriter, loc, packedType, source,
      createEmpty(rewriter, loc, packedType, sizes),
      {inversePermutation(permutation),
       rewriter.getMultiDimIdentityMap(order.size())},
      SmallVector(order.size(), utils::IteratorType::parallel),
      [&](OpBuilder &builder, Location, ValueRange elements) {
        linalg::YieldOp::create(
            builder, loc,
            Contraction::castElement(builder, elements.front(), factor, type));
      });
  copy->setAttr(kPackedAttrName, rewriter.getUnitAttr());

  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  AffineMap &map = maps[operand->getOperandNumber()];
  map = permutation.compose(map);
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  operand->set(copy.getResult(0));
  if (border)
    operand->set(padWithZeros(
        operand->get(),
        applyPermutationMap<OpFoldResult>(permutation, border.getMixedLowPad()),
        applyPermutationMap<OpFoldResult>(permutation,
                                          border.getMixedHighPad())));

  BlockArgument element = op.getMatchingBlockArgument(operand);
  if (Contraction::isElement(factor, type))
    return;
  // The casts have moved into the copy.
  rewriter.setInsertionPointToStart(op.getBody());
  SmallVector<Operation *> casts;
  for (Value value = factor; value != element;
       value = casts.back()->getOperand(0))
    casts.push_back(value.getDefiningOp());
  element.setType(type);
  factor.replaceAllUsesWith(convertScalarToDtype(
      rewriter, loc, element, factor.getType(), /*isUnsignedCast=*/false));
  for (Operation *cast : casts)
    cast->erase();
}

void Packer::run() {
  std::optional<unsigned> innermost = findInnermost();
  if (!innermost || estimateCount(loops) < kMinProducts)
    return;
  std::array operands{contraction.lhs, contraction.rhs};
  std::array factors{contraction.lhsFactor, contraction.rhsFactor};
  std::array<bool, 2> pays, packs;
  for (size_t i : {0, 1}) {
    pays[i] = estimateCount(loops) >=
              kMinUses * estimateCount(extents.get(operands[i]->get()));
    packs[i] = pays[i] && isSlow(operands[i], factors[i], *innermost);
  }
  // The two operands have to be padded alike.
  int64_t padding =
      llvm::mod(-loops[*innermost].asConstant().value_or(0), chunk);
  if (!(packs[0] || packs[1]) || (padding != 0 && !(pays[0] && pays[1])))
    return;
  for (size_t i : {0, 1})
    if (packs[i] || padding != 0)
      pack(operands[i], factors[i], *innermost, padding);

  SmallVector<unsigned> order = llvm::to_vector(llvm::seq(op.getNumLoops()));
  std::swap(order[*innermost], order[contraction.k.back()]);
  (void)linalg::interchangeGenericOp(rewriter, op, order);
}

/// Collects the products of `block` that are tiled for the tensor cores.
static void collectProducts(Block &block,
                            SmallVectorImpl<Contraction> &products) {
  SmallVector<Contraction, 0> found;
  for (auto op : block.getOps<linalg::GenericOp>())
    if (std::optional<Contraction> product = Contraction::match(op);
        product && product->getTensorCoreType() && op.getNumDpsInputs() == 2)
      found.push_back(*product);
  if (found.empty())
    return;
  DenseSet<Operation *> inAttention;
  for (const auto &[root, kernel] : planAttention(block))
    inAttention.insert_range(kernel.ops);
  llvm::copy_if(found, std::back_inserter(products),
                [&](const Contraction &product) {
                  return !inAttention.contains(product.op);
                });
}

namespace {
struct PackOperands : raddle::impl::PackOperandsPassBase<PackOperands> {
  void runOnOperation() override {
    SmallVector<Contraction, 0> products;
    getOperation().walk<WalkOrder::PreOrder>([&](Block *block) {
      if (isa<scf::ForallOp>(block->getParentOp()))
        return WalkResult::skip();
      collectProducts(*block, products);
      return WalkResult::advance();
    });
    if (products.empty())
      return;
    Extents extents(getOperation());
    for (const Contraction &product : products)
      Packer(product, extents).run();
  }
};
} // namespace
