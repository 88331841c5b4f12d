//===- Extents.cpp - The extents of every tensor in a function ------------===//
//
// Extents flow forward from arguments and from the ops that make tensors. One
// that a loop or a branch gives starts as an atom of its own, like a phi node,
// and is resolved afterwards if all that arrives there is the same. That step
// is optimistic, so it sees through loops that swap two tensors.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Fuse/Extents.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Analysis/Shapes.h"

using namespace mlir;
using namespace raddle;

static Value materialize(OpBuilder &builder, Location loc,
                         const LinearForm &form) {
  return form.materialize(builder, loc, builder.getIndexType());
}

LinearForm raddle::createProduct(OpBuilder &builder, Location loc,
                                 ArrayRef<LinearForm> factors) {
  int64_t scale = 1;
  std::optional<LinearForm> product;
  for (const LinearForm &factor : factors) {
    if (std::optional<int64_t> constant = factor.asConstant()) {
      scale *= *constant;
    } else if (!product) {
      product = factor;
    } else {
      Value lhs = materialize(builder, loc, *product);
      product = LinearForm::atom(arith::MulIOp::create(
          builder, loc, lhs, materialize(builder, loc, factor)));
    }
  }
  return product.value_or(1) * scale;
}

/// Returns the comparison if `op` asserts that two indices are equal.
static arith::CmpIOp getAssertedEquality(Operation *op) {
  auto assertion = dyn_cast<cf::AssertOp>(op);
  auto compare =
      assertion ? assertion.getArg().getDefiningOp<arith::CmpIOp>() : nullptr;
  bool isEquality = compare &&
                    compare.getPredicate() == arith::CmpIPredicate::eq &&
                    compare.getLhs().getType().isIndex();
  return isEquality ? compare : nullptr;
}

/// Moves each asserted equality up to its last atom, so that it holds wherever
/// in `block` it can be stated.
static void hoistEqualities(Block &block) {
  struct Move {
    Operation *assertion, *after;
    LinearForm lhs, rhs;
  };
  SmallVector<Move> moves;
  for (Operation &op : block) {
    arith::CmpIOp compare = getAssertedEquality(&op);
    if (!compare)
      continue;
    Move &move =
        moves.emplace_back(Move{&op, nullptr, LinearForm::of(compare.getLhs()),
                                LinearForm::of(compare.getRhs())});
    for (const LinearForm *side : {&move.lhs, &move.rhs}) {
      for (const LinearForm::Term &term : side->getTerms()) {
        Operation *def = term.atom.getDefiningOp();
        if (def && def->getBlock() == &block &&
            (!move.after || move.after->isBeforeInBlock(def)))
          move.after = def;
      }
    }
  }
  // Backwards, so that those which go to one place keep their order.
  for (const Move &move : llvm::reverse(moves)) {
    auto builder = OpBuilder::atBlockBegin(&block);
    if (move.after)
      builder.setInsertionPointAfter(move.after);
    Location loc = move.assertion->getLoc();
    Value lhs = materialize(builder, loc, move.lhs);
    auto compare =
        arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq, lhs,
                              materialize(builder, loc, move.rhs));
    move.assertion->setOperand(0, compare);
    move.assertion->moveAfter(compare);
  }
}

Extents::Extents(func::FuncOp function) {
  visit(function.front());
  resolveCarriedExtents();
}

void Extents::visit(Block &block) {
  for (BlockArgument argument : block.getArguments())
    if (isa<RankedTensorType>(argument.getType()) && !shapes.contains(argument))
      measure(argument);

  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      // The dims that `measure` has just made are their own extents.
      OpBuilder builder(op);
      LinearForm extent = get(dim.getSource())[*dim.getConstantIndex()];
      if (extent.asAtom() != dim) {
        dim.replaceAllUsesWith(materialize(builder, op->getLoc(), extent));
        dim.erase();
      }
      continue;
    }
    if (auto forall = dyn_cast<scf::ForallOp>(op))
      for (auto [argument, output] :
           llvm::zip_equal(forall.getRegionOutArgs(), forall.getOutputs()))
        shapes.try_emplace(argument, get(output));
    for (Region &region : op->getRegions())
      for (Block &inner : region)
        visit(inner);
    for (OpResult result : op->getResults()) {
      if (!isa<RankedTensorType>(result.getType()))
        continue;
      OpBuilder builder(op);
      std::optional<Shape> shape = inferShape(
          result, [&](Value tensor) { return get(tensor); }, LinearForm::of,
          [&](ArrayRef<LinearForm> factors) {
            return createProduct(builder, op->getLoc(), factors);
          });
      if (shape)
        shapes[result] = std::move(*shape);
      else
        measure(result);
    }
    connect(op);
  }
  hoistEqualities(block);
}

/// Gives `tensor` atoms of its own.
void Extents::measure(Value tensor) {
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  Shape &shape = shapes[tensor];
  for (auto [axis, size] :
       llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape()))
    shape.push_back(ShapedType::isStatic(size)
                        ? size
                        : LinearForm::atom(tensor::DimOp::create(
                              builder, tensor.getLoc(), tensor, axis)));
}

