//===- ExtentValues.cpp - Each tensor's shape, as values ------------------===//
//
// Method: walk the function assuming that loops keep the shapes that they start
// with, and walk it again without the assumptions that turned out wrong. Two
// extents are equal from the op that checks or implies it to the end of its
// block.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Bufferize/ExtentValues.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/Shapes.h"
#include "pipeline/Bufferize/Timeline.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// After this many walks, no loop is assumed to keep its shapes.
static constexpr unsigned kMaxRounds = 8;

OpFoldResult bufferize::foldConstant(OpFoldResult value) {
  // The constants of a slice come as attributes of type i64.
  std::optional<int64_t> constant = getConstantIntValue(value);
  return constant ? getAsIndexOpFoldResult(value.getContext(), *constant)
                  : value;
}

class ExtentValues::Solver {
public:
  explicit Solver(ExtentValues &result)
      : shapes(result.shapes), varying(result.varying), times(result.times),
        equalities(result.equalities) {}

  void run(func::FuncOp function) {
    do {
      refuted = false;
      ++round;
      answers.clear();
      order.clear();
      equalities.clear();
      for (Value argument : llvm::make_filter_range(
               ValueRange(function.getArguments()), isTensor))
        shapes[argument] = getOwnShape(argument);
      visitBlock(function.front());
    } while (refuted);

    for (auto [dim, extent] : answers) {
      OpBuilder builder(dim.getDefiningOp());
      dim.replaceAllUsesWith(
          getValueOrCreateConstantIndexOp(builder, dim.getLoc(), extent));
    }
    for (Value dim : llvm::make_first_range(answers))
      dim.getDefiningOp()->erase();
  }

private:
  /// Returns `value` without a `tensor.dim` that is going to be replaced.
  OpFoldResult resolve(OpFoldResult value) const {
    if (auto dynamic = dyn_cast<Value>(value))
      if (OpFoldResult answer = answers.lookup(dynamic))
        return answer;
    return foldConstant(value);
  }

  /// Constants come first, and then values in the order of their definitions.
  unsigned getOrder(OpFoldResult value) const {
    auto dynamic = dyn_cast<Value>(value);
    return dynamic ? order.lookup(dynamic) : 0;
  }

  OpFoldResult getLeader(OpFoldResult value) const {
    while (OpFoldResult leader = leaders.lookup(dyn_cast<Value>(value)))
      value = leader;
    return value;
  }

  Shape getLeaders(Value tensor) const {
    return llvm::map_to_vector<4>(shapes.at(tensor), [&](OpFoldResult extent) {
      return getLeader(extent);
    });
  }

  void assumeEqual(OpFoldResult lhs, OpFoldResult rhs) {
    lhs = getLeader(resolve(lhs));
    rhs = getLeader(resolve(rhs));
    if (getOrder(lhs) < getOrder(rhs))
      std::swap(lhs, rhs);
    if (lhs == rhs || !isa<Value>(lhs))
      return;
    leaders.insert({cast<Value>(lhs), rhs});
    equalities[cast<Value>(lhs)].push_back({rhs, clock, clock});
  }

  void assumeShape(Value tensor, ArrayRef<OpFoldResult> shape) {
    for (auto [known, extent] : llvm::zip_equal(shapes.at(tensor), shape))
      assumeEqual(known, extent);
  }

  void setShape(Value tensor, ArrayRef<OpFoldResult> shape) {
    Builder builder(tensor.getContext());
    Shape resolved;
    for (auto [size, extent] :
         llvm::zip_equal(cast<ShapedType>(tensor.getType()).getShape(), shape))
      resolved.push_back(ShapedType::isDynamic(size)
                             ? resolve(extent)
                             : builder.getIndexAttr(size));
    shapes[tensor] = resolved;
  }

  /// Returns the extents of a tensor that nothing else describes.
  Shape getOwnShape(Value tensor) {
    auto [entry, isNew] = ownShapes.try_emplace(tensor);
    if (isNew) {
      OpBuilder builder(tensor.getContext());
      builder.setInsertionPointAfterValue(tensor);
      auto type = cast<ShapedType>(tensor.getType());
      for (auto [axis, size] : llvm::enumerate(type.getShape())) {
        if (ShapedType::isStatic(size)) {
          entry->second.push_back(builder.getIndexAttr(size));
          continue;
        }
        Value dim =
            tensor::DimOp::create(builder, tensor.getLoc(), tensor, axis);
        ownDims.insert(dim);
        entry->second.push_back(dim);
      }
    }
    return entry->second;
  }

  void setVarying(Value tensor) {
    varying.insert(tensor);
    shapes[tensor] = getOwnShape(tensor);
  }

