//===- FindScans.cpp - Loops that keep a running value become scans -------===//
//
// Needs:  no linalg op but `linalg.generic`, and no checks yet.
// Method: a loop of the host is a scan (see Analysis/Scan.h) if each trip reads
//         and writes its own slices or elements, and all its tensors are
//         elementwise in one another:
//
//           for t: sums += x[:, t]; out[:, t] = sums
//
//         Each tensor of the body then stands for one scalar of the payload.
//         The element that the trip before wrote, as in `a[t] += a[t - 1]`, is
//         one more accumulator.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "pipeline/Analysis/LinearForm.h"
#include "pipeline/Fuse/Builders.h"
#include "pipeline/Fuse/Passes.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/TypeSwitch.h"

namespace raddle {
#define GEN_PASS_DEF_FINDSCANSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

namespace {

/// Where the trips of a loop are in a tensor: a slice with `axis` left open.
struct Window {
  unsigned axis;
  /// What the offset on that axis has beyond the loop's counter.
  LinearForm shift;
  SmallVector<OpFoldResult> offsets, sizes, strides;
};

/// A carried tensor, of which each trip writes its own part.
struct Output {
  OpResult result;
  Window window;
  Value written;
};

class ScanFinder {
public:
  explicit ScanFinder(scf::ForOp loop)
      : loop(loop), loc(loop.getLoc()), counter(loop.getInductionVar()) {}

  /// Builds the scan before the loop, and replaces its results. What a failure
  /// leaves there is dead.
  LogicalResult run();

private:
  /// An operand of the scan, the payload's scalar for it, and for an output
  /// the loop's value that it takes on.
  struct Operand {
    Value tensor;
    AffineMap map;
    Value element, next = {};
  };

  bool isOutside(Value value) { return loop.isDefinedOutsideOfLoop(value); }
  std::optional<Window> getWindow(ArrayRef<OpFoldResult> offsets,
                                  ArrayRef<OpFoldResult> sizes,
                                  ArrayRef<OpFoldResult> strides);
  std::optional<Window> getWindow(ValueRange indices);
  template <typename OpTy>
  std::optional<Window> getWindow(OpTy op, RankedTensorType part);
  LogicalResult findOutputs();
  Window widen(Window window);
  Value sliceAll(Value tensor, const Window &window);
  Value addOperand(SmallVectorImpl<Operand> &operands, Value tensor,
                   AffineMap map, Value next = {});
  LogicalResult readOutput(tensor::ExtractOp read);
  LogicalResult translate(linalg::GenericOp op);
  LogicalResult translate(Operation &op);
  linalg::GenericOp createScan();

