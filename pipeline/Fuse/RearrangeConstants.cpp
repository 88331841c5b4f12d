//===- RearrangeConstants.cpp - Pack weights once, not in every call ------===//
//
// Needs:  fusions. A transpose that is part of its reader's kernel is free, and
//         only now is it known which ones are not.
// Method: copies the bytes of the constant, an op at a time.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "pipeline/Analysis/Zeros.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Fuse/TensorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace raddle {
#define GEN_PASS_DEF_REARRANGECONSTANTSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// How many times as large padding may make a constant.
static constexpr int64_t kMaxGrowth = 4;
/// Bounds the views between a constant and its fusion, and so the recursion.
static constexpr size_t kMaxOps = 128;

namespace {
/// Where the elements of some shape lie in a row-major tensor.
struct Window {
  int64_t offset;
  SmallVector<int64_t> strides;
};

/// One op, as a copy of `shape` elements to a tensor of zeros.
struct Move {
  Value source;
  SmallVector<int64_t> shape;
  Window from, to;
  int64_t resultElements;
};
} // namespace

static ArrayRef<int64_t> getShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static bool isFilled(Value tensor) {
  return llvm::all_of(getShape(tensor), [](int64_t size) { return size > 0; });
}

static std::optional<Move> describe(linalg::GenericOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Value source = op->getOperand(0), result = op.getResult(0);
  if (!op.isSingleInputOutput() || !op.isSingleYieldOp() ||
      op.getNumReductionLoops() != 0 || !llvm::all_of(maps, [](AffineMap map) {
        return map.isProjectedPermutation(/*allowZeroInResults=*/true);
      }))
    return std::nullopt;
  auto locate = [&](Value tensor, AffineMap map) {
    Window window{0, SmallVector<int64_t>(op.getNumLoops())};
    for (auto [expr, stride] :
         llvm::zip_equal(map.getResults(), computeStrides(getShape(tensor))))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        window.strides[loop.getPosition()] = stride;
    return window;
  };
  return Move{source, op.getStaticLoopRanges(), locate(source, maps.front()),
              locate(result, maps.back()), llvm::product_of(getShape(result))};
}

static std::optional<Move> describe(tensor::ExtractSliceOp op) {
  if (op->getNumOperands() != 1)
    return std::nullopt;
  SmallVector<int64_t> strides = computeStrides(getShape(op.getSource()));
  return Move{op.getSource(), llvm::to_vector(op.getStaticSizes()),
              Window{linearize(op.getStaticOffsets(), strides),
                     computeElementwiseMul(op.getStaticStrides(), strides)},
              Window{0, computeStrides(op.getStaticSizes())},
              op.getType().getNumElements()};
}

static std::optional<Move> describe(tensor::PadOp op) {
  auto isNegative = [](int64_t size) { return size < 0; };
  if (llvm::any_of(op.getStaticLow(), isNegative) ||
      llvm::any_of(op.getStaticHigh(), isNegative) ||
      !isZeroBits(op.getConstantPaddingValue()))
    return std::nullopt;
  ArrayRef<int64_t> shape = getShape(op.getSource());
  SmallVector<int64_t> strides = computeStrides(getShape(op));
  return Move{op.getSource(), llvm::to_vector(shape),
              Window{0, computeStrides(shape)},
              Window{linearize(op.getStaticLow(), strides), strides},
              op.getType().getNumElements()};
}

/// Returns the constant that `tensor` is made of, or null. Adds the moves that
/// make it, the last first.
static ElementsAttr findConstant(Value tensor, SmallVectorImpl<Move> &moves) {
  for (size_t count = 0; count < kMaxOps && isFilled(tensor); ++count) {
    Operation *op = tensor.getDefiningOp();
    if (ElementsAttr constant; op && matchPattern(op, m_Constant(&constant)))
      return constant;
    if (auto input = dyn_cast<BlockArgument>(tensor)) {
      auto fusion = dyn_cast<FusionOp>(input.getOwner()->getParentOp());
      if (!fusion)
        break;
      tensor = fusion.getInputs()[input.getArgNumber()];
    } else if (isReshape(op)) {
      tensor = op->getOperand(0);
    } else {
      std::optional<Move> move =
          TypeSwitch<Operation *, std::optional<Move>>(op)
              .Case<linalg::GenericOp, tensor::ExtractSliceOp, tensor::PadOp>(
                  [](auto one) {
                    return isFilled(one->getOperand(0)) ? describe(one)
                                                        : std::nullopt;
                  })
              .Default(std::nullopt);
      if (!move)
        break;
      tensor = moves.emplace_back(std::move(*move)).source;
    }
  }
  return nullptr;
}

template <size_t Bytes>
static void copy(const Move &move, size_t axis, const char *from, char *to) {
  if (axis == move.shape.size()) {
    std::memcpy(to, from, Bytes);
    return;
  }
  int64_t fromStep = move.from.strides[axis] * int64_t(Bytes);
  int64_t toStep = move.to.strides[axis] * int64_t(Bytes);
  for (int64_t i : llvm::seq(move.shape[axis]))
    copy<Bytes>(move, axis + 1, from + i * fromStep, to + i * toStep);
}

/// Returns the bytes of `constant` after `moves`.
static std::vector<char> rearrange(ElementsAttr constant, ArrayRef<Move> moves,
                                   int64_t bytes) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(constant);
  ArrayRef<char> source = resource
                              ? resource.getData()
                              : cast<DenseElementsAttr>(constant).getRawData();
  auto copyAll =
      std::array{copy<1>, copy<2>, copy<4>, copy<8>}[llvm::Log2_64(bytes)];
  std::vector<char> result;
  for (const Move &move : llvm::reverse(moves)) {
    std::vector<char> next(move.resultElements * bytes);
    copyAll(move, 0, source.data() + move.from.offset * bytes,
            next.data() + move.to.offset * bytes);
    source = result = std::move(next);
  }
  return result;
}

/// Returns the value of the one result of `fusion`, or null.
static DenseElementsAttr evaluate(FusionOp fusion) {
  if (fusion.getNumResults() != 1 || !isMemoryEffectFree(fusion) ||
      !fusion.getOutputs().front().getDefiningOp<tensor::EmptyOp>())
    return nullptr;
  auto type = cast<ShapedType>(fusion.getResult(0).getType());
  Type element = type.getElementType();
  SmallVector<Move, 0> moves;
  ElementsAttr constant = findConstant(fusion.getYielded().front(), moves);
  if (!constant || isa<SplatElementsAttr>(constant) || moves.empty() ||
      !type.hasStaticShape() || !element.isIntOrFloat() ||
      element.isInteger(1) || llvm::any_of(moves, [&](const Move &move) {
        return move.resultElements > kMaxGrowth * constant.getNumElements();
      }))
    return nullptr;
  return DenseElementsAttr::getFromRawBuffer(
      type, rearrange(constant, moves, element.getIntOrFloatBitWidth() / 8));
}

namespace {
struct RearrangeConstants
    : raddle::impl::RearrangeConstantsPassBase<RearrangeConstants> {
  void runOnOperation() override {
    getOperation().walk([](FusionOp fusion) {
      if (DenseElementsAttr value = evaluate(fusion)) {
        OpBuilder builder(fusion);
        fusion->replaceAllUsesWith(
            arith::ConstantOp::create(builder, fusion.getLoc(), value));
        fusion.erase();
      }
    });
  }
};
} // namespace
