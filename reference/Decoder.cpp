//===- Decoder.cpp - Turns IR into steps that can be called ---------------===//

#include "reference/Decoder.h"

#include "reference/Ops.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <algorithm>
#include <vector>

using namespace mlir;

namespace raddle::reference {

//===----------------------------------------------------------------------===//
// Slots
//===----------------------------------------------------------------------===//

void transfer(ArrayRef<Slot> from, ArrayRef<Slot> to, ArrayRef<Slot> dead) {
  SmallVector<Bits, 8> bits;
  SmallVector<Array, 2> arrays;
  for (const Slot &slot : from) {
    if (slot.bits)
      bits.push_back(*slot.bits);
    else
      arrays.push_back(slot.read());
  }
  for (const Slot &slot : dead)
    *slot.array = {};
  for (const Slot &slot : llvm::reverse(to)) {
    if (slot.bits)
      *slot.bits = bits.pop_back_val();
    else
      *slot.array = arrays.pop_back_val();
  }
}

Extents Indices::read(size_t lane) const {
  Extents values;
  for (const Bits *slot : slots)
    values.push_back(static_cast<int64_t>(slot[lane]));
  return values;
}

Bits *Decoder::allocateBits(size_t lanes) {
  Bits *bits = scalars.Allocate<Bits>(lanes);
  std::fill_n(bits, lanes, 0);
  return bits;
}

Slot Decoder::allocateSlot(Type type) {
  if (isa<ShapedType>(type))
    return {.array = &arrays.emplace_back(), .last = true};
  return {.bits = allocateBits(maxLanes)};
}

Slot Decoder::getSlot(Value value) {
  auto [entry, isNew] = slots.try_emplace(value);
  if (isNew)
    entry->second = allocateSlot(value.getType());
  return entry->second;
}

Slots Decoder::getSlots(ValueRange values) {
  return llvm::map_to_vector<2>(values, [&](Value v) { return getSlot(v); });
}

Slot Decoder::getUse(OpOperand &use) {
  Slot slot = getSlot(use.get());
  slot.last = lastUses.isLast(use);
  return slot;
}

Slots Decoder::getUses(OperandRange uses) {
  return llvm::map_to_vector<2>(MutableArrayRef(uses.getBase(), uses.size()),
                                [&](OpOperand &use) { return getUse(use); });
}

Indices Decoder::getIndices(ArrayRef<OpFoldResult> indices) {
  Indices result;
  for (OpFoldResult index : indices) {
    if (auto value = dyn_cast<Value>(index)) {
      result.slots.push_back(getBits(value));
    } else {
      Bits *constant = allocateBits(maxLanes);
      std::fill_n(constant, maxLanes,
                  cast<IntegerAttr>(cast<Attribute>(index)).getInt());
      result.slots.push_back(constant);
    }
  }
  return result;
}

Indices Decoder::getIndices(ValueRange indices) {
  return getIndices(llvm::to_vector_of<OpFoldResult>(indices));
}

Step Decoder::release(ArrayRef<Value> values) {
  return [dead = getSlots(values)] {
    transfer({}, {}, dead);
    return success();
  };
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

Step Decoder::refuse(Operation *op, const Twine &reason) {
  fail(op) << "the reference interpreter cannot run '" << op->getName() << "'"
           << reason;
  refused = true;
  return doNothing;
}

static bool isSupported(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type);
      tensor && tensor.getEncoding())
    return false;
  if (isa<TensorType, BaseMemRefType>(type))
    return isElementType(cast<ShapedType>(type).getElementType());
  return isElementType(type);
}

static Type findUnsupportedType(Operation *op) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Region &region : op->getRegions()) {
    for (Block &block : region)
      llvm::append_range(types, block.getArgumentTypes());
  }
  const Type *found = llvm::find_if_not(types, isSupported);
  return found == types.end() ? Type() : *found;
}

static std::string describeUnsupported(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << " on the type " << type;
  return text;
}

Step Decoder::decodeOp(Operation *op) {
  if (Type type = findUnsupportedType(op))
    return refuse(op, describeUnsupported(type));
  for (auto *decode :
       {decodeConstant, decodeControl, decodeElementwise, decodeAffine,
        decodeTensor, decodeLinalg, decodeMemory}) {
    if (Step step = decode(*this, op))
      return step;
  }
  return refuse(op, "");
}

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

namespace {

struct Edge {
  size_t target;
  Slots from;
  Slots to;
  Slots dead;
};

struct DecodedBlock {
  std::vector<Step> steps;
  /// Picks one of `edges`. Null if the last step leaves the region.
  std::function<unsigned()> choose;
  std::vector<Edge> edges;
};

} // namespace

static LogicalResult run(ArrayRef<DecodedBlock> blocks) {
  const DecodedBlock *block = blocks.begin();
  while (true) {
    for (const Step &step : block->steps) {
      if (failed(step()))
        return failure();
    }
    if (!block->choose)
      return success();
    const Edge &edge = block->edges[block->choose()];
    transfer(edge.from, edge.to, edge.dead);
    block = &blocks[edge.target];
  }
}