  /// Gives `tensor` the shape that it has on all paths, if that is known by the
  /// time `start`.
  void setJoined(Value tensor, const Shape &shape, unsigned start) {
    if (llvm::any_of(shape, [&](OpFoldResult extent) {
          return getOrder(extent) > start;
        }))
      return setVarying(tensor);
    varying.erase(tensor);
    setShape(tensor, shape);
  }

  /// Calls `atEnd` while what the block has taught still holds.
  void visitBlock(Block &block, function_ref<void()> atEnd = {}) {
    size_t numLeaders = leaders.size();
    for (Value argument : block.getArguments())
      order[argument] = ++clock;
    for (Operation &op : block) {
      times[&op] = ++clock;
      visit(&op);
      for (Value result : op.getResults())
        order[result] = ++clock;
    }
    if (atEnd)
      atEnd();
    for (; leaders.size() > numLeaders; leaders.pop_back())
      equalities[leaders.back().first].back().last = clock;
  }

  void visitBranch(Operation *op) {
    struct Side {
      Operation *yield;
      /// The leaders that hold at its end, and not outside it.
      DenseMap<Value, OpFoldResult> leaders;
    };
    unsigned start = clock;
    size_t numLeaders = leaders.size();
    SmallVector<Side> sides;
    for (Region &region : op->getRegions())
      for (Block &block : region)
        visitBlock(block, [&] {
          sides.push_back(
              {&block.back(), {leaders.begin() + numLeaders, leaders.end()}});
        });

    auto getLeaderIn = [&](const Side &side, OpFoldResult extent) {
      extent = getLeader(extent);
      while (OpFoldResult leader = side.leaders.lookup(dyn_cast<Value>(extent)))
        extent = leader;
      return extent;
    };
    auto getShapeIn = [&](const Side &side, const Shape &shape) {
      return llvm::map_to_vector<4>(shape, [&](OpFoldResult extent) {
        return getLeaderIn(side, extent);
      });
    };
    for (OpResult result : op->getResults()) {
      if (!isTensor(result))
        continue;
      auto getYielded = [&](const Side &side) {
        return getShapeIn(
            side, shapes.at(side.yield->getOperand(result.getResultNumber())));
      };
      // The latest of the sides' extents is the one that all may know as
      // theirs.
      Shape shape = getYielded(sides.front());
      for (const Side &side : sides)
        for (auto [latest, extent] : llvm::zip_equal(shape, getYielded(side)))
          if (getOrder(latest) < getOrder(extent))
            latest = extent;
      if (llvm::all_of(sides, [&](const Side &side) {
            return getShapeIn(side, shape) == getYielded(side);
          }))
        setJoined(result, shape, start);
      else
        setVarying(result);
    }
  }

  void enterLoop(ValueRange arguments, ValueRange inits) {
    for (auto [argument, init] : llvm::zip_equal(arguments, inits)) {
      if (!isTensor(argument))
        continue;
      if (varying.contains(argument) ||
          (round >= kMaxRounds &&
           !cast<ShapedType>(argument.getType()).hasStaticShape()))
        setVarying(argument);
      else
        setShape(argument, Shape(shapes.at(init)));
    }
  }

  void closeLoop(ValueRange arguments, ValueRange yielded) {
    for (auto [argument, next] : llvm::zip_equal(arguments, yielded))
      if (isTensor(argument) && getLeaders(argument) != getLeaders(next))
        refuted |= varying.insert(argument).second;
  }

  void visitFor(scf::ForOp loop) {
    enterLoop(loop.getRegionIterArgs(), loop.getInitArgs());
    visitBlock(*loop.getBody(), [&] {
      closeLoop(loop.getRegionIterArgs(), loop.getYieldedValues());
    });
    for (auto [result, argument, init] : llvm::zip_equal(
             loop.getResults(), loop.getRegionIterArgs(), loop.getInitArgs())) {
      if (varying.contains(argument))
        setVarying(result);
      else if (isTensor(result))
        setShape(result, Shape(shapes.at(init)));
    }
  }

  void visitWhile(scf::WhileOp loop) {
    unsigned start = clock;
    enterLoop(loop.getBeforeArguments(), loop.getInits());
    visitBlock(*loop.getBeforeBody(), [&] {
      for (auto [value, argument, result] :
           llvm::zip_equal(loop.getConditionOp().getArgs(),
                           loop.getAfterArguments(), loop.getResults())) {
        if (isTensor(value)) {
          setJoined(argument, getLeaders(value), start);
          setJoined(result, getLeaders(value), start);
        }
      }
    });
    visitBlock(*loop.getAfterBody(), [&] {
      closeLoop(loop.getBeforeArguments(), loop.getYieldOp().getResults());
    });
  }

