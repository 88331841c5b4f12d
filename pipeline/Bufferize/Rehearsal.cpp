//===- Rehearsal.cpp - Runs a program for its use of memory ---------------===//

#include "pipeline/Bufferize/Rehearsal.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Analysis/InPlace.h"
#include "llvm/ADT/StableHashing.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// How many ops and elements a rehearsal may take.
static constexpr int64_t kMaxWork = 1 << 24;

int64_t bufferize::getId(Operation *fusion) {
  auto id = fusion->getAttrOfType<IntegerAttr>(kFusionIdAttrName);
  return id ? id.getInt() : -1;
}

template <typename... Parts>
static uint64_t mix(Parts... parts) {
  return llvm::stable_hash_combine({static_cast<uint64_t>(parts)...});
}

namespace {
struct Memory {
  enum Kind { Temporary, Allocated, Freed, ReadOnly, Argument };
  std::vector<Element> elements;
  Kind kind = Temporary;
  Operation *origin = nullptr;
};

/// Some elements of a memory. A scalar is one of them, with no axes.
struct Array {
  std::shared_ptr<Memory> memory;
  SmallVector<int64_t> shape;
  /// Where each element is, the last axis fastest.
  std::vector<size_t> positions;

  static Array of(ArrayRef<int64_t> shape, std::vector<Element> elements) {
    auto all = llvm::seq(elements.size());
    return {std::make_shared<Memory>(std::move(elements)),
            llvm::to_vector(shape),
            {all.begin(), all.end()}};
  }
  bool isWhole() const {
    return llvm::equal(positions, llvm::seq(memory->elements.size()));
  }
  bool overlaps(const Array &other) const {
    if (memory != other.memory)
      return false;
    DenseSet<size_t> own(positions.begin(), positions.end());
    return llvm::any_of(other.positions,
                        [&](size_t p) { return own.contains(p); });
  }
};

/// Once the outcome is not `Finished`, what is left of the current op runs on
/// harmless values, and no other op does.
class Interpreter {
public:
  Interpreter(const FusionFacts &facts, unsigned seed)
      : facts(facts), seed(seed) {}

  Rehearsal run(func::FuncOp function) {
    constexpr int64_t kExtents[] = {8, 8, 13, 8, 1, 32};
    for (BlockArgument argument : function.getArguments()) {
      auto type = dyn_cast<ShapedType>(argument.getType());
      SmallVector<int64_t> shape(type ? type.getShape() : ArrayRef<int64_t>());
      llvm::replace(shape, ShapedType::kDynamic,
                    kExtents[seed % std::size(kExtents)]);
      Array array = allocate(shape);
      Fact anything = Fact::getUnknown(argument.getType(), false);
      for (auto [index, element] : llvm::enumerate(array.memory->elements))
        element = draw(mix(argument.getArgNumber(), index), anything, !type);
      array.memory->kind = isWritableArgument(function, argument.getArgNumber())
                               ? Memory::Argument
                               : Memory::ReadOnly;
      values[argument] = array;
    }
    finish(function.front().getTerminator(), runBlock(function.front(), {}));
    return std::move(rehearsal);
  }

private:
  bool isRunning() const { return rehearsal.outcome == Rehearsal::Finished; }

  bool require(bool condition) {
    if (!condition && isRunning())
      rehearsal.outcome = Rehearsal::Unsuitable;
    return isRunning();
  }

  void fault(Operation *op, const Twine &message) {
    if (!isRunning())
      return;
    emitError(op->getLoc(), message);
    rehearsal.outcome = Rehearsal::Faulty;
  }

  /// Returns a value of which `fact` holds. Small ones make valid indices.
  int64_t draw(uint64_t key, const Fact &fact, bool isSmall) const {
    uint64_t hash = mix(seed, key);
    if (!fact.range)
      return hash >> 1;
    APInt least = fact.range->umin(), span = fact.range->umax() - least;
    if (isSmall || seed % 3 == 0)
      hash %= 3 + seed % 7;
    APInt value = least + APInt(64, hash).zextOrTrunc(least.getBitWidth());
    if (!span.isAllOnes())
      value = least + (value - least).urem(span + 1);
    value.clearLowBits(std::min(fact.trailingZeros, value.getBitWidth()));
    bool fits = value.uge(least) && value.sge(fact.range->smin()) &&
                value.sle(fact.range->smax());
    return (fits ? value : fact.range->smin()).getSExtValue();
  }