std::function<unsigned()> Decoder::decodeBranchChoice(Operation *branch) {
  if (isa<cf::BranchOp>(branch))
    return [] { return 0; };
  if (auto op = dyn_cast<cf::CondBranchOp>(branch))
    return [condition = getBits(op.getCondition())] { return !*condition; };
  auto op = cast<cf::SwitchOp>(branch);
  std::map<Bits, unsigned> cases;
  if (DenseIntElementsAttr values = op.getCaseValuesAttr()) {
    for (auto [number, value] : llvm::enumerate(values))
      cases.emplace(value.getZExtValue(), number + 1);
  }
  return [cases, flag = getBits(op.getFlag())] {
    auto found = cases.find(*flag);
    return found == cases.end() ? 0 : found->second;
  };
}

Step Decoder::decodeRegion(Region &region,
                           function_ref<Step(Operation *)> decodeExit) {
  if (region.empty())
    return doNothing;
  DenseMap<Block *, size_t> numbers;
  for (Block &block : region)
    numbers.try_emplace(&block, numbers.size());

  std::vector<DecodedBlock> blocks;
  for (Block &block : region) {
    DecodedBlock &decoded = blocks.emplace_back();
    auto addRelease = [&](ArrayRef<Value> dead) {
      if (!dead.empty())
        decoded.steps.push_back(release(dead));
    };
    addRelease(lastUses.getDeadOnEntry(&block));
    for (Operation &op : llvm::drop_end(block)) {
      decoded.steps.push_back(decodeOp(&op));
      addRelease(lastUses.getDeadAfter(&op));
    }

    Operation *end = &block.back();
    if (Type type = findUnsupportedType(end)) {
      refuse(end, describeUnsupported(type));
    } else if (isa<cf::BranchOp, cf::CondBranchOp, cf::SwitchOp>(end)) {
      decoded.choose = decodeBranchChoice(end);
      for (auto [i, target] : llvm::enumerate(end->getSuccessors())) {
        SuccessorOperands operands =
            cast<BranchOpInterface>(end).getSuccessorOperands(i);
        decoded.edges.push_back(
            {numbers[target], getUses(operands.getForwardedOperands()),
             getSlots(target->getArguments()),
             getSlots(lastUses.getDeadOnEdge(&block, target))});
      }
    } else if (isa<ub::UnreachableOp>(end) || !end->isRegistered()) {
      decoded.steps.push_back(decodeOp(end));
    } else {
      decoded.steps.push_back(decodeExit(end));
    }
  }
  return [blocks = std::move(blocks)] { return run(blocks); };
}

static Step makeTransfer(Slots from, Slots to) {
  return [from = std::move(from), to = std::move(to)] {
    transfer(from, to);
    return success();
  };
}

Step Decoder::decodeRegion(Region &region, ValueRange results) {
  return decodeRegion(region, [&](Operation *yield) {
    return makeTransfer(getUses(yield->getOperands()), getSlots(results));
  });
}

/// Whether the step of `op` serves all lanes.
static bool runsOnLanes(Operation &op) {
  if (isa<tensor::ExtractOp, linalg::IndexOp, linalg::YieldOp, cf::AssertOp,
          affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(op))
    return true;
  return isa_and_present<arith::ArithDialect, math::MathDialect,
                         index::IndexDialect>(op.getDialect()) &&
         llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>);
}

Payload Decoder::decodePayload(Region &region) {
  Payload payload;
  payload.lanes = &laneCounts.emplace_back(1);
  if (llvm::all_of(region.front(), runsOnLanes))
    payload.maxLanes = kMaxLanes;

  // Inside, each scalar from outside goes by a slot that is wide enough.
  SetVector<Value> outside;
  getUsedValuesDefinedAbove(region, outside);
  outside.remove_if([](Value v) { return isa<ShapedType>(v.getType()); });
  Slots narrow = getSlots(outside.getArrayRef());
  llvm::SaveAndRestore restoreLanes(lanes, payload.lanes);
  llvm::SaveAndRestore restoreMaxLanes(maxLanes, payload.maxLanes);
  for (Value value : outside)
    slots.erase(value);
  payload.capture = [narrow, wide = getSlots(outside.getArrayRef()),
                     count = maxLanes] {
    for (auto [from, to] : llvm::zip_equal(narrow, wide))
      std::fill_n(to.bits, count, *from.bits);
    return success();
  };

  getSlots(region.getArguments());
  payload.run = decodeRegion(region, [&](Operation *yield) {
    for (Value value : yield->getOperands())
      payload.yielded.push_back(getBits(value));
    return doNothing;
  });
  for (auto [value, slot] : llvm::zip_equal(outside, narrow))
    slots[value] = slot;
  return payload;
}

Function &Decoder::decodeFunction(func::FuncOp op) {
  auto [entry, isNew] = functions.try_emplace(op);
  Function &function = entry->second;
  if (!isNew)
    return function;
  if (op.isExternal()) {
    refuse(op, ": @" + op.getName() + " has no body");
  } else if (Type type = findUnsupportedType(op)) {
    refuse(op, describeUnsupported(type));
  } else if (failed(prepare(op))) {
    refused = true;
  } else {
    lastUses.analyze(op.getBody());
    function.arguments = getSlots(op.getArguments());
    for (Type type : op.getResultTypes())
      function.results.push_back(allocateSlot(type));
    function.body = decodeRegion(op.getBody(), [&](Operation *exit) {
      return makeTransfer(getUses(exit->getOperands()), function.results);
    });
  }
  return function;
}

} // namespace raddle::reference