  scf::ForOp loop;
  Location loc;
  Value counter, trips;
  OpBuilder outside{loop}, inside{loop.getContext()};
  llvm::MapVector<Value, Output> outputs;
  /// From the scan's loops to the axes of the body's tensors.
  AffineMap rowMap;
  unsigned axis = 0;
  Block payload;
  IRMapping scalars;
  SmallVector<Operand> inputs, accumulators, running;
  /// Tensors of the body that the program requires to have one shape.
  llvm::EquivalenceClasses<const void *> shapes;
};

} // namespace

std::optional<Window> ScanFinder::getWindow(ArrayRef<OpFoldResult> offsets,
                                            ArrayRef<OpFoldResult> sizes,
                                            ArrayRef<OpFoldResult> strides) {
  auto isFixed = [&](const LinearForm &form) {
    return llvm::all_of(form.getTerms(), [&](const LinearForm::Term &term) {
      return isOutside(term.atom);
    });
  };
  auto varies = [&](OpFoldResult index) {
    return isa<Value>(index) && !isOutside(cast<Value>(index));
  };
  const OpFoldResult *moving = llvm::find_if(offsets, varies);
  if (llvm::count_if(offsets, varies) != 1 || llvm::any_of(sizes, varies) ||
      llvm::any_of(strides, varies))
    return std::nullopt;
  Window window{static_cast<unsigned>(moving - offsets.begin()),
                LinearForm::of(*moving) - LinearForm::atom(counter),
                llvm::to_vector(offsets), llvm::to_vector(sizes),
                llvm::to_vector(strides)};
  if (!isFixed(window.shift) || !isOneInteger(sizes[window.axis]))
    return std::nullopt;
  return window;
}

std::optional<Window> ScanFinder::getWindow(ValueRange indices) {
  SmallVector<OpFoldResult> ones(indices.size(), outside.getIndexAttr(1));
  if (indices.size() != 1)
    return std::nullopt;
  return getWindow(getAsOpFoldResult(indices), ones, ones);
}

/// `part` is the slice's own type, which may lack the open axis and no other.
template <typename OpTy>
std::optional<Window> ScanFinder::getWindow(OpTy op, RankedTensorType part) {
  std::optional<Window> window =
      getWindow(op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides());
  SmallVector<int64_t> shape(op.getStaticSizes());
  if (window && part.getRank() != std::ssize(shape))
    shape.erase(&shape[window->axis]);
  return part.getShape() == ArrayRef(shape) ? window : std::nullopt;
}

LogicalResult ScanFinder::findOutputs() {
  for (auto [carried, yielded, result] :
       llvm::zip_equal(loop.getRegionIterArgs(), loop.getYieldedValues(),
                       loop.getResults())) {
    Operation *write = yielded.getDefiningOp();
    if (!isa_and_present<tensor::InsertOp, tensor::InsertSliceOp>(write))
      continue;
    auto slice = dyn_cast<tensor::InsertSliceOp>(write);
    std::optional<Window> window =
        slice ? getWindow(slice, slice.getSourceType())
              : getWindow(cast<tensor::InsertOp>(write).getIndices());
    if (!window || write->getOperand(1) != carried || !yielded.hasOneUse())
      return failure();

    unsigned rank = window->offsets.size();
    AffineMap map =
        outside.getMultiDimIdentityMap(rank).dropResult(window->axis);
    if (slice && slice.getSourceType().getRank() == rank)
      map = map.insertResult(outside.getAffineConstantExpr(0), window->axis);
    if (rowMap && (map != rowMap || axis != window->axis))
      return failure();
    rowMap = map;
    axis = window->axis;
    outputs[carried] = {result, *window, write->getOperand(0)};
  }
  return failure(outputs.empty());
}

/// Returns the slice that covers `window` on all trips.
Window ScanFinder::widen(Window window) {
  LinearForm first = LinearForm::of(loop.getLowerBound()) + window.shift;
  window.offsets[axis] = getAsOpFoldResult(
      first.materialize(outside, loc, outside.getIndexType()));
  window.sizes[axis] = getAsOpFoldResult(trips);
  window.strides[axis] = outside.getIndexAttr(1);
  return window;
}

Value ScanFinder::sliceAll(Value tensor, const Window &window) {
  Window all = widen(window);
  return tensor::ExtractSliceOp::create(outside, loc, tensor, all.offsets,
                                        all.sizes, all.strides);
}

Value ScanFinder::addOperand(SmallVectorImpl<Operand> &operands, Value tensor,
                             AffineMap map, Value next) {
  Value element = payload.addArgument(getElementTypeOrSelf(tensor), loc);
  operands.push_back({tensor, map, element, next});
  return element;
}

/// An output still has its old value at the trip's own place.
LogicalResult ScanFinder::readOutput(tensor::ExtractOp read) {
  const Output &output = outputs[read.getTensor()];
  Value old = loop.getTiedLoopInit(output.result)->get();
  std::optional<Window> window = getWindow(read.getIndices());
  if (!window || output.written.getType() != read.getType())
    return failure();
  LinearForm distance = window->shift - output.window.shift;
  if (distance == 0) {
    scalars.map(read, addOperand(inputs, sliceAll(old, *window),
                                 outside.getMultiDimIdentityMap(1)));
    return success();
  }
  if (distance != -1)
    return failure();

  // A loop of no trips reads nothing.
  Value place = getValueOrCreateConstantIndexOp(outside, loc,
                                                widen(*window).offsets.front());
  Type type = read.getType();
  Value start = createGenerate(
      outside, loc, RankedTensorType::get({}, type), {}, [&](ValueRange) {
        Value runs =
            arith::CmpIOp::create(outside, loc, arith::CmpIPredicate::slt,
                                  loop.getLowerBound(), loop.getUpperBound());
        return scf::IfOp::create(
                   outside, loc, runs,
                   [&](OpBuilder &b, Location) {
                     Value first = tensor::ExtractOp::create(b, read.getLoc(),
                                                             old, place);
                     scf::YieldOp::create(b, loc, first);
                   },
                   [&](OpBuilder &b, Location) {
                     Value zero =
                         arith::ConstantOp::create(b, loc, b.getZeroAttr(type));
                     scf::YieldOp::create(b, loc, zero);
                   })
            .getResult(0);
      });
  scalars.map(read, addOperand(accumulators, start, rowMap, output.written));
  return success();
}

/// Returns true if `op` and the ops in it take no tensor that `isForbidden`,
/// and make none.
static bool isScalarCode(Operation &op, function_ref<bool(Value)> isForbidden) {
  return !op.walk([&](Operation *inner) {
              bool hasTensors =
                  llvm::any_of(inner->getResultTypes(),
                               llvm::IsaPred<ShapedType>) ||
                  llvm::any_of(inner->getOperands(), [&](Value operand) {
                    return isa<ShapedType>(operand.getType()) &&
                           (!isa<tensor::ExtractOp>(inner) ||
                            isForbidden(operand));
                  });
              return hasTensors || isa<scf::ForallOp>(inner)
                         ? WalkResult::interrupt()
                         : WalkResult::advance();
            }).wasInterrupted();
}

LogicalResult ScanFinder::translate(linalg::GenericOp op) {
  if (op.getNumReductionLoops() != 0 || op.getNumResults() == 0 ||
      op.getNumLoops() != rowMap.getNumResults())
    return failure();
  const void *shape = op.getResult(0).getAsOpaquePointer();
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get(),
          element = op.getMatchingBlockArgument(&operand);
    AffineMap map = op.getMatchingIndexingMap(&operand);
    bool isRead = op.payloadUsesValueFromOperand(&operand);
    if (op.isScalar(&operand)) {
      scalars.map(element, scalars.lookupOrDefault(value));
    } else if (isOutside(value) && map.isProjectedPermutation() &&
               (op.isDpsInput(&operand) || map.isIdentity())) {
      if (isRead)
        scalars.map(element, addOperand(inputs, value, map.compose(rowMap)));
    } else if (scalars.contains(value) && map.isIdentity()) {
      scalars.map(element, scalars.lookup(value));
      shapes.unionSets(shape, value.getAsOpaquePointer());
    } else if (isRead || !value.getDefiningOp<tensor::EmptyOp>() ||
               !map.isIdentity()) {
      return failure();
    }
  }