  Array allocate(ArrayRef<int64_t> shape) {
    int64_t count = 1;
    for (int64_t extent : shape)
      count = require(extent >= 0 && extent < kMaxWork && count < kMaxWork)
                  ? count * extent
                  : 0;
    return Array::of(
        shape,
        std::vector<Element>(require((work += count) < kMaxWork) ? count : 0));
  }

  std::vector<Element> read(const Array &array) {
    if (array.memory->kind == Memory::Freed)
      fault(current, "reads a buffer that has been freed");
    work += array.positions.size();
    std::vector<Element> elements;
    for (size_t position : array.positions)
      elements.push_back(array.memory->elements[position]);
    return elements;
  }

  void write(const Array &array, ArrayRef<Element> elements) {
    if (array.memory->kind == Memory::Freed)
      fault(current, "writes a buffer that has been freed");
    if (array.memory->kind == Memory::ReadOnly)
      fault(current, "writes a read-only buffer");
    if (require(elements.size() == array.positions.size()))
      for (auto [position, element] : llvm::zip(array.positions, elements))
        array.memory->elements[position] = element;
  }

  Array copyOf(const Array &array) {
    return Array::of(array.shape, read(array));
  }
  Array get(Value value) const { return values.at(value); }
  SmallVector<Array> getAll(ValueRange range) const {
    return llvm::map_to_vector(range, [&](Value value) { return get(value); });
  }
  void setScalar(Value value, Element element) {
    values[value] = Array::of({}, {element});
  }

  int64_t getInteger(OpFoldResult value) {
    if (auto attr = dyn_cast<Attribute>(value))
      return cast<IntegerAttr>(attr).getInt();
    Element element = values.at(cast<Value>(value)).memory->elements.front();
    return require(element.has_value()) ? *element : 0;
  }
  template <typename Range>
  SmallVector<int64_t> getIntegers(const Range &range) {
    return llvm::map_to_vector(range,
                               [&](auto value) { return getInteger(value); });
  }

  Array getWindow(const Array &array, ArrayRef<int64_t> offsets,
                  ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides) {
    std::vector<size_t> indices{0};
    for (auto [extent, offset, size, stride] :
         llvm::zip_equal(array.shape, offsets, sizes, strides)) {
      std::vector<size_t> longer;
      require(size >= 0 && size <= extent);
      for (size_t index : indices)
        for (int64_t step = 0; isRunning() && step < size; ++step)
          if (uint64_t at = offset + uint64_t(step) * stride;
              require(at < uint64_t(extent)))
            longer.push_back(index * extent + at);
      indices = isRunning() ? longer : std::vector<size_t>();
    }
    for (size_t &index : indices)
      index = array.positions[index];
    return {array.memory, llvm::to_vector(sizes), indices};
  }

  Array getElement(const Array &array, ValueRange indices) {
    SmallVector<int64_t> ones(indices.size(), 1);
    return getWindow(array, getIntegers(indices), ones, ones);
  }

  template <typename SliceOp>
  Array getSlice(const Array &array, SliceOp op) {
    SmallVector<int64_t> sizes = getIntegers(op.getMixedSizes());
    Array slice = getWindow(array, getIntegers(op.getMixedOffsets()), sizes,
                            getIntegers(op.getMixedStrides()));
    llvm::SmallBitVector dropped = op.getDroppedDims();
    slice.shape.clear();
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (!dropped[axis])
        slice.shape.push_back(size);
    return slice;
  }

  Array getConstant(Attribute attr) {
    auto table = dyn_cast<ElementsAttr>(attr);
    Array array = allocate(table ? table.getShapedType().getShape()
                                 : ArrayRef<int64_t>());
    auto dense = dyn_cast<DenseElementsAttr>(attr);
    for (auto [index, element] : llvm::enumerate(array.memory->elements)) {
      Attribute item = dense ? dense.getValues<Attribute>()[index] : attr;
      auto integer = dyn_cast<IntegerAttr>(item);
      element = integer ? integer.getValue().getSExtValue()
                        : mix(hash_value(item), dense ? 0 : index) >> 1;
    }
    array.memory->kind = Memory::ReadOnly;
    return array;
  }

