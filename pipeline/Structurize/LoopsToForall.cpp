//===- LoopsToForall.cpp - Independent iterations -------------------------===//
//
// Iterations are independent if each keeps to a window of every tensor or
// buffer that the nest writes: on some axes all accesses, of elements or of
// slices, are a constant distance apart, and those of any two iterations are
// further apart than that. The body then works on its window, whatever loops
// and branches it has:
//
//   for %i iter_args(%t) {        forall (%i) shared_outs(%t) {
//     for %j                        %row = extract_slice %t[%i, 0] [1, %n]
//       %t[%i, %j] += %t[%i, 0]     for %j
//   }                                 %row[0, %j] += %row[0, 0]
//                                   parallel_insert_slice %row into %t
//                                 }
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/LinearForm.h"
#include "pipeline/Structurize/Loops.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace raddle;

OpOperand &Variable::getIndex(Operation *access, unsigned axis) const {
  if (auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(access))
    return access->getOpOperand(slice.getIndexOfDynamicOffset(axis));
  return access->getOpOperands().take_back(rank)[axis];
}

/// Returns how many adjacent indices of `axis` `access` touches, if that is a
/// constant and where they start is not.
static std::optional<int64_t> getWidth(Operation *access, unsigned axis) {
  auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(access);
  if (!slice)
    return 1;
  std::optional<int64_t> size =
      getConstantIntValue(slice.getMixedSizes()[axis]);
  return size > 0 && slice.isDynamicOffset(axis) &&
                 isOneInteger(slice.getMixedStrides()[axis])
             ? size
             : std::nullopt;
}

FailureOr<Variable> raddle::followTensor(scf::ForOp loop, unsigned position) {
  Variable variable;
  SetVector<Value> &versions = variable.versions;
  versions.insert(loop.getRegionIterArg(position));
  auto type = dyn_cast<RankedTensorType>(versions.front().getType());
  if (!type)
    return failure();
  variable.rank = type.getRank();

  SmallVector<Value> sources = {loop.getYieldedValues()[position]};
  for (size_t next = 0; next < versions.size(); ++next) {
    for (OpOperand &use : versions[next].getUses()) {
      Operation *user = use.getOwner(), *parent = user->getParentOp();
      unsigned index = use.getOperandNumber();
      if (isa<tensor::ExtractOp, tensor::ExtractSliceOp>(user)) {
        variable.accesses.push_back(user);
      } else if (isa<tensor::InsertOp, tensor::InsertSliceOp>(user)) {
        if (!cast<DestinationStyleOpInterface>(user).isDpsInit(&use))
          return failure();
        variable.accesses.push_back(user);
        versions.insert(user->getResult(0));
      } else if (auto dim = dyn_cast<tensor::DimOp>(user)) {
        variable.measures.push_back(dim);
      } else if (auto inner = dyn_cast<scf::ForOp>(user)) {
        BlockArgument argument = inner.getTiedLoopRegionIterArg(&use);
        versions.insert(argument);
        versions.insert(inner.getTiedLoopResult(&use));
        sources.push_back(inner.getTiedLoopYieldedValue(argument)->get());
      } else if (auto inner = dyn_cast<scf::WhileOp>(user)) {
        versions.insert(inner.getBeforeArguments()[index]);
        sources.push_back(inner.getYieldOp().getOperand(index));
      } else if (isa<scf::ConditionOp>(user)) {
        auto inner = cast<scf::WhileOp>(parent);
        versions.insert(inner.getAfterArguments()[index - 1]);
        versions.insert(inner.getResult(index - 1));
      } else if (!isa<scf::YieldOp>(user) ||
                 (parent == loop && index != position)) {
        return failure();
      } else if (isa<scf::WhileOp>(parent)) {
        sources.push_back(parent->getOperand(index));
      } else if (auto inner = dyn_cast<scf::ForOp>(parent)) {
        if (inner != loop)
          sources.push_back(inner.getInitArgs()[index]);
      } else if (versions.insert(parent->getResult(index))) {
        for (Region &arm : parent->getRegions())
          sources.push_back(arm.front().back().getOperand(index));
      }
    }
  }
  if (variable.accesses.empty() ||
      !llvm::all_of(sources, [&](Value v) { return versions.contains(v); }))
    return failure();
  return variable;
}