  for (Operation &inner : op.getBody()->without_terminator()) {
    if (!isScalarCode(inner, [&](Value tensor) { return !isOutside(tensor); }))
      return failure();
    auto renumber = [&](linalg::IndexOp index) {
      auto dim = dyn_cast<AffineDimExpr>(rowMap.getResult(index.getDim()));
      if (dim)
        index.setDim(dim.getPosition());
      return WalkResult(success(dim != nullptr));
    };
    if (inside.clone(inner, scalars)->walk(renumber).wasInterrupted())
      return failure();
  }
  for (auto [result, yielded] : llvm::zip_equal(
           op.getResults(), op.getBody()->getTerminator()->getOperands())) {
    scalars.map(result, scalars.lookupOrDefault(yielded));
    shapes.unionSets(shape, result.getAsOpaquePointer());
  }
  return success();
}

LogicalResult ScanFinder::translate(Operation &op) {
  bool hasScalarRows = rowMap.getNumResults() == 0;
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return translate(generic);
  // Destinations mean nothing to a scalar.
  if (isa<tensor::EmptyOp>(op) ||
      (isa<tensor::DimOp>(op) &&
       llvm::all_of(op.getUsers(), llvm::IsaPred<tensor::EmptyOp>)))
    return success();
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    std::optional<Window> window = getWindow(slice, slice.getType());
    if (!window || !isOutside(slice.getSource()) || window->axis != axis ||
        window->offsets.size() != rowMap.getNumDims() ||
        slice.getType().getRank() != rowMap.getNumResults())
      return failure();
    scalars.map(
        slice, addOperand(inputs, sliceAll(slice.getSource(), *window),
                          outside.getMultiDimIdentityMap(rowMap.getNumDims())));
    return success();
  }
  if (isa<tensor::InsertOp, tensor::InsertSliceOp>(op))
    return success(
        outputs.contains(op.getOperand(1)) &&
        llvm::is_contained(loop.getYieldedValues(), op.getResult(0)));
  if (auto read = dyn_cast<tensor::ExtractOp>(op);
      read && hasScalarRows && outputs.contains(read.getTensor()))
    return readOutput(read);
  // A scalar that may fail a check must be computed even if rows are empty.
  if (!isScalarCode(op, [&](Value tensor) { return !isOutside(tensor); }) ||
      (!hasScalarRows && !isMemoryEffectFree(&op)))
    return failure();
  inside.clone(op, scalars);
  return success();
}