  /// Integers are computed by their ops' folders, and the rest are hashes.
  void runScalarOp(Operation *op) {
    SmallVector<Attribute> operands;
    uint64_t hash = hash_value(op->getName().getStringRef());
    for (Value operand : op->getOperands()) {
      Element element = get(operand).memory->elements.front();
      if (!element) {
        for (Value result : op->getResults())
          setScalar(result, std::nullopt);
        return;
      }
      hash = mix(hash, *element);
      if (Type type = operand.getType(); type.isIntOrIndex())
        operands.push_back(IntegerAttr::get(
            type, APInt(ConstantIntRanges::getStorageBitwidth(type), *element,
                        /*isSigned=*/true)));
    }
    if (operands.empty() || operands.size() < op->getNumOperands() ||
        !op->getResult(0).getType().isIntOrIndex()) {
      for (Value result : op->getResults())
        setScalar(result,
                  draw(hash, Fact::getUnknown(result.getType(), false), false));
      return;
    }

    // A folder may change its op, or look at those that define its operands.
    Block constants;
    OpBuilder builder = OpBuilder(op->getContext());
    builder.setInsertionPointToEnd(&constants);
    Operation *copy = op->clone();
    for (auto [index, attr] : llvm::enumerate(operands))
      copy->setOperand(index, arith::ConstantOp::create(builder, op->getLoc(),
                                                        cast<TypedAttr>(attr)));
    SmallVector<OpFoldResult> folded;
    if (require(succeeded(builder.insert(copy)->fold(operands, folded)) &&
                !folded.empty())) {
      for (auto [result, value] : llvm::zip_equal(op->getResults(), folded)) {
        std::optional<int64_t> integer = getConstantIntValue(value);
        setScalar(result, require(integer.has_value()) ? integer : 0);
      }
    }
  }

  void runFusion(FusionOp fusion) {
    int64_t id = getId(fusion);

    Element digest = id;
    auto absorb = [&](Value source) {
      for (Element element : read(get(source)))
        digest =
            digest && element ? Element(mix(*digest, *element)) : std::nullopt;
    };
    llvm::for_each(fusion.getInputs(), absorb);
    visitUsedValuesDefinedAbove(fusion->getRegions(),
                                [&](OpOperand *use) { absorb(use->get()); });
    rehearsal.steps[id].push_back({fusion, digest});

    for (auto [index, output] : llvm::enumerate(fusion.getOutputsMutable())) {
      Array target = allocate(getIntegers(fusion.getMixedExtents(output)));
      for (auto [position, element] : llvm::enumerate(target.memory->elements))
        if (digest)
          element =
              draw(mix(*digest, index, position), facts.at(id)[index], false);
      if (fusion.getNumResults() != 0) {
        values[fusion.getResult(index)] = target;
        continue;
      }
      Array buffer = get(output.get());
      if (buffer.shape != target.shape)
        fault(fusion, "writes a buffer of the wrong shape");
      for (OpOperand &other :
           fusion->getOpOperands().take_front(output.getOperandNumber()))
        if (Array array = get(other.get());
            buffer.overlaps(array) && !(array.positions == buffer.positions &&
                                        fusion.mayOverwrite(other, output)))
          fault(fusion,
                "writes a buffer that overlaps another of its operands");
      write(buffer, read(target));
    }
  }

  void runForall(scf::ForallOp forall) {
    SmallVector<SmallVector<Array>> points(1);
    for (auto [first, end, step] :
         llvm::zip_equal(getIntegers(forall.getMixedLowerBound()),
                         getIntegers(forall.getMixedUpperBound()),
                         getIntegers(forall.getMixedStep()))) {
      for (SmallVector<Array> &point : std::exchange(points, {})) {
        for (int64_t at = first;
             at < end && require(step > 0 && (work += 64) < kMaxWork);
             at += step) {
          points.push_back(point);
          points.back().push_back(Array::of({}, {at}));
        }
      }
    }
    // A race between two iterations shows in one order or in the other.
    if (seed % 2 == 1)
      std::reverse(points.begin(), points.end());

    for (auto [result, init] :
         llvm::zip(forall.getResults(), forall.getOutputs()))
      values[result] = copyOf(get(init));
    for (SmallVector<Array> &point : points) {
      point.append(getAll(forall.getOutputs()));
      runBlock(*forall.getBody(), point);
      for (auto insert : forall.getTerminator()
                             .getBody()
                             ->getOps<tensor::ParallelInsertSliceOp>())
        if (isRunning())
          write(getSlice(get(insert.getTiedOpResult()), insert),
                read(get(insert.getSource())));
    }
  }