/// Returns the buffers that `loop` writes. Fails if two might be the same.
static FailureOr<SmallVector<Variable>> findWrittenBuffers(scf::ForOp loop) {
  llvm::MapVector<Value, Variable> buffers;
  loop.walk([&](Operation *op) {
    if (auto load = dyn_cast<memref::LoadOp>(op))
      buffers[load.getMemRef()].accesses.push_back(op);
    else if (auto store = dyn_cast<memref::StoreOp>(op))
      buffers[store.getMemRef()].accesses.push_back(op);
  });
  SmallVector<Variable> written;
  for (auto &[buffer, variable] : buffers) {
    if (!isa_and_present<memref::AllocOp, memref::AllocaOp>(
            buffer.getDefiningOp()))
      return failure();
    variable.rank = cast<MemRefType>(buffer.getType()).getRank();
    if (llvm::any_of(variable.accesses, llvm::IsaPred<memref::StoreOp>))
      written.push_back(std::move(variable));
  }
  return written;
}

/// Returns the depths of the loops whose counters can be read back from any of
/// the `width` indices that start at `index`. Fails unless it depends on those
/// and on nothing else that varies.
static FailureOr<SmallVector<unsigned>>
findCounters(const LinearForm &index, int64_t width, LoopNest nest) {
  SmallVector<std::pair<unsigned, LinearForm>> strides;
  for (auto [atom, coefficient] : index.getTerms()) {
    if (hoist(atom, nest.front()))
      continue;
    Value counter = atom;
    LinearForm stride = coefficient;
    if (auto product = atom.getDefiningOp<arith::MulIOp>()) {
      bool isFirst = hoist(product.getRhs(), nest.front());
      counter = product->getOperand(!isFirst);
      if (!hoist(product->getOperand(isFirst), nest.front()))
        return failure();
      stride = LinearForm::of(product->getOperand(isFirst)) * coefficient;
    }
    const auto *loop = llvm::find(nest, scf::getForInductionVarOwner(counter));
    if (loop == nest.end())
      return failure();
    strides.emplace_back(loop - nest.begin(), stride);
  }

  // As in a row-major offset, each counter steps over all of the one before.
  llvm::sort(strides, [](const auto &lhs, const auto &rhs) {
    return std::abs(lhs.second.asConstant().value_or(INT64_MAX)) <
           std::abs(rhs.second.asConstant().value_or(INT64_MAX));
  });
  SmallVector<unsigned> depths;
  std::optional<LinearForm> span;
  for (auto &[depth, stride] : strides) {
    int64_t constant = stride.asConstant().value_or(0);
    scf::ForOp loop = nest[depth];
    int64_t overhang = 0;
    if (depths.empty()) {
      overhang = std::max<int64_t>(width - std::abs(constant), 0);
      if (overhang != 0 &&
          !provesNonNegative(
              LinearForm::of(loop.getStep()) * std::abs(constant) - width))
        return failure();
    } else if (llvm::is_contained(depths, depth) || !span ||
               !provesNonNegative(stride - *span)) {
      return failure();
    }
    depths.push_back(depth);
    span.reset();
    if (constant > 0 && provesNonNegative(LinearForm::of(loop.getLowerBound())))
      span = LinearForm::of(loop.getUpperBound()) * constant + overhang;
  }
  return depths;
}