linalg::GenericOp ScanFinder::createScan() {
  SmallVector<Value> ins, outs;
  SmallVector<AffineMap> maps;
  for (auto [tensors, operands] :
       {std::pair(&ins, &inputs), std::pair(&outs, &accumulators),
        std::pair(&outs, &running)}) {
    for (const Operand &operand : *operands) {
      tensors->push_back(operand.tensor);
      maps.push_back(operand.map);
    }
  }
  SmallVector iterators(rowMap.getNumDims(), utils::IteratorType::parallel);
  iterators[axis] = utils::IteratorType::reduction;
  return linalg::GenericOp::create(
      outside, loc, ValueRange(outs).getTypes(), ins, outs, maps, iterators,
      [&](OpBuilder &body, Location, ValueRange elements) {
        IRMapping mapping;
        SmallVector<Value> next;
        for (auto [operand, element] : llvm::zip_equal(
                 llvm::concat<Operand>(inputs, accumulators, running),
                 elements))
          mapping.map(operand.element, element);
        for (Operation &op : payload)
          body.clone(op, mapping);
        for (Operand &operand : llvm::concat<Operand>(accumulators, running))
          next.push_back(
              mapping.lookupOrDefault(scalars.lookupOrDefault(operand.next)));
        linalg::YieldOp::create(body, loc, next);
      });
}

