//===- SinkLoops.cpp - Move scans and scatters into one kernel ------------===//
//
// Needs:  checks that are explicit.
// Method: a loop over the rows of a tensor would launch a kernel for each. If
//         its columns never meet, the loop moves inside a forall over them:
//
//           for i: sums += x[i, :]   =>   forall j: for i: sums[j] += x[i, j]
//
//         Axes that a generic's loop, a full slice or the back edge ties
//         together form a class. A class is a column if every tensor of the
//         loop has it exactly once, and no op slices or reduces along it.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Fuse/Extents.h"
#include "pipeline/Fuse/Passes.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/TypeSwitch.h"

namespace raddle {
#define GEN_PASS_DEF_SINKLOOPSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// The most that one op may leave to a thread on each trip.
static constexpr int64_t kMaxWorkPerThread = 16;

namespace {

/// An axis of a tensor of the loop, or a loop of a generic. A tensor from
/// outside has separate axes at each of its uses.
using Axis = std::pair<const void *, unsigned>;

class ColumnFinder {
public:
  ColumnFinder(scf::ForOp loop, const Extents &extents)
      : loop(loop), extents(extents) {}

  /// Fails if the loop is better left on the host.
  LogicalResult analyze();
  void rewrite();

private:
  bool isInside(Value value) { return !loop.isDefinedOutsideOfLoop(value); }
  const void *getOwner(OpOperand &use) {
    return isInside(use.get()) ? use.get().getAsOpaquePointer() : &use;
  }
  void tieAll(OpOperand &use, Value tensor);
  void tieGeneric(linalg::GenericOp op);
  template <typename OpTy>
  void tieSlice(OpTy op, OpOperand &whole, const void *part);
  LogicalResult tie(Operation *op);
  bool isColumn(Axis axis);
  std::optional<size_t> getColumn(Axis axis);
  bool leavesLittleWork(linalg::GenericOp op);

  RankedTensorType getNarrowType(const void *owner, Value tensor);
  tensor::ExtractSliceOp sliceColumns(OpBuilder &builder, OpOperand &use,
                                      Value source);
  template <typename OpTy>
  void narrowSlice(OpTy op, OpOperand &whole);
  void narrow(Operation *op);

  scf::ForOp loop;
  const Extents &extents;
  llvm::EquivalenceClasses<Axis> classes;
  SmallVector<Axis> crossed;
  /// The tensors that the loop makes or carries, and its uses of others.
  SmallVector<Value> tensors;
  SmallVector<OpOperand *> outerUses;
  SmallVector<Axis> columns;
  Shape widths;
  SmallVector<Value> positions;
};

} // namespace

static unsigned getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

void ColumnFinder::tieAll(OpOperand &use, Value tensor) {
  for (unsigned axis : llvm::seq(getRank(tensor)))
    classes.unionSets({getOwner(use), axis},
                      {tensor.getAsOpaquePointer(), axis});
}

void ColumnFinder::tieGeneric(linalg::GenericOp op) {

  const void *loops = op.getBody();
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [axis, expr] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      Axis own{getOwner(operand), axis};
      if (!isa<AffineDimExpr>(expr))
        crossed.push_back(own);
      expr.walk([&](AffineExpr part) {
        if (auto dim = dyn_cast<AffineDimExpr>(part))
          classes.unionSets(own, {loops, dim.getPosition()});
      });
    }
    if (op.isDpsInit(&operand))
      tieAll(operand, op.getTiedOpResult(&operand));
  }
}

template <typename OpTy>
void ColumnFinder::tieSlice(OpTy op, OpOperand &whole, const void *part) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  unsigned next = 0;
  for (auto [axis, offset, size, stride, extent] :
       llvm::enumerate(op.getMixedOffsets(), op.getMixedSizes(),
                       op.getMixedStrides(), extents.get(whole.get()))) {
    Axis own{getOwner(whole), axis};
    if (dropped.test(axis) || !isZeroInteger(offset) || !isOneInteger(stride) ||
        extents.read(size) != extent)
      crossed.push_back(own);
    if (!dropped.test(axis))
      classes.unionSets(own, {part, next++});
  }
}

LogicalResult ColumnFinder::tie(Operation *op) {
  for (Value result : op->getResults())
    if (isa<TensorType>(result.getType()))
      tensors.push_back(result);
  if (isa<tensor::DimOp>(op))
    return success(op->use_empty());
  if (auto read = dyn_cast<tensor::ExtractOp>(op))
    return failure(isInside(read.getTensor()));
  for (OpOperand &use : op->getOpOperands())
    if (isa<TensorType>(use.get().getType()) && !isInside(use.get()))
      outerUses.push_back(&use);

  bool isDirect = op->getParentOp() == loop;
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](linalg::GenericOp generic) {
        tieGeneric(generic);
        return success(isDirect);
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        tieSlice(slice, slice.getSourceMutable(),
                 slice.getResult().getAsOpaquePointer());
        return success(isDirect);
      })
      .Case([&](tensor::InsertSliceOp insertion) {
        tieSlice(insertion, insertion.getDestMutable(),
                 getOwner(insertion.getSourceMutable()));
        tieAll(insertion.getDestMutable(), insertion);
        return success(isDirect);
      })
      .Case<tensor::EmptyOp, scf::YieldOp>([&](auto) { return success(); })
      .Default([](Operation *other) {
        return success(
            !isa<scf::ForallOp>(other) &&
            llvm::none_of(other->getOperandTypes(),
                          llvm::IsaPred<ShapedType>) &&
            llvm::none_of(other->getResultTypes(), llvm::IsaPred<ShapedType>));
      });
}