/// Returns the indices of `axis` that the accesses of one iteration keep to. If
/// there are several, every iteration must touch the first and the last, so
/// that the window is never partly out of bounds.
static std::optional<Pin> findPin(const Variable &variable, unsigned axis,
                                  LoopNest nest) {
  int64_t begin = INT64_MAX, end = INT64_MIN;
  int64_t sureBegin = INT64_MAX, sureEnd = INT64_MIN;
  Operation *lowest = nullptr;
  std::optional<LinearForm> origin;
  for (Operation *access : variable.accesses) {
    std::optional<int64_t> width = getWidth(access, axis);
    if (!width)
      return std::nullopt;
    auto index = LinearForm::of(variable.getIndex(access, axis).get());
    origin = origin.value_or(index);
    std::optional<int64_t> offset = (index - *origin).asConstant();
    if (!offset || !llvm::isInt<32>(*offset) || !llvm::isInt<32>(*width))
      return std::nullopt;
    if (*offset < begin)
      lowest = access;
    begin = std::min(begin, *offset);
    end = std::max(end, *offset + *width);
    if (access->getParentOp() == nest.back()) {
      sureBegin = std::min(sureBegin, *offset);
      sureEnd = std::max(sureEnd, *offset + *width);
    }
  }
  if (end - begin > 1 && (sureBegin != begin || sureEnd != end))
    return std::nullopt;
  return Pin{axis, end - begin, lowest};
}

/// Pins the axes of `variable`. Fails if two iterations might share a window.
static LogicalResult pinAxes(Variable &variable, LoopNest nest) {
  llvm::SmallBitVector separated(nest.size());
  for (unsigned axis = 0; axis < variable.rank; ++axis) {
    std::optional<Pin> pin = findPin(variable, axis, nest);
    if (!pin)
      continue;
    FailureOr<SmallVector<unsigned>> depths =
        findCounters(LinearForm::of(variable.getIndex(pin->lowest, axis).get()),
                     pin->width, nest);
    if (failed(depths))
      continue;
    variable.pinned.push_back(*pin);
    for (unsigned depth : *depths)
      separated.set(depth);
  }
  return success(separated.all());
}

/// Returns forms that equal an extent of `tensor`.
static SmallVector<LinearForm> getKnownExtents(Value tensor, unsigned axis) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (!type.isDynamicDim(axis))
    return {type.getDimSize(axis)};
  tensor = skipUpdates(tensor);
  if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>())
    return {LinearForm::of(empty.getDynamicSize(axis))};
  SmallVector<LinearForm> extents;
  for (Operation *user : tensor.getUsers())
    if (auto dim = dyn_cast<tensor::DimOp>(user);
        dim && dim.getConstantIndex() == axis)
      extents.push_back(LinearForm::atom(dim));
  return extents;
}

static bool isInBounds(const Variable &variable, Value init, LoopNest nest) {
  if (llvm::any_of(variable.accesses, [&](Operation *access) {
        return access->getParentOp() == nest.back();
      }))
    return true;
  return llvm::all_of(variable.pinned, [&](const Pin &pin) {
    unsigned axis = pin.axis;
    auto index =
        LinearForm::of(variable.getIndex(variable.accesses[0], axis).get());
    return provesNonNegative(index) &&
           llvm::any_of(getKnownExtents(init, axis), [&](const LinearForm &n) {
             return provesNonNegative(n - index - 1);
           });
  });
}

/// Computes again, at the top of `forall`, an index that its body computes.
static Value recompute(OpBuilder &builder, Value index, scf::ForallOp forall) {
  Location loc = index.getLoc();
  return LinearForm::of(index)
      .substitute([&](Value atom) {
        Operation *product = atom.getDefiningOp();
        if (product && forall->isAncestor(product))
          atom = builder.clone(*product)->getResult(0);
        return LinearForm::atom(atom);
      })
      .materialize(builder, loc, index.getType());
}