LogicalResult ScanFinder::run() {
  // A nest of loops over single elements is one kernel as it stands.
  if (failed(findOutputs()) || (rowMap.getNumResults() == 0 &&
                                loop->getParentOfType<LoopLikeOpInterface>()))
    return failure();
  Value lower = loop.getLowerBound(), upper = loop.getUpperBound();
  if (!provesNonNegative(LinearForm::of(upper) - LinearForm::of(lower)))
    upper = outside.createOrFold<arith::MaxSIOp>(loc, upper, lower);
  trips = outside.createOrFold<arith::SubIOp>(loc, upper, lower);
  inside.setInsertionPointToEnd(&payload);
  scalars.map(counter, arith::AddIOp::create(
                           inside, loc, lower,
                           linalg::IndexOp::create(inside, loc, axis)));

  SmallVector<Value> rows;
  for (auto [carried, init, next] :
       llvm::zip_equal(loop.getRegionIterArgs(), loop.getInitArgs(),
                       loop.getYieldedValues())) {
    if (outputs.contains(carried))
      continue;
    auto type = dyn_cast<RankedTensorType>(carried.getType());
    if ((type ? type.getRank() : 0) != rowMap.getNumResults())
      return failure();
    Value start =
        type ? init
             : createGenerate(outside, loc,
                              RankedTensorType::get({}, init.getType()), {},
                              [&](ValueRange) { return init; });
    scalars.map(carried, addOperand(accumulators, start, rowMap, next));
    rows.append({carried, next});
  }
  for (Operation &op : loop.getBody()->without_terminator())
    if (failed(translate(op)))
      return failure();
  for (const Output &output : llvm::make_second_range(outputs)) {
    Window all = widen(output.window);
    Value empty = tensor::EmptyOp::create(outside, loc, all.sizes,
                                          getElementTypeOrSelf(output.result));
    addOperand(running, empty, outside.getMultiDimIdentityMap(all.sizes.size()),
               output.written);
    rows.push_back(output.written);
  }
  if (accumulators.empty() || !llvm::all_of(rows, [&](Value row) {
        return !isa<TensorType>(row.getType()) ||
               (scalars.contains(row) &&
                (rowMap.getNumResults() == 0 ||
                 shapes.isEquivalent(row.getAsOpaquePointer(),
                                     rows.front().getAsOpaquePointer())));
      }))
    return failure();

  linalg::GenericOp scan = createScan();
  ValueRange results = scan.getResults();
  for (auto [carried, result] :
       llvm::zip_equal(loop.getRegionIterArgs(), loop.getResults())) {
    if (outputs.contains(carried))
      continue;
    Value last = results.front();
    results = results.drop_front();
    if (!isa<TensorType>(carried.getType()))
      last = tensor::ExtractOp::create(outside, loc, last, ValueRange());
    result.replaceAllUsesWith(last);
  }
  for (auto [output, values] :
       llvm::zip_equal(llvm::make_second_range(outputs),
                       results.take_back(outputs.size()))) {
    Window all = widen(output.window);
    OpResult(output.result)
        .replaceAllUsesWith(tensor::InsertSliceOp::create(
            outside, loc, values, loop.getTiedLoopInit(output.result)->get(),
            all.offsets, all.sizes, all.strides));
  }
  return success();
}

static void findScan(scf::ForOp loop) {
  if (loop.getUnsignedCmp() || !isOneInteger(loop.getStep()) ||
      !loop.getInductionVar().getType().isIndex() ||
      llvm::none_of(loop.getOps(),
                    llvm::IsaPred<tensor::InsertOp, tensor::InsertSliceOp>))
    return;
  moveLoopInvariantCode(
      loop.getLoopRegions(),
      [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); },
      [](Operation *op, Region *) {
        return isa<tensor::EmptyOp, tensor::DimOp, arith::ConstantOp>(op);
      },
      [&](Operation *op, Region *) { op->moveBefore(loop); });

  Operation *before = loop->getPrevNode();
  if (succeeded(ScanFinder(loop).run()))
    return loop.erase();
  while (loop->getPrevNode() != before)
    loop->getPrevNode()->erase();
}

namespace {
struct FindScans : raddle::impl::FindScansPassBase<FindScans> {
  void runOnOperation() override {
    SmallVector<scf::ForOp> loops;
    getOperation().walk([&](scf::ForOp loop) {
      if (!loop->getParentOfType<scf::ForallOp>() &&
          !loop->getParentOfType<linalg::GenericOp>())
        loops.push_back(loop);
    });
    llvm::for_each(loops, findScan);
  }
};
} // namespace