/// Every generic makes a tensor with the class, so none reduces along it.
bool ColumnFinder::isColumn(Axis column) {
  LinearForm width = extents.get(loop.getInitArgs().front())[column.second];
  auto countIn = [&](const void *owner, Value tensor) {
    int count = 0;
    for (auto [axis, extent] : llvm::enumerate(extents.get(tensor)))
      if (classes.isEquivalent(column, {owner, axis}))
        count += extent == width ? 1 : 2;
    return count;
  };
  return llvm::none_of(
             crossed,
             [&](Axis axis) { return classes.isEquivalent(column, axis); }) &&
         llvm::all_of(tensors,
                      [&](Value tensor) {
                        return countIn(tensor.getAsOpaquePointer(), tensor) ==
                               1;
                      }) &&
         llvm::all_of(outerUses, [&](OpOperand *use) {
           return countIn(use, use->get()) <= 1;
         });
}

std::optional<size_t> ColumnFinder::getColumn(Axis axis) {
  for (auto [number, column] : llvm::enumerate(columns))
    if (classes.isEquivalent(column, axis))
      return number;
  return std::nullopt;
}

bool ColumnFinder::leavesLittleWork(linalg::GenericOp op) {
  int64_t work = 1;
  llvm::SmallBitVector seen(columns.size());
  for (auto [number, extent] : llvm::enumerate(extents.getLoops(op))) {
    // Two loops of one op in one class would pair different columns.
    if (std::optional<size_t> column = getColumn({op.getBody(), number})) {
      if (seen.test(*column))
        return false;
      seen.set(*column);
      continue;
    }
    work *= std::min(extent.asConstant().value_or(kMaxWorkPerThread + 1),
                     kMaxWorkPerThread + 1);
    if (work > kMaxWorkPerThread)
      return false;
  }
  return true;
}

LogicalResult ColumnFinder::analyze() {
  if (loop.getNumResults() == 0 ||
      !llvm::all_of(loop.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return failure();
  for (auto [init, carried, yielded] :
       llvm::zip_equal(loop.getInitArgsMutable(), loop.getRegionIterArgs(),
                       *loop.getYieldedValuesMutable())) {
    tensors.push_back(carried);
    outerUses.push_back(&init);
    tieAll(init, carried);
    tieAll(yielded, carried);
    // A tensor that is resized has no columns.
    if (extents.get(carried) != extents.get(init.get()))
      return failure();
  }
  if (loop.getRegion()
          .walk<WalkOrder::PreOrder>(
              [&](Operation *op) { return WalkResult(tie(op)); })
          .wasInterrupted())
    return failure();

  for (auto [axis, extent] :
       llvm::enumerate(extents.get(loop.getInitArgs().front()))) {
    if (Axis column{tensors.front().getAsOpaquePointer(), axis};
        extent != 1 && isColumn(column)) {
      columns.push_back(column);
      widths.push_back(extent);
    }
  }
  // What is left of each slice has to be small too.
  auto isSmall = [&](tensor::InsertSliceOp insertion) {
    OpOperand &source = insertion.getSourceMutable();
    return llvm::all_of(
        llvm::enumerate(extents.get(source.get())), [&](const auto &entry) {
          return getColumn({getOwner(source), entry.index()}) ||
                 entry.value().asConstant().value_or(kMaxWorkPerThread + 1) <=
                     kMaxWorkPerThread;
        });
  };
  return success(
      !columns.empty() &&
      llvm::all_of(loop.getOps<tensor::InsertSliceOp>(), isSmall) &&
      llvm::all_of(loop.getOps<linalg::GenericOp>(),
                   [&](linalg::GenericOp op) { return leavesLittleWork(op); }));
}

RankedTensorType ColumnFinder::getNarrowType(const void *owner, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> shape(type.getShape());
  for (auto [axis, size] : llvm::enumerate(shape))
    if (getColumn({owner, axis}))
      size = 1;
  return type.clone(shape);
}

/// Has `use` take only this iteration's columns, of `source`.
tensor::ExtractSliceOp
ColumnFinder::sliceColumns(OpBuilder &builder, OpOperand &use, Value source) {
  RankedTensorType type = getNarrowType(&use, use.get());
  SmallVector<OpFoldResult> offsets, sizes,
      strides(type.getRank(), builder.getIndexAttr(1));
  for (auto [axis, size, extent] :
       llvm::enumerate(type.getShape(), extents.get(use.get()))) {
    std::optional<size_t> column = getColumn({&use, axis});
    offsets.push_back(column ? OpFoldResult(positions[*column])
                             : builder.getIndexAttr(0));
    sizes.push_back(ShapedType::isStatic(size)
                        ? OpFoldResult(builder.getIndexAttr(size))
                        : extent.materialize(builder, loop.getLoc(),
                                             builder.getIndexType()));
  }
  auto slice = tensor::ExtractSliceOp::create(builder, loop.getLoc(), type,
                                              source, offsets, sizes, strides);
  use.set(slice);
  return slice;
}

template <typename OpTy>
void ColumnFinder::narrowSlice(OpTy op, OpOperand &whole) {
  SmallVector<OpFoldResult> sizes = op.getMixedSizes();
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (getColumn({getOwner(whole), axis}))
      size = Builder(op).getIndexAttr(1);
  auto [constants, values] = decomposeMixedValues(sizes);
  op.setStaticSizes(constants);
  op.getSizesMutable().assign(values);
}

/// Gives the sizes and indices in `op` their meaning for one column.
void ColumnFinder::narrow(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](tensor::ExtractSliceOp slice) {
        narrowSlice(slice, slice.getSourceMutable());
      })
      .Case([&](tensor::InsertSliceOp slice) {
        narrowSlice(slice, slice.getDestMutable());
      })
      .Case([&](tensor::EmptyOp empty) {
        SmallVector<Value> sizes;
        for (auto [axis, size] : llvm::enumerate(empty.getMixedSizes()))
          if (isa<Value>(size) &&
              !getColumn({empty.getResult().getAsOpaquePointer(), axis}))
            sizes.push_back(cast<Value>(size));
        empty.getDynamicSizesMutable().assign(sizes);
      })
      .Case([&](linalg::IndexOp index) {
        Block *loops = index->getParentOfType<linalg::GenericOp>().getBody();
        if (std::optional<size_t> column = getColumn({loops, index.getDim()}))
          index.replaceAllUsesWith(positions[*column]);
      });
}