  SmallVector<Array> runFor(scf::ForOp loop) {
    SmallVector<Array> carried = getAll(loop.getInitArgs());
    int64_t first = getInteger(loop.getLowerBound());
    int64_t end = getInteger(loop.getUpperBound()),
            step = getInteger(loop.getStep());
    require(step > 0 && (!loop.getUnsignedCmp() || (first >= 0 && end >= 0)));
    for (int64_t at = first; at < end && isRunning(); at += step) {
      carried.insert(carried.begin(), Array::of({}, {at}));
      carried = runBlock(*loop.getBody(), carried);
    }
    return carried;
  }

  SmallVector<Array> runWhile(scf::WhileOp loop) {
    for (SmallVector<Array> carried = getAll(loop.getInits()); isRunning();) {
      carried = runBlock(*loop.getBeforeBody(), carried);
      if (!isRunning())
        break;
      carried.erase(carried.begin());
      if (!getInteger(loop.getConditionOp().getCondition()))
        return carried;
      carried = runBlock(*loop.getAfterBody(), carried);
    }
    return {};
  }

  SmallVector<Array> runRegion(Region &region) {
    return region.empty() ? SmallVector<Array>() : runBlock(region.front(), {});
  }

  void runAlloc(Operation *op, ValueRange dynamicSizes) {
    Value result = op->getResult(0);
    Array array = allocate(getIntegers(
        getMixedValues(cast<ShapedType>(result.getType()).getShape(),
                       dynamicSizes, op->getContext())));
    if (isa<memref::AllocOp>(op) && !op->getParentOfType<scf::ForallOp>()) {
      array.memory->kind = Memory::Allocated;
      array.memory->origin = op;
      allocations.push_back(array.memory);
    }
    values[result] = array;
  }

