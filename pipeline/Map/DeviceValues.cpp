//===- DeviceValues.cpp - The values that the host does not have ----------===//

#include "pipeline/Map/DeviceValues.h"

#include "dialects/Raddle.h"
#include "mlir/IR/Matchers.h"
#include "pipeline/Analysis/Launches.h"
#include "pipeline/Map/Accesses.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

/// A value that takes more ops than this is computed once, and saved.
static constexpr size_t kMaxRecipe = 64;
/// How many ops are searched for a write to what was loaded.
static constexpr unsigned kMaxSearch = 256;
/// A buffer of so many elements may be kept for a later reader.
static constexpr int64_t kFewElements = 1024;
/// How many loads that it may need later the host reads with those it needs.
static constexpr size_t kMaxCompanions = 16;

/// Returns what `root` and the ops in it use from outside.
static Values getInputs(Operation *root) {
  Values inputs;
  root->walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (op == root || !isWithin(operand, root))
        inputs.insert(operand);
  });
  return inputs;
}

/// Returns the op that is or holds `user` in the block that defines `value`.
static Operation *findAround(Operation *user, Value value) {
  return value.getParentBlock()->findAncestorOpInBlock(*user);
}

bool DeviceValues::containsAny(ValueRange range) const {
  return llvm::any_of(range, [&](Value value) { return contains(value); });
}

bool DeviceValues::isUsedIn(Operation *root) const {
  return !values.empty() &&
         root->walk([&](Operation *op) {
               return WalkResult(failure(containsAny(op->getOperands())));
             })
             .wasInterrupted();
}

void DeviceValues::add(Operation *op) {
  if (auto load = dyn_cast<memref::LoadOp>(op))
    recentLoads.push_back(load);
  for (Value result : op->getResults())
    values[result] = {firstDeferred, checks.size()};
}

void DeviceValues::defer(Operation *op) {
  if (auto check = dyn_cast<cf::AssertOp>(op))
    checks.push_back({check.getArg(), check.getMsgAttr(), check.getLoc()});
  else if (auto store = dyn_cast<memref::StoreOp>(op))
    stores.emplace_back(store.getValue(), store.getMemRef());
  else
    counts.push_back(cast<CountCopyOp>(op).getBytes());
  op->erase();
}

//===----------------------------------------------------------------------===//
// Whether a load can be repeated
//===----------------------------------------------------------------------===//

static bool meet(const Values &lhs, const Values &rhs) {
  return llvm::any_of(lhs, [&](Value value) { return rhs.contains(value); });
}

/// Returns true if `load` would still give the same value just before `user`.
bool DeviceValues::isIntact(memref::LoadOp load, Operation *user) {
  Values origins = findOrigins(load.getMemRef());
  if (state.isCell(load.getMemRef()) || llvm::all_of(origins, isNeverWritten))
    return true;

  SmallVector<Operation *> frees;
  unsigned steps = 0;
  auto isHarmless = [&](Operation *op) {
    if (++steps > kMaxSearch)
      return false;
    if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op))
      return !meet(findWritten(launch, state.getKernel(launch).function),
                   origins);
    if (auto dealloc = dyn_cast<memref::DeallocOp>(op)) {
      if (!meet(findOrigins(dealloc.getMemref()), origins))
        return true;
      frees.push_back(op);
      auto type = dyn_cast<MemRefType>(dealloc.getMemref().getType());
      return op->getBlock() == load->getBlock() && type.hasStaticShape() &&
             type.getNumElements() <= kFewElements;
    }
    return isMemoryEffectFree(op) ||
           llvm::none_of(getAccesses(op), [&](const Access &access) {
             return access.writes && meet(findOrigins(access.buffer), origins);
           });
  };
  Operation *last = findAround(user, load);
  for (Operation *op = load; op != last;) {
    op = op->getNextNode();
    if (op != user && op->walk([&](Operation *inner) {
                          return WalkResult(success(isHarmless(inner)));
                        }).wasInterrupted())
      return false;
  }
  lateFrees.insert_range(frees);
  return true;
}

static void moveBehind(ArrayRef<Operation *> frees, Operation *user) {
  for (Operation *op : frees) {
    Operation *last = op->getBlock()->findAncestorOpInBlock(*user);
    op->moveBefore(last->getNextNode() ? last->getNextNode() : last);
  }
}

bool DeviceValues::isCostly(Value value) const {
  Values recipe;
  recipe.insert(value);
  for (size_t next = 0; next < recipe.size(); ++next) {
    if (recipe.size() > kMaxRecipe)
      return true;
    if (!homes.contains(recipe[next]))
      for (Value input : getInputs(recipe[next].getDefiningOp()))
        if (contains(input))
          recipe.insert(input);
  }
  return false;
}