void ColumnFinder::rewrite() {
  OpBuilder builder(loop);
  Location loc = loop.getLoc();
  SmallVector<OpFoldResult> bounds;
  for (const LinearForm &width : widths)
    bounds.push_back(getAsOpFoldResult(
        width.materialize(builder, loc, builder.getIndexType())));
  // A tensor that only the loop needs never leaves its thread.
  SmallVector<OpResult> kept =
      llvm::filter_to_vector(loop->getResults(), [](Value result) {
        return !llvm::all_of(result.getUsers(), [](Operation *user) {
          return isOpTriviallyDead(user);
        });
      });
  auto forall = scf::ForallOp::create(
      builder, loc, bounds,
      llvm::map_to_vector(
          kept,
          [&](OpResult result) { return loop.getTiedLoopInit(result)->get(); }),
      std::nullopt);
  positions = forall.getInductionVars();
  loop->moveBefore(forall.getTerminator());
  builder.setInsertionPoint(loop);

  auto join = OpBuilder::atBlockEnd(forall.getTerminator().getBody());
  for (OpResult result : loop->getResults())
    if (!llvm::is_contained(kept, result))
      result.replaceAllUsesWith(loop.getTiedLoopInit(result)->get());
  for (auto [result, shared, joined] :
       llvm::zip_equal(kept, forall.getRegionOutArgs(), forall.getResults())) {
    OpOperand *init = loop.getTiedLoopInit(result);
    llvm::erase(outerUses, init);
    tensor::ExtractSliceOp own = sliceColumns(builder, *init, shared);
    result.replaceAllUsesWith(joined);
    result.setType(own.getType());
    tensor::ParallelInsertSliceOp::create(
        join, loc, result, shared, own.getMixedOffsets(), own.getMixedSizes(),
        own.getMixedStrides());
  }
  for (OpOperand *use : outerUses)
    sliceColumns(builder, *use, use->get());

  loop.getRegion().walk([&](Operation *op) { narrow(op); });
  for (Value tensor : tensors)
    tensor.setType(getNarrowType(tensor.getAsOpaquePointer(), tensor));
  for (auto [result, carried] :
       llvm::zip_equal(loop.getResults(), loop.getRegionIterArgs())) {
    result.setType(carried.getType());
  }
}

namespace {
struct SinkLoops : raddle::impl::SinkLoopsPassBase<SinkLoops> {
  void runOnOperation() override {
    SmallVector<scf::ForOp> loops;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto loop = dyn_cast<scf::ForOp>(op);
          loop && !loop.getOps<tensor::ExtractSliceOp>().empty())
        loops.push_back(loop);
      return isa<scf::ForallOp>(op) ? WalkResult::skip()
                                    : WalkResult::advance();
    });
    if (loops.empty())
      return;

    Extents extents(getOperation());
    for (Operation &op : getOperation().front())
      extents.learnFrom(&op);
    // Backwards, so that no loop meets a tensor that this pass has made.
    for (scf::ForOp loop : llvm::reverse(loops))
      if (ColumnFinder finder(loop, extents); succeeded(finder.analyze()))
        finder.rewrite();
  }
};
} // namespace
