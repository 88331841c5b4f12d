//===- Conditionals.cpp - Control flow as nodes of a CUDA graph -----------===//
//
// The host goes once through each body of a raddle.conditional, and what it
// launches there is recorded. So nothing that changes from trip to trip can be
// a parameter: it lives in a cell, a buffer as its address.
//
//   for %i = %a to %b {          store %a, i; store %a < %b, go
//     launch @k(%i)        =>    raddle.conditional while go {
//   }                              %i = load i; launch @k(%i)
//                                  store %i + 1, i; store %i + 1 < %b, go }
//
// DeviceValues then moves those loads and stores into kernels.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Map/Conditionals.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Map/PersistentKernel.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

/// The most launches that one may become for the sake of its tensor maps.
static constexpr size_t kMaxChoices = 9;

Cells::Cells(ValueRange values, Outlook &outlook, DeviceState &state) {
  for (Value value : values) {
    Parcel parcel(value, outlook.scope,
                  [&](Value part) { return outlook.isKnown(part); });
    parcels.emplace_back(
        parcel, llvm::map_to_vector<1>(parcel.getTypes(), [&](Type type) {
          return state.addCell(type);
        }));
  }
}

void Cells::store(IndexBuilder &b, ValueRange values) const {
  for (auto [entry, value] : llvm::zip_equal(parcels, values))
    for (auto [scalar, cell] :
         llvm::zip_equal(entry.first.pack(b, value), entry.second))
      memref::StoreOp::create(b, scalar, cell, ValueRange());
}

SmallVector<Value> Cells::load(IndexBuilder &b) const {
  SmallVector<Value> values;
  for (const auto &[parcel, cells] : parcels)
    values.push_back(
        parcel.unpack(b, llvm::map_to_vector(cells, [&](Value cell) -> Value {
                        return memref::LoadOp::create(b, cell, ValueRange());
                      })));
  return values;
}

void control::passThroughCells(ArrayRef<OpResult> results, Outlook &outlook,
                               DeviceState &state) {
  if (results.empty())
    return;
  Cells cells(SmallVector<Value>(results), outlook, state);
  for (Region &region : outlook.scope->getRegions()) {
    Operation *yield = region.front().getTerminator();
    IndexBuilder b(yield);
    cells.store(b, llvm::map_to_vector(results, [&](OpResult result) {
                  return yield->getOperand(result.getResultNumber());
                }));
  }
  IndexBuilder b(outlook.scope);
  b.setInsertionPointAfter(outlook.scope);
  for (auto [result, value] : llvm::zip_equal(results, cells.load(b)))
    Value(result).replaceAllUsesWith(value);
}

//===----------------------------------------------------------------------===//
// What a graph can hold
//===----------------------------------------------------------------------===//

/// Launches `bound` blocks, of which those that were not asked for end at once.
static void launchForBound(Kernel kernel, Value bound) {
  auto [launch, function] = kernel;
  IndexBuilder host(launch);
  Value blocks = launch.getGridSizeX();
  bound = host.min(host.max(bound, host.constant(1)), host.constant(INT32_MAX));
  host.check(host.less(host.sub(blocks, host.constant(1)), bound),
             "this operation is too large for one launch");
  launch.getGridSizeXMutable().assign(bound);

  blocks = kernel.pass(blocks);
  function.walk([&](gpu::GridDimOp op) { op.replaceAllUsesWith(blocks); });
  IndexBuilder b(&function.front().front());
  enterIf(b, arith::CmpIOp::create(b, arith::CmpIPredicate::uge,
                                   gpu::BlockIdOp::create(b, gpu::Dimension::x),
                                   blocks));
  NVVM::Exit::create(b);
}

/// Returns the buffers of the host of which `buffer` is one, or none if it may
/// differ from them in more than its address.
static Values findChoices(Value buffer, Outlook &outlook) {
  auto type = dyn_cast<MemRefType>(buffer.getType());
  if (!type || !type.getLayout().isIdentity())
    return {};
  for (unsigned axis = 0; axis < type.getRank(); ++axis) {
    OpFoldResult extent = findExtent(buffer, axis);
    if (type.isDynamicDim(axis) &&
        (!extent ||
         (isa<Value>(extent) && !outlook.isKnown(cast<Value>(extent)))))
      return {};
  }
  Values origins;
  for (Value origin : findOrigins(buffer, outlook.scope)) {
    if (outlook.isKnown(origin))
      origins.insert(origin);
    else
      origins.insert_range(findOrigins(origin));
  }
  if (origins.size() > kMaxChoices ||
      !llvm::all_of(origins, [&](Value one) { return outlook.isKnown(one); }))
    return {};
  return origins;
}