/// Returns a cell that a launch fills as soon as `value` is defined.
Value DeviceValues::save(Value value) {
  auto frees = std::exchange(lateFrees, {});
  Value cell = state.addCell(value.getType());
  IndexBuilder host(value.getDefiningOp());
  host.setInsertionPointAfterValue(value);
  Kernel kernel = addScalarKernel(host);
  IndexBuilder b = kernel.append();
  memref::StoreOp::create(b, value, cell, ValueRange());
  close(kernel, values.at(value), /*isScalar=*/true, /*maySave=*/false);
  lateFrees = std::move(frees);
  return homes[value] = cell;
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

/// Gives a kernel the values of the host that it uses.
struct DeviceValues::Importer {
  Importer(DeviceValues &owner, Kernel kernel)
      : owner(owner), kernel(kernel),
        builder(&kernel.function.front().front()) {
    mapping.map(kernel.launch.getKernelOperands(),
                kernel.function.getArguments());
  }

  void importInto(Operation *root) {
    for (Value input : getInputs(root))
      if (!isWithin(input, kernel.function))
        get(input, maySave);
    root->walk([&](Operation *op) {
      for (OpOperand &operand : op->getOpOperands())
        operand.set(mapping.lookupOrDefault(operand.get()));
    });
  }

  Value get(Value value, bool maySave = false) {
    if (Value known = mapping.lookupOrNull(value))
      return known;
    Operation *op = value.getDefiningOp();
    if (!owner.contains(value) && !matchPattern(value, m_Constant())) {
      mapping.map(value, kernel.pass(value));
      return mapping.lookup(value);
    }

    if (owner.contains(value)) {
      Value home = owner.homes.lookup(value);
      auto load = dyn_cast<memref::LoadOp>(op);
      if (!home &&
          (load ? meet(findOrigins(load.getMemRef()), written) ||
                      !owner.isIntact(load, kernel.launch)
                : maySave && !isBuffer(value) && owner.isCostly(value)))
        home = owner.save(value);
      if (home) {
        Value cell = get(home);
        mapping.map(value, memref::LoadOp::create(builder, cell, ValueRange()));
        return mapping.lookup(value);
      }
    }
    for (Value input : getInputs(op))
      get(input);
    builder.clone(*op, mapping);
    return mapping.lookup(value);
  }

  DeviceValues &owner;
  Kernel kernel;
  IndexBuilder builder;
  IRMapping mapping;
  /// What the kernel may overwrite while some thread has yet to load it.
  Values written;
  bool maySave = false;
};

Kernel DeviceValues::addScalarKernel(IndexBuilder &host) {
  return state.addKernel(host, "scalars", host.constant(1), /*threads=*/1);
}

void DeviceValues::close(Kernel kernel, Span span, bool isScalar,
                         bool maySave) {
  auto [launch, function] = kernel;
  llvm::BitVector dropped(function.getNumArguments());
  SmallVector<Value> kept;
  for (auto [index, operand] : llvm::enumerate(launch.getKernelOperands())) {
    if (!contains(operand)) {
      kept.push_back(operand);
      continue;
    }
    function.getArgument(index).replaceAllUsesWith(operand);
    dropped.set(index);
  }
  launch.getKernelOperandsMutable().assign(kept);
  (void)function.eraseArguments(dropped);

  Importer importer(*this, kernel);
  importer.maySave = maySave;
  IndexBuilder b = importer.builder;
  Operation *body = &*b.getInsertionPoint();
  // A failure may have left a grid barrier half counted.
  if (armed || launch->hasAttr(kCooperativeAttrName)) {
    state.buildGuard(b);
    guarded.insert(launch);
  }
  for (size_t index = span.begin; index < span.end; ++index)
    cf::AssertOp::create(b, checks[index].loc, checks[index].condition,
                         checks[index].message);
  if (!isScalar && isUsedIn(function))
    importer.written = findWritten(launch, function);

  // Each check goes before the loads that it protects, and those before any
  // write.
  bool isInBody = false;
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(function.front()))) {
    isInBody |= op == body;
    importer.builder.setInsertionPoint(isInBody ? body : op);
    importer.importInto(op);
  }
  moveBehind(lateFrees.takeVector(), launch);
  if (span.begin != span.end)
    watch(kernel);
}

void DeviceValues::feed(Kernel kernel) {
  if (!stores.empty())
    flush(kernel.launch);
  IndexBuilder b(&kernel.function.front().front());
  for (Value bytes : std::exchange(counts, {}))
    state.buildCopyCount(b, bytes);
  close(kernel, {std::exchange(firstDeferred, checks.size()), checks.size()},
        /*isScalar=*/false);
}