  void visitForall(scf::ForallOp loop) {
    for (auto [init, argument, result] : llvm::zip_equal(
             loop.getOutputs(), loop.getRegionOutArgs(), loop.getResults())) {
      Shape shape = shapes.at(init);
      setShape(argument, shape);
      setShape(result, shape);
    }
    visitBlock(*loop.getBody());
  }

  void visitFusion(FusionOp fusion) {
    for (OpOperand &input : fusion.getInputsMutable())
      assumeShape(input.get(), fusion.getMixedExtents(input));
    for (auto [output, result] :
         llvm::zip(fusion.getOutputsMutable(), fusion.getResults()))
      setShape(result, fusion.getMixedExtents(output));
  }

  void setAllocated(Value tensor, ValueRange dynamicSizes) {
    setShape(tensor,
             getMixedValues(cast<ShapedType>(tensor.getType()).getShape(),
                            dynamicSizes, tensor.getContext()));
  }

  void visit(Operation *op) {
    auto setLike = [&](Value source) {
      setShape(op->getResult(0), Shape(shapes.at(source)));
    };
    TypeSwitch<Operation *>(op)
        .Case<scf::IfOp, scf::IndexSwitchOp>([&](auto) { visitBranch(op); })
        .Case([&](scf::ForOp loop) { visitFor(loop); })
        .Case([&](scf::WhileOp loop) { visitWhile(loop); })
        .Case([&](scf::ForallOp loop) { visitForall(loop); })
        .Case([&](FusionOp fusion) { visitFusion(fusion); })
        .Case([&](tensor::EmptyOp empty) {
          setAllocated(empty, empty.getDynamicSizes());
        })
        .Case([&](bufferization::AllocTensorOp alloc) {
          if (alloc.getCopy())
            return setLike(alloc.getCopy());
          setAllocated(alloc, alloc.getDynamicSizes());
        })
        .Case([&](tensor::ExtractSliceOp slice) {
          setShape(slice, getKeptSizes(slice));
        })
        .Case([&](tensor::InsertSliceOp insert) {
          assumeShape(insert.getSource(), getKeptSizes(insert));
          setLike(insert.getDest());
        })
        .Case([&](tensor::InsertOp insert) { setLike(insert.getDest()); })
        .Case([&](tensor::CastOp cast) {
          setLike(cast.getSource());
          assumeShape(cast.getSource(), Shape(shapes.at(cast)));
        })
        .Case([&](tensor::DimOp dim) {
          std::optional<int64_t> axis = dim.getConstantIndex();
          if (axis && uint64_t(*axis) < shapes.at(dim.getSource()).size() &&
              !ownDims.contains(dim))
            answers[dim] = shapes.at(dim.getSource())[*axis];
        })
        .Case([&](cf::AssertOp check) {
          auto compare = check.getArg().getDefiningOp<arith::CmpIOp>();
          if (compare && compare.getPredicate() == arith::CmpIPredicate::eq &&
              compare.getLhs().getType().isIndex())
            assumeEqual(compare.getLhs(), compare.getRhs());
        })
        .Default([&](Operation *) {
          for (Value result : op->getResults())
            if (isTensor(result))
              shapes[result] = getOwnShape(result);
        });
  }

  DenseMap<Value, Shape> &shapes;
  DenseSet<Value> &varying;
  DenseMap<Operation *, unsigned> &times;
  DenseMap<Value, SmallVector<Equality, 1>> &equalities;

  DenseMap<Value, Shape> ownShapes;
  DenseSet<Value> ownDims;
  /// What each `tensor.dim` of the input is replaced by.
  llvm::MapVector<Value, OpFoldResult> answers;
  /// Leads from an extent to an equal one that is defined earlier.
  llvm::MapVector<Value, OpFoldResult> leaders;
  DenseMap<Value, unsigned> order;
  unsigned clock = 0;
  unsigned round = 0;
  bool refuted = false;
};

ExtentValues::ExtentValues(func::FuncOp function) {
  Solver(*this).run(function);
}

bool ExtentValues::areEqualAt(Operation *op, const Shape &lhs,
                              const Shape &rhs) const {
  unsigned time = times.at(op);
  auto getLeader = [&](OpFoldResult extent) {
    while (true) {
      auto found = equalities.find(dyn_cast<Value>(extent));
      if (found == equalities.end())
        return extent;
      const Equality *after =
          llvm::partition_point(found->second, [&](const Equality &known) {
            return known.first <= time;
          });
      if (after == found->second.begin() || after[-1].last < time)
        return extent;
      extent = after[-1].leader;
    }
  };
  return llvm::equal(lhs, rhs, [&](OpFoldResult a, OpFoldResult b) {
    return getLeader(a) == getLeader(b);
  });
}