/// Records what arrives at the arguments and results of a loop or a branch.
void Extents::connect(Operation *op) {
  auto forward = [&](ValueRange sources, ValueRange targets) {
    for (auto [source, target] : llvm::zip_equal(sources, targets))
      if (isa<RankedTensorType>(target.getType()))
        for (auto [axis, extent] : llvm::enumerate(shapes.at(target)))
          if (Value atom = extent.asAtom())
            carried[atom].emplace_back(source, axis);
  };
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    for (ValueRange targets : {ValueRange(loop.getRegionIterArgs()),
                               ValueRange(loop.getResults())}) {
      forward(loop.getInitArgs(), targets);
      forward(loop.getYieldedValues(), targets);
    }
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    forward(loop.getInits(), loop.getBeforeArguments());
    forward(loop.getYieldOp().getOperands(), loop.getBeforeArguments());
    forward(loop.getConditionOp().getArgs(), loop.getAfterArguments());
    forward(loop.getConditionOp().getArgs(), loop.getResults());
  } else if (isa<scf::IfOp, scf::IndexSwitchOp>(op) && op->getNumResults()) {
    for (Region &region : op->getRegions())
      forward(region.front().getTerminator()->getOperands(), op->getResults());
  }
}

void Extents::resolveCarriedExtents() {
  // An atom that is missing from `values` may still turn out to be anything,
  // and one that maps to itself varies.
  DenseMap<Value, LinearForm> values;
  auto evaluate = [&](const LinearForm &form) -> std::optional<LinearForm> {
    bool isKnown = true;
    LinearForm value = form.substitute([&](Value atom) {
      isKnown &= !carried.contains(atom) || values.contains(atom);
      return values.lookup_or(atom, LinearForm::atom(atom));
    });
    return isKnown ? std::optional(value) : std::nullopt;
  };
  auto isVisibleAt = [](const LinearForm &form, Value place) {
    return llvm::all_of(form.getTerms(), [&](const LinearForm::Term &term) {
      return isDefinedBefore(term.atom, place);
    });
  };

  // In the order of definition, so that a sweep settles all but back edges.
  SmallVector<Value> order;
  if (!carried.empty())
    carried.front()
        .first.getParentRegion()
        ->getParentOfType<func::FuncOp>()
        .walk([&](tensor::DimOp dim) {
          if (carried.contains(dim))
            order.push_back(dim);
        });

  for (bool changed = true; std::exchange(changed, false);) {
    for (Value atom : order) {
      LinearForm self = LinearForm::atom(atom);
      auto old = values.find(atom);
      if (old != values.end() && old->second == self)
        continue;
      std::optional<LinearForm> common;
      for (auto [source, axis] : carried[atom])
        if (std::optional<LinearForm> value = evaluate(get(source)[axis]))
          common = (!common || common == value) && isVisibleAt(*value, atom)
                       ? *value
                       : self;
      if (common && (old == values.end() || old->second != *common)) {
        values[atom] = *common;
        changed = true;
      }
    }
  }

  for (Value atom : order) {
    const LinearForm &value = values.at(atom);
    if (value.asAtom() == atom)
      continue;
    OpBuilder builder(atom.getDefiningOp());
    atom.replaceAllUsesWith(materialize(builder, atom.getLoc(), value));
    equalities.insert({atom, value});
  }
}

LinearForm Extents::simplify(const LinearForm &form) const {
  return form.substitute([&](Value atom) {
    const auto *found = equalities.find(atom);
    return found == equalities.end() ? LinearForm::atom(atom)
                                     : simplify(found->second);
  });
}

Shape Extents::getImplied(Value tensor) const {
  return llvm::map_to_vector<4>(shapes.at(tensor), [&](const LinearForm &form) {
    return simplify(form);
  });
}

Shape Extents::get(Value tensor) const {
  Shape shape = getImplied(tensor);
  for (auto [extent, size] :
       llvm::zip_equal(shape, cast<ShapedType>(tensor.getType()).getShape()))
    if (ShapedType::isStatic(size))
      extent = size;
  return shape;
}

Shape Extents::getLoops(linalg::GenericOp op) const {
  return inferLoopExtents(op, [&](Value tensor) { return get(tensor); });
}

void Extents::learnFrom(Operation *op) {
  arith::CmpIOp compare = getAssertedEquality(op);
  if (!compare)
    return;
  LinearForm zero = read(compare.getLhs()) - read(compare.getRhs());
  if (zero.asConstant())
    return;
  auto [atom, coefficient] =
      *llvm::max_element(zero.getTerms(), [](const auto &lhs, const auto &rhs) {
        return isDefinedBefore(lhs.atom, rhs.atom);
      });
  if (coefficient == 1 || coefficient == -1)
    equalities.insert({atom, LinearForm::atom(atom) - zero * coefficient});
}
