//===- LoopsToForall.cpp - Independent iterations -------------------------===//
//
// Iterations are independent if each keeps to a window of every tensor or
// buffer that the nest writes: on some axes all accesses have the same index,
// and those indices tell any two iterations apart. The body then works on that
// window, whatever loops and branches it has:
//
//   for %i iter_args(%t) {                forall (%i) shared_outs(%t) {
//     for %j { %t[%i, %j] += %t[%i, 0] }    %row = extract_slice %t[%i, 0][1,
//     n]
//   }                                       for %j { %row[0, %j] += %row[0, 0]
//   }
//                                           parallel_insert_slice %row into %t
//                                         }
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
      if (isa<tensor::ExtractOp, tensor::InsertOp>(user)) {
        variable.accesses.push_back(user);
        if (isa<tensor::InsertOp>(user))
          versions.insert(user->getResult(0));
      } else if (auto dim = dyn_cast<tensor::DimOp>(user)) {
        variable.measures.push_back(dim);
      } else if (auto inner = dyn_cast<scf::ForOp>(user)) {
        BlockArgument argument = inner.getTiedLoopRegionIterArg(&use);
        versions.insert(argument);
        versions.insert(inner.getTiedLoopResult(&use));
        sources.push_back(inner.getTiedLoopYieldedValue(argument)->get());
      } else if (!isa<scf::YieldOp>(user) || isa<scf::WhileOp>(parent) ||
                 (parent == loop && index != position)) {
        return failure();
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

/// Returns the depths of the loops whose counters can be read back from
/// `index`. Fails unless it depends on those and on nothing else that varies.
static FailureOr<SmallVector<unsigned>> findCounters(const LinearForm &index,
                                                     LoopNest nest) {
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

  // As in a row-major offset, each counter steps over all of the next one.
  llvm::sort(strides, llvm::less_first());
  SmallVector<unsigned> depths;
  std::optional<LinearForm> span;
  for (auto &[depth, stride] : llvm::reverse(strides)) {
    std::optional<int64_t> constant = stride.asConstant();
    scf::ForOp loop = nest[depth];
    if (depths.empty() ? constant.value_or(0) == 0
                       : depths.back() == depth || !span ||
                             !provesNonNegative(stride - *span))
      return failure();
    depths.push_back(depth);
    span.reset();
    if (constant > 0 && provesNonNegative(LinearForm::of(loop.getLowerBound())))
      span = LinearForm::of(loop.getUpperBound()) * *constant;
  }
  return depths;
}

/// Pins the axes of `variable`. Fails if two iterations might share a window.
static LogicalResult pinAxes(Variable &variable, LoopNest nest) {
  llvm::SmallBitVector separated(nest.size());
  for (unsigned axis = 0; axis < variable.rank; ++axis) {
    auto forms = llvm::map_to_vector(variable.accesses, [&](Operation *access) {
      return LinearForm::of(variable.getIndex(access, axis).get());
    });
    if (!llvm::all_equal(forms))
      continue;
    FailureOr<SmallVector<unsigned>> depths = findCounters(forms.front(), nest);
    if (failed(depths))
      continue;
    variable.pinned.push_back(axis);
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
  return llvm::all_of(variable.pinned, [&](unsigned axis) {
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
  Operation *first = variable.accesses.front();
  Location loc = first->getLoc();
  for (tensor::DimOp dim : variable.measures)
    dim.getSourceMutable().assign(init);

  OpBuilder builder(forall);
  Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, loc, init);
  SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
  builder.setInsertionPointToStart(forall.getBody());
  for (unsigned axis : variable.pinned) {
    Value index =
        recompute(builder, variable.getIndex(first, axis).get(), forall);
    OpFoldResult size = builder.getIndexAttr(1);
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
    for (Operation *access : variable.accesses)
      variable.getIndex(access, axis).set(zero);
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