/// Makes the body of `forall` work on its window of an output, not on the
/// whole.
static void narrowToWindow(const Variable &variable, scf::ForallOp forall,
                           unsigned position, Value updated) {
  Value init = forall.getOutputs()[position];
  BlockArgument whole = forall.getRegionIterArgs()[position];
  Location loc = variable.accesses.front()->getLoc();
  for (tensor::DimOp dim : variable.measures)
    dim.getSourceMutable().assign(init);

  OpBuilder builder(forall);
  Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, loc, init);
  SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
  builder.setInsertionPointToStart(forall.getBody());
  for (auto [axis, width, lowest] : variable.pinned) {
    Value start = variable.getIndex(lowest, axis).get();
    Value index = recompute(builder, start, forall);
    OpFoldResult size = builder.getIndexAttr(width);
    // Past the edge the window is empty, so that only an access fails.
    if (!variable.isInBounds) {
      Value inside = arith::CmpIOp::create(
          builder, loc, arith::CmpIPredicate::ult, index,
          getValueOrCreateConstantIndexOp(builder, loc, sizes[axis]));
      index = arith::SelectOp::create(builder, loc, inside, index, zero);
      size = builder.createOrFold<arith::IndexCastUIOp>(loc, index.getType(),
                                                        inside);
    }
    offsets[axis] = index;
    sizes[axis] = size;
    for (Operation *access : variable.accesses) {
      OpOperand &operand = variable.getIndex(access, axis);
      LinearForm offset = LinearForm::of(operand.get()) - LinearForm::of(start);
      operand.set(
          arith::ConstantIndexOp::create(builder, loc, offset.getConstant()));
    }
  }

  auto window = tensor::ExtractSliceOp::create(builder, loc, whole, offsets,
                                               sizes, strides);
  whole.replaceAllUsesExcept(window, window);
  for (Value version : variable.versions)
    version.setType(window.getType());
  builder.setInsertionPointToEnd(forall.getTerminator().getBody());
  tensor::ParallelInsertSliceOp::create(builder, loc, updated, whole, offsets,
                                        sizes, strides);
}

bool raddle::keepsToWindows(LoopNest nest, unsigned position) {
  FailureOr<Variable> variable = followTensor(nest.front(), position);
  return succeeded(variable) && succeeded(pinAxes(*variable, nest));
}

bool raddle::readsOnlyOldElements(LoopNest nest, unsigned position) {
  FailureOr<Variable> variable = followTensor(nest.front(), position);
  Value old = scf::ForOp(nest.back()).getRegionIterArg(position);
  return succeeded(variable) && succeeded(pinAxes(*variable, nest)) &&
         variable->measures.empty() &&
         llvm::all_of(variable->accesses, [&](Operation *access) {
           return isa<tensor::InsertOp>(access) || access->getOperand(0) == old;
         });
}

LogicalResult raddle::convertToForall(LoopNest nest) {
  scf::ForOp outermost = nest.front();
  FailureOr<SmallVector<Variable>> buffers = findWrittenBuffers(outermost);
  if (failed(buffers) || (buffers->empty() && outermost.getNumResults() == 0))
    return failure();
  for (Variable &buffer : *buffers)
    if (failed(pinAxes(buffer, nest)))
      return failure();
  SmallVector<Variable, 2> tensors;
  for (auto [position, init] : llvm::enumerate(outermost.getInitArgs())) {
    FailureOr<Variable> variable = followTensor(outermost, position);
    if (failed(variable) || failed(pinAxes(*variable, nest)))
      return failure();
    variable->isInBounds = isInBounds(*variable, init, nest);
    tensors.push_back(std::move(*variable));
  }

  OpBuilder builder(outermost);
  scf::ForallOp forall = createForall(builder, nest, outermost.getInitArgs());
  SmallVector<Value> updated =
      moveBodies(nest, forall.getTerminator(), forall.getInductionVars(),
                 forall.getRegionIterArgs());
  outermost->replaceAllUsesWith(forall);
  for (auto [position, variable] : llvm::enumerate(tensors))
    narrowToWindow(variable, forall, position, updated[position]);
  outermost.erase();
  return success();
}