/// A tensor map has its address built in, so a launch on buffers that take
/// turns becomes a branch between one launch for each.
static void launchForEachChoice(Kernel kernel, Outlook &outlook,
                                DeviceState &state) {
  Values operands = kernel.getMapOperands();
  const auto *open = llvm::find_if(
      operands, [&](Value operand) { return !outlook.isKnown(operand); });
  if (open == operands.end())
    return;
  Value buffer = *open;
  Values choices = findChoices(buffer, outlook);
  IndexBuilder b(kernel.launch), outside(outlook.scope);
  for (Value choice : choices) {
    scf::IfOp branch;
    if (choice != choices.back()) {
      branch = scf::IfOp::create(
          b,
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                getAddress(b, buffer), getAddress(b, choice)),
          /*withElseRegion=*/true);
      b.setInsertionPoint(branch.thenYield());
    }
    auto type = cast<MemRefType>(buffer.getType());
    SmallVector<Value> sizes;
    for (unsigned axis = 0; axis < type.getRank(); ++axis)
      if (type.isDynamicDim(axis))
        sizes.push_back(outside.materialize(findExtent(buffer, axis)));
    Kernel copy = state.clone(b, kernel);
    copy.launch->replaceUsesOfWith(
        buffer, choice.getType() == type
                    ? choice
                    : buildDenseView(outside, type, choice, sizes));
    launchForEachChoice(copy, outlook, state);
    if (branch)
      b.setInsertionPoint(branch.elseYield());
  }
  kernel.launch.erase();
}

StringRef control::prepareForGraph(Outlook &outlook, DeviceState &state) {
  SmallVector<Kernel> heavy;
  outlook.scope->walk([&](gpu::LaunchFuncOp launch) {
    if (Kernel kernel = state.getKernel(launch); Step(kernel).isHeavy)
      heavy.push_back(kernel);
  });
  for (Kernel kernel : heavy) {
    Value bytes = kernel.launch.getDynamicSharedMemorySize();
    if (bytes && !outlook.isKnown(bytes))
      return "the shared memory of one of its kernels changes";
    if (!outlook.getBound(kernel.launch.getGridSizeX()))
      return "the grid of a heavy kernel in it has no bound";
    size_t versions = 1;
    for (Value operand : kernel.getMapOperands())
      if (!outlook.isKnown(operand))
        versions *= findChoices(operand, outlook).size();
    if (versions == 0 || versions > kMaxChoices)
      return "it needs a tensor map whose address or shape changes";
  }
  for (Kernel kernel : heavy) {
    if (Value blocks = kernel.launch.getGridSizeX(); !outlook.isKnown(blocks))
      launchForBound(kernel, outlook.getBound(blocks));
    launchForEachChoice(kernel, outlook, state);
  }
  return {};
}

//===----------------------------------------------------------------------===//
// Loops and branches
//===----------------------------------------------------------------------===//

namespace {
class Converter {
public:
  Converter(Outlook &outlook, DeviceState &state)
      : outlook(outlook), state(state), b(outlook.scope),
        selector(state.addCell(b.getI32Type())) {}

  void convert(scf::ForOp loop);
  void convert(scf::WhileOp loop);
  void convertBranch(Operation *branch);

private:
  ConditionalOp addConditional(StringRef kind, unsigned numBodies);
  /// Moves the ops of `block` here, and returns its terminator's operands.
  SmallVector<Value> inlineBlock(Block &block, ValueRange arguments);
  void select(Value choice);
  void finish(const Cells &results);

  Outlook &outlook;
  DeviceState &state;
  IndexBuilder b;
  Value selector;
};
} // namespace

/// Leaves the builder in the first body.
ConditionalOp Converter::addConditional(StringRef kind, unsigned numBodies) {
  auto conditional =
      ConditionalOp::create(b, kind, selector, state.getSignal(), numBodies);
  for (Region &body : llvm::reverse(conditional.getBodies())) {
    b.createBlock(&body);
    b.setInsertionPoint(raddle::YieldOp::create(b));
  }
  return conditional;
}

SmallVector<Value> Converter::inlineBlock(Block &block, ValueRange arguments) {
  for (auto [argument, value] :
       llvm::zip_equal(block.getArguments(), arguments))
    argument.replaceAllUsesWith(value);
  b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                       block.getOperations(), block.begin(),
                                       std::prev(block.end()));
  return block.back().getOperands();
}