  void runOp(Operation *op) {
    auto set = [&](ArrayRef<Array> results) {
      for (auto [result, array] : llvm::zip(op->getResults(), results))
        values[result] = array;
    };
    auto first = [&] { return get(op->getOperand(0)); };
    auto second = [&] { return get(op->getOperand(1)); };
    TypeSwitch<Operation *>(op)
        .Case([&](FusionOp fusion) { runFusion(fusion); })
        .Case([&](scf::ForallOp forall) { runForall(forall); })
        .Case([&](scf::ForOp loop) { set(runFor(loop)); })
        .Case([&](scf::WhileOp loop) { set(runWhile(loop)); })
        .Case([&](scf::IfOp branch) {
          set(runRegion(
              op->getRegion(getInteger(branch.getCondition()) ? 0 : 1)));
        })
        .Case([&](scf::IndexSwitchOp branch) {
          ArrayRef<int64_t> cases = branch.getCases();
          const int64_t *found = llvm::find(cases, getInteger(branch.getArg()));
          set(runRegion(found == cases.end()
                            ? branch.getDefaultRegion()
                            : branch.getCaseRegions()[found - cases.begin()]));
        })
        .Case([&](cf::AssertOp check) { require(getInteger(check.getArg())); })
        .Case([&](arith::ConstantOp constant) {
          set(getConstant(constant.getValue()));
        })
        .Case([&](memref::GetGlobalOp global) {
          set(getConstant(
              SymbolTable::lookupNearestSymbolFrom<memref::GlobalOp>(
                  op, global.getNameAttr())
                  .getInitialValueAttr()));
        })
        .Case([&](arith::SelectOp select) {
          set(get(getInteger(select.getCondition()) ? select.getTrueValue()
                                                    : select.getFalseValue()));
        })
        .Case([&](bufferization::AllocTensorOp alloc) {
          alloc.getCopy() ? set(first())
                          : runAlloc(op, alloc.getDynamicSizes());
        })
        .Case<tensor::EmptyOp, memref::AllocOp, memref::AllocaOp>(
            [&](auto alloc) { runAlloc(op, alloc.getDynamicSizes()); })
        .Case([&](memref::DeallocOp) {
          Memory &memory = *first().memory;
          if (memory.kind != Memory::Allocated &&
              !op->getParentOfType<scf::ForallOp>())
            fault(op, "frees a buffer that it does not own");

          memory.kind = Memory::Freed;
        })
        .Case([&](memref::CopyOp) {
          if (first().overlaps(second()) || first().shape != second().shape)
            fault(op, "copies between buffers that overlap or differ in shape");
          write(second(), read(first()));
        })
        .Case([&](memref::ExtractAlignedPointerAsIndexOp) {
          setScalar(op->getResult(0),
                    reinterpret_cast<intptr_t>(first().memory.get()));
        })
        .Case([&](bufferization::ToTensorOp) { set(copyOf(first())); })
        .Case<tensor::CastOp, memref::CastOp>([&](auto cast) {
          require(succeeded(
              verifyCompatibleShape(first().shape, cast.getType().getShape())));
          set(first());
        })
        .Case<tensor::DimOp, memref::DimOp>([&](auto dim) {
          if (size_t axis = getInteger(dim.getIndex());
              require(axis < first().shape.size()))
            setScalar(dim, first().shape[axis]);
        })
        .Case<tensor::ExtractSliceOp, memref::SubViewOp>(
            [&](auto slice) { set(getSlice(first(), slice)); })
        .Case([&](memref::CollapseShapeOp collapse) {
          Array joined = first();
          joined.shape.assign(collapse.getResultType().getRank(), 1);
          for (auto [extent, group] : llvm::zip_equal(
                   joined.shape, collapse.getReassociationIndices()))
            for (int64_t axis : group)
              extent *= first().shape[axis];
          set(joined);
        })
        .Case<tensor::ExtractOp, memref::LoadOp>([&](auto load) {
          set(Array::of({}, read(getElement(first(), load.getIndices()))));
        })
        .Case([&](memref::StoreOp store) {
          write(getElement(second(), store.getIndices()), read(first()));
        })
        .Case([&](tensor::InsertOp insert) {
          set(copyOf(second()));
          write(getElement(get(insert), insert.getIndices()), read(first()));
        })
        .Case([&](tensor::InsertSliceOp insert) {
          set(copyOf(second()));
          write(getSlice(get(insert), insert), read(first()));
        })
        .Default([&](Operation *) {
          if (op->getNumResults() == 0 || op->getNumRegions() != 0 ||
              llvm::any_of(op->getOperandTypes(), llvm::IsaPred<ShapedType>))
            return fault(op, "the verifier cannot run this op");
          runScalarOp(op);
        });
  }

  /// Returns the operands of the terminator.
  SmallVector<Array> runBlock(Block &block, ArrayRef<Array> arguments) {
    for (auto [argument, array] : llvm::zip(block.getArguments(), arguments))
      values[argument] = array;
    for (Operation &op : block.without_terminator())
      if (require((work += 64) < kMaxWork))
        runOp(current = &op);
    current = block.getTerminator();
    return require(++work < kMaxWork) ? getAll(current->getOperands())
                                      : SmallVector<Array>();
  }

  void finish(Operation *exit, ArrayRef<Array> results) {
    for (auto [array, type] : llvm::zip(results, exit->getOperandTypes())) {
      std::vector<Element> &result = rehearsal.results.emplace_back(
          array.shape.begin(), array.shape.end());
      llvm::append_range(result, read(array));
      if (!isa<MemRefType>(type))
        continue;
      Memory::Kind kind = std::exchange(array.memory->kind, Memory::Temporary);
      if ((kind != Memory::Allocated && kind != Memory::Argument) ||
          !array.isWhole())
        fault(exit, "returns a buffer that the caller cannot own");
    }
    bool isBufferized =
        llvm::none_of(exit->getOperandTypes(), llvm::IsaPred<TensorType>);
    for (const std::shared_ptr<Memory> &memory : allocations)
      if (memory->kind == Memory::Allocated && isBufferized)
        fault(memory->origin, "is never freed");
  }

  const FusionFacts &facts;
  unsigned seed;
  Rehearsal rehearsal;
  DenseMap<Value, Array> values;
  std::vector<std::shared_ptr<Memory>> allocations;
  Operation *current = nullptr;
  int64_t work = 0;
};
} // namespace

Rehearsal bufferize::rehearse(func::FuncOp function, const FusionFacts &facts,
                              unsigned seed) {
  return Interpreter(facts, seed).run(function);
}