void DeviceValues::flush(Operation *before) {
  if (stores.empty() && counts.empty() && firstDeferred == checks.size())
    return;
  IndexBuilder host(before);
  Kernel kernel = addScalarKernel(host);
  IndexBuilder b = kernel.append();
  for (Value bytes : std::exchange(counts, {}))
    state.buildCopyCount(b, bytes);
  for (auto [value, cell] : std::exchange(stores, {}))
    memref::StoreOp::create(b, value, cell, ValueRange());
  close(kernel, {std::exchange(firstDeferred, checks.size()), checks.size()},
        /*isScalar=*/true);
}

void DeviceValues::watch(Kernel kernel) {
  armed = true;
  watched.insert(kernel.launch);
}

void DeviceValues::guard(Kernel kernel) {
  if (!guarded.insert(kernel.launch).second)
    return;
  Importer importer(*this, kernel);
  IndexBuilder b = importer.builder;
  state.buildGuard(b);
  importer.importInto(kernel.function);
}

/// Only now is it known whether any kernel looks for the alarm.
void DeviceValues::finish() {
  if (!state.hasSignal())
    return;
  for (Operation *launch : watched) {
    Kernel kernel = state.getKernel(cast<gpu::LaunchFuncOp>(launch));
    kernel.function.walk([&](cf::AssertOp check) { state.buildAlarm(check); });
    Importer(*this, kernel).importInto(kernel.function);
  }
}

//===----------------------------------------------------------------------===//
// Waits
//===----------------------------------------------------------------------===//

/// Returns `value` as the host can have it just before `user`.
Value DeviceValues::bring(Value value, Operation *user, StringAttr cause) {
  if (!contains(value))
    return value;
  if (Value copy = hostCopies.lookup(value); copy && findAround(user, copy))
    return copy;

  Operation *op = value.getDefiningOp(), *copy = nullptr;
  IndexBuilder b(user);
  b.setLoc(op->getLoc());
  Value home = homes.lookup(value);
  if (auto load = dyn_cast<memref::LoadOp>(op); load && !home) {
    // The later a load is, the more work is queued before its wait.
    Span span = values.at(value);
    bool mayStay = span.begin == span.end && !containsAny(op->getOperands());
    bool isNear = op->getBlock() == user->getBlock();
    bool moves = (!mayStay || isNear) && isIntact(load, user);
    // The host waits for what it has queued before it branches.
    if (!moves && isNear)
      mayStay &= std::none_of(op->getIterator(), user->getIterator(),
                              [](Operation &op) { return op.getNumRegions(); });
    if (!moves && mayStay) {
      op->setAttr(kWaitAttrName, cause);
      values.erase(value);
      return value;
    }
    if (!moves)
      home = save(value);
  }
  if (home) {
    copy = memref::LoadOp::create(b, home, ValueRange());
  } else {
    IRMapping mapping;
    for (Value input : getInputs(op))
      mapping.map(input, bring(input, user, cause));
    copy = b.clone(*op, mapping);
  }
  if (isa<memref::LoadOp>(copy))
    copy->setAttr(kWaitAttrName, cause);

  Value result =
      copy->getResult(home ? 0 : cast<OpResult>(value).getResultNumber());
  value.replaceUsesWithIf(result, [&](OpOperand &use) {
    Operation *around = findAround(use.getOwner(), result);
    return around && !around->isBeforeInBlock(user);
  });
  return hostCopies[value] = result;
}

void DeviceValues::fetch(Operation *user, const Twine &cause) {
  if (!containsAny(user->getOperands()))
    return;
  if (!stores.empty())
    flush(user);
  IndexBuilder b(user);
  StringAttr why = b.getStringAttr(cause);

  // Loads that are queued together share a wait.
  for (memref::LoadOp load : ArrayRef(recentLoads).take_back(kMaxCompanions))
    if (load->getBlock() == user->getBlock() &&
        !containsAny(load->getOperands()) && isIntact(load, user) &&
        contains(load) && values.at(load).begin == values.at(load).end)
      bring(load, user, why);
  recentLoads.clear();

  for (size_t index = std::exchange(firstDeferred, checks.size());
       index < checks.size(); ++index) {
    Check check = checks[index];
    cf::AssertOp::create(b, check.loc, bring(check.condition, user, why),
                         check.message);
  }
  for (Value bytes : std::exchange(counts, {}))
    CountCopyOp::create(b, bring(bytes, user, why));
  for (OpOperand &operand : user->getOpOperands())
    operand.set(bring(operand.get(), user, why));

  for (Operation *op : lateFrees.takeVector())
    if (op->getBlock() == user->getBlock())
      op->moveBefore(user);
    else
      moveBehind(op, user);
}