void Converter::select(Value choice) {
  if (choice.getType().isInteger(1))
    choice = b.createOrFold<arith::ExtUIOp>(b.getI32Type(), choice);
  memref::StoreOp::create(b, choice, selector, ValueRange());
}

void Converter::finish(const Cells &results) {
  b.setInsertionPoint(outlook.scope);
  outlook.scope->replaceAllUsesWith(results.load(b));
  outlook.scope->erase();
}

void Converter::convert(scf::ForOp loop) {
  Cells counter(loop.getInductionVar(), outlook, state);
  Cells carried(loop.getRegionIterArgs(), outlook, state);
  auto goOn = [&](Value next, ValueRange values) {
    counter.store(b, next);
    carried.store(b, values);
    select(arith::CmpIOp::create(b,
                                 loop.getUnsignedCmp()
                                     ? arith::CmpIPredicate::ult
                                     : arith::CmpIPredicate::slt,
                                 next, loop.getUpperBound()));
  };
  goOn(loop.getLowerBound(), loop.getInitArgs());
  addConditional("while", 1);
  SmallVector<Value> arguments = counter.load(b);
  llvm::append_range(arguments, carried.load(b));
  SmallVector<Value> yielded = inlineBlock(*loop.getBody(), arguments);
  goOn(b.add(arguments.front(), loop.getStep()), yielded);
  finish(carried);
}

void Converter::convert(scf::WhileOp loop) {
  Block &test = *loop.getBeforeBody(), &body = *loop.getAfterBody();
  Cells results(loop.getResults(), outlook, state);
  auto decide = [&](ValueRange outcome) {
    results.store(b, outcome.drop_front());
    select(outcome.front());
  };

  // A test that launches nothing is simply made twice: ahead, and after a trip.
  if (!test.walk([](Operation *op) {
             return WalkResult(
                 failure(isa<gpu::LaunchFuncOp, memref::CopyOp>(op)));
           })
           .wasInterrupted()) {
    Region copy;
    IRMapping mapping;
    loop.getBefore().cloneInto(&copy, mapping);
    decide(inlineBlock(copy.front(), loop.getInits()));
    addConditional("while", 1);
    decide(inlineBlock(test, inlineBlock(body, results.load(b))));
    copy.dropAllReferences();
    return finish(results);
  }

  Cells carried(test.getArguments(), outlook, state);
  carried.store(b, loop.getInits());
  select(arith::ConstantIntOp::create(b, 1, 32));
  addConditional("while", 1);
  SmallVector<Value> outcome = inlineBlock(test, carried.load(b));
  if (llvm::all_of(body.without_terminator(),
                   [](Operation &op) { return isPure(&op); })) {
    SmallVector<Value> next = inlineBlock(body, ArrayRef(outcome).drop_front());
    decide(outcome);
    carried.store(b, next);
  } else {
    decide(outcome);
    addConditional("if", 1);
    carried.store(b, inlineBlock(body, results.load(b)));
  }
  finish(results);
}

void Converter::convertBranch(Operation *branch) {
  Cells results(branch->getResults(), outlook, state);
  Value choice = branch->getOperand(0);
  SmallVector<Region *> sides;
  for (Region &region : branch->getRegions())
    if (!region.empty())
      sides.push_back(&region);
  // The default of a switch is its first region.
  auto choices = dyn_cast<scf::IndexSwitchOp>(branch);
  if (choices) {
    choice = arith::ConstantIntOp::create(b, 0, 32);
    for (auto [index, label] : llvm::enumerate(choices.getCases()))
      choice = arith::SelectOp::create(
          b,
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, choices.getArg(),
                                b.constant(label)),
          arith::ConstantIntOp::create(b, index + 1, 32), choice);
  }
  select(choice);
  ConditionalOp conditional =
      addConditional(choices ? "switch" : "if", sides.size());
  for (auto [side, body] : llvm::zip_equal(sides, conditional.getBodies())) {
    b.setInsertionPoint(body.front().getTerminator());
    results.store(b, inlineBlock(side->front(), {}));
  }
  finish(results);
}

void control::makeConditional(Outlook &outlook, DeviceState &state) {
  Converter converter(outlook, state);
  if (auto loop = dyn_cast<scf::ForOp>(outlook.scope))
    converter.convert(loop);
  else if (auto loop = dyn_cast<scf::WhileOp>(outlook.scope))
    converter.convert(loop);
  else
    converter.convertBranch(outlook.scope);
}
