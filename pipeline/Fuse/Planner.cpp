//===- Planner.cpp - Divides a block's tensor ops among kernels -----------===//
//
// Priority fusion, after XLA's: every op starts as a kernel of its own, and the
// merges that save the most modelled time are made first. There are two kinds:
//
//   join       two kernels become one, in the place of the later: a producer
//              and a consumer, or two readers of one tensor;
//   recompute  every consumer of a kernel takes a copy of its ops.
//
// Before all that, a reduction takes in the pads and transposes that it alone
// reads: once joined to their own producers, they could go no further. And when
// no such merge is left, kernels that share nothing are joined too, for the
// launch that it saves: neighbours, and tiny ones that wait for no other.
//
// A round makes the best merges that do not touch one another, then looks again
// around the kernels that changed. Kernels have a bounded size, so the number
// of rounds is bounded, and the time is linear in the block.
//
// Work moves down, so that it stays below the checks that guard it. Only a
// pointwise consumer or a tiny kernel moves up, and past no check.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Fuse/Planner.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "pipeline/Analysis/Estimates.h"

using namespace mlir;
using namespace raddle;

/// How many readers of a tensor a kernel considers, and is recomputed in.
static constexpr size_t kMaxReaders = 8;
/// The elements of a result that may as well be computed long before its use.
static constexpr double kTiny = 1 << 14;
static constexpr int kNever = std::numeric_limits<int>::max();

namespace {

struct Group : PlacedKernel {
  int position;
  bool changed = true;

  bool isDead() const { return kernel.roots.empty(); }
  bool onlyMoves() const {
    return !kernel.hasReduction && llvm::all_of(kernel.ops, [](Operation *op) {
      auto generic = dyn_cast<linalg::GenericOp>(op);
      return generic ? llvm::hasSingleElement(*generic.getBody())
                     : !isa<tensor::ConcatOp>(op);
    });
  }
  SmallVector<Operation *> getMembers() const {
    return llvm::filter_to_vector(kernel.ops, [](Operation *op) {
      return !isView(op) && !isRematerialized(op);
    });
  }
};

/// New kernels for some groups. One with no roots ends its group.
struct Merge {
  SmallVector<std::pair<Group *, Kernel>, 0> updates;
  double savedSeconds = 0;
  /// Other groups that have to stay where they are.
  SmallVector<Group *, 0> anchors = {};
  /// If not empty: why it cannot be made.
  StringRef refusal;

  static Merge refuse(StringRef why) { return {{}, 0, {}, why}; }

  void replace(Group *group, Kernel kernel) {
    if (group->kernel.isAttention)
      refusal = "attention takes only views before it, and pointwise ops after";
    if (refusal.empty())
      refusal = kernel.refusal;
    savedSeconds += group->kernel.seconds - kernel.seconds;
    updates.emplace_back(group, std::move(kernel));
  }
};

enum class Stage { Views, Relatives, Strangers };

class Planner {
public:
  Planner(Block &block, const Extents &extents);

  SmallVector<PlacedKernel, 0> run(const DenseMap<Value, Kernel> &attentions);

private:
  void findOverwrites(Operation &top);
  int findOtherUse(Value tensor);
  void seed(const DenseMap<Value, Kernel> &attentions);
  void index();
  bool canMoveDown(const Group &group, int position) const;
  double getSizeIfTinyAndFree(const Group &group) const;
  bool canMoveUp(const Group &group, const Group &target);
  Merge join(Group *first, Group *second);
  Merge recompute(Group *producer);
  SmallVector<Merge, 0> findMerges(Stage stage);
  void mergeAll(Stage stage);

  Block &block;
  const Extents &extents;
  DenseMap<Operation *, int> positions;
  /// Where a tensor is first used by an op that is in no kernel.
  DenseMap<Value, int> otherUses;
  /// Where a tensor is the destination of an insertion or starts a loop.
  DenseMap<Value, SmallVector<int>> overwrites;
  /// Where an op holds a check.
  SmallVector<int> checks;
  /// In the order of their places.
  SmallVector<Group, 0> groups;
  DenseMap<Value, Group *> writers;
  DenseMap<Value, SmallVector<Group *>> readers;
};

} // namespace

Planner::Planner(Block &block, const Extents &extents)
    : block(block), extents(extents) {
  for (auto [position, op] : llvm::enumerate(block)) {
    positions[&op] = position;
    if (!isFusible(&op))
      findOverwrites(op);
    if (isa<cf::AssertOp>(op) || (!isFusible(&op) && op.getNumRegions() != 0))
      checks.push_back(position);
  }
}

void Planner::findOverwrites(Operation &top) {
  auto record = [&](ValueRange destinations) {
    for (Value destination : destinations)
      overwrites[stripViews(destination)].push_back(positions.at(&top));
  };
  if (auto loop = dyn_cast<LoopLikeOpInterface>(top))
    record(loop.getInits());
  else if (auto insertion = dyn_cast<DestinationStyleOpInterface>(top))
    record(insertion.getDpsInits());
}

int Planner::findOtherUse(Value tensor) {
  int first = kNever;
  for (Operation *user : tensor.getUsers()) {
    Operation *top = block.findAncestorOpInBlock(*user);
    if (isView(top) ? findOtherUse(top->getResult(0)) != kNever
                    : !isFusible(top))
      first = std::min(first, positions.at(top));
  }
  return first;
}

/// Makes a group of each op whose results are needed.
void Planner::seed(const DenseMap<Value, Kernel> &attentions) {
  DenseSet<Value> read;
  for (Operation &op : llvm::reverse(block)) {
    if (!isFusible(&op))
      continue;
    SmallVector<Value> roots;
    for (Value result : op.getResults())
      if ((otherUses[result] = findOtherUse(result)) != kNever ||
          read.contains(result) || attentions.contains(result))
        roots.push_back(result);
    if (roots.empty() && !isMemoryEffectFree(&op)) {
      roots.push_back(op.getResult(0));
      otherUses[roots.back()] = positions.size();
    }
    if (roots.empty())
      continue;
    Kernel kernel = attentions.lookup(roots.front());
    if (!kernel.isAttention)
      kernel = Kernel::plan(roots, &op, extents);
    else if (kernel.ops.back() != &op)
      continue;
    for (Value input : kernel.inputs)
      read.insert(stripViews(input));
    groups.push_back({{std::move(kernel), &op}, positions.at(&op)});
  }
  std::reverse(groups.begin(), groups.end());
}

void Planner::index() {
  llvm::erase_if(groups, [](const Group &group) { return group.isDead(); });
  writers.clear();
  readers.clear();
  for (Group &group : groups) {
    for (Value root : group.kernel.roots)
      writers[root] = &group;
    for (Value input : group.kernel.inputs) {
      SmallVector<Group *> &known = readers[stripViews(input)];
      if (known.empty() || known.back() != &group)
        known.push_back(&group);
    }
  }
}

/// Returns false if reading its inputs at `position` would force a copy of one.
bool Planner::canMoveDown(const Group &group, int position) const {
  return llvm::none_of(group.kernel.inputs, [&](Value input) {
    auto found = overwrites.find(stripViews(input));
    if (found == overwrites.end())
      return false;
    const int *next = llvm::upper_bound(found->second, group.position);
    return next != found->second.end() && *next < position;
  });
}

/// Returns the elements of a tiny pointwise kernel that reads no result of
/// another, and else 0.
double Planner::getSizeIfTinyAndFree(const Group &group) const {
  Value root = group.kernel.roots.front();
  double size = estimateCount(extents.get(root));
  bool isFree = llvm::none_of(group.kernel.inputs, [&](Value input) {
    return writers.contains(stripViews(input));
  });
  bool isTiny =
      cast<ShapedType>(root.getType()).hasStaticShape() && size <= kTiny;
  return isTiny && isFree && !group.kernel.hasReduction ? size : 0;
}

/// Returns true if `group` could as well run in the place of `target`.
bool Planner::canMoveUp(const Group &group, const Group &target) {
  auto isThere = [&](Value value) {
    auto found = positions.find(value.getDefiningOp());
    return found == positions.end() || found->second < target.position;
  };
  auto hasScalarsThere = [&](Operation *op) {
    for (Value value : op->getOperands())
      if (!isa<TensorType>(value.getType()) && !isThere(value))
        return WalkResult::interrupt();
    return WalkResult::advance();
  };
  auto hasExtentsThere = [&](Value tensor) {
    return llvm::all_of(extents.get(tensor), [&](const LinearForm &extent) {
      return llvm::all_of(extent.getTerms(), [&](const LinearForm::Term &term) {
        return isThere(term.atom);
      });
    });
  };
  // An input that others read later could no longer be updated in place.
  auto isReady = [&](Value input) {
    Group *writer = writers.lookup(stripViews(input));
    if (writer == &target)
      return !isView(input.getDefiningOp());
    return isThere(input) && hasExtentsThere(input) &&
           (!writer || writer->position < target.position) &&
           (group.kernel.mayOverwrite.empty() ||
            readers[stripViews(input)].size() == 1);
  };

  const int *check = llvm::upper_bound(checks, target.position);
  return !group.kernel.hasReduction &&
         (check == checks.end() || *check > group.position) &&
         llvm::all_of(group.kernel.inputs, isReady) &&
         llvm::all_of(group.kernel.ops, [&](Operation *op) {
           return isMemoryEffectFree(op) &&
                  !op->walk(hasScalarsThere).wasInterrupted() &&
                  llvm::all_of(op->getResults(), hasExtentsThere) &&
                  llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
                    return !isUnread(operand) || hasExtentsThere(operand.get());
                  });
         });
}

Merge Planner::join(Group *first, Group *second) {
  SmallVector<Value> roots;
  StringRef obstacle;
  bool mayRise = getSizeIfTinyAndFree(*second) != 0;
  for (Value root : first->kernel.roots) {
    int firstUse = otherUses.at(root);
    for (Group *reader : ArrayRef(readers[root]).take_front(2))
      if (reader != second)
        firstUse = std::min(firstUse, reader->position);
    if (firstUse < second->position)
      obstacle = "something else needs it earlier";
    if (firstUse != kNever)
      roots.push_back(root);
    mayRise |= llvm::is_contained(second->kernel.inputs, root);
  }
  llvm::append_range(roots, second->kernel.roots);
  if (obstacle.empty() && !canMoveDown(*first, second->position))
    obstacle = "its input is updated in place in between";
  if (!obstacle.empty() && !(mayRise && canMoveUp(*second, *first)))
    return Merge::refuse(obstacle);

  SmallVector<Operation *> members = first->getMembers();
  llvm::append_range(members, second->getMembers());
  Merge merge;
  merge.replace(obstacle.empty() ? first : second, Kernel());
  merge.replace(obstacle.empty() ? second : first,
                Kernel::plan(roots, members, extents));
  if (!obstacle.empty())
    for (Value input : second->kernel.inputs)
      if (Group *writer = writers.lookup(stripViews(input)))
        merge.anchors.push_back(writer);
  return merge;
}

Merge Planner::recompute(Group *producer) {
  SetVector<Group *> consumers;
  SmallVector<Value> stillStored;
  for (Value root : producer->kernel.roots) {
    if (readers[root].size() > kMaxReaders)
      return {};
    consumers.insert_range(readers[root]);
    if (otherUses.at(root) != kNever)
      stillStored.push_back(root);
  }
  // With a single use, that is a join.
  if (producer->kernel.hasReduction || consumers.empty() ||
      (consumers.size() == 1 && stillStored.empty()))
    return {};

  Merge merge;
  SmallVector<Operation *> members = producer->getMembers();
  for (Group *consumer : consumers) {
    SmallVector<Operation *> both = consumer->getMembers();
    llvm::append_range(both, members);
    if (!canMoveDown(*producer, consumer->position))
      return {};
    merge.replace(consumer,
                  Kernel::plan(consumer->kernel.roots, both, extents));
  }
  merge.replace(producer, stillStored.empty()
                              ? Kernel()
                              : Kernel::plan(stillStored, members, extents));
  return merge;
}

SmallVector<Merge, 0> Planner::findMerges(Stage stage) {
  SmallVector<Merge, 0> merges;
  auto consider = [&](Merge merge) {
    if (merge.refusal.empty() && merge.savedSeconds > 0)
      merges.push_back(std::move(merge));
  };

  // A change may also have freed the kernels that feed it to move.
  SetVector<Group *> changed;
  for (Group &group : groups) {
    if (!std::exchange(group.changed, false))
      continue;
    changed.insert(&group);
    for (Value input : group.kernel.inputs)
      if (Group *writer = writers.lookup(stripViews(input)))
        changed.insert(writer);
  }

  SetVector<std::pair<Group *, Group *>> pairs;
  std::map<double, Group *> lastTiny;
  for (Group &group :
       stage == Stage::Strangers ? groups : MutableArrayRef<Group>())
    if (double size = getSizeIfTinyAndFree(group); size != 0)
      if (Group *last = std::exchange(lastTiny[size], &group);
          last && (changed.contains(last) || changed.contains(&group)))
        pairs.insert({last, &group});
  for (Group *group : changed) {
    if (stage == Stage::Views) {
      Value root = group->kernel.roots.front();
      if (group->onlyMoves() && otherUses.at(root) == kNever &&
          readers[root].size() == 1 &&
          readers[root].front()->kernel.hasReduction)
        pairs.insert({group, readers[root].front()});
      continue;
    }
    consider(recompute(group));
    if (stage == Stage::Strangers && group != groups.begin())
      pairs.insert({group - 1, group});
    if (stage == Stage::Strangers && group != &groups.back())
      pairs.insert({group, group + 1});
    for (Value root : group->kernel.roots)
      for (Group *reader : ArrayRef(readers[root]).take_front(kMaxReaders / 2))
        pairs.insert({group, reader});
    for (Value input : group->kernel.inputs) {
      ArrayRef<Group *> all = readers[stripViews(input)];
      size_t own = llvm::lower_bound(all, group) - all.begin();
      size_t begin = own - std::min(own, kMaxReaders / 2);
      for (Group *sibling : all.drop_front(begin).take_front(kMaxReaders))
        if (sibling != group)
          pairs.insert(std::minmax(sibling, group));
    }
  }
  for (auto [first, second] : pairs)
    consider(join(first, second));
  return merges;
}

void Planner::mergeAll(Stage stage) {
  for (Group &group : groups)
    group.changed = true;
  for (;;) {
    index();
    SmallVector<Merge, 0> merges = findMerges(stage);
    if (merges.empty())
      return;
    SmallVector<Merge *> queue(llvm::make_pointer_range(merges));
    llvm::sort(queue, [](Merge *lhs, Merge *rhs) {
      return std::pair(-lhs->savedSeconds, lhs) <
             std::pair(-rhs->savedSeconds, rhs);
    });

    DenseSet<Group *> taken;
    for (Merge &merge : llvm::make_pointee_range(queue)) {
      auto isTaken = [&](Group *group) { return taken.contains(group); };
      bool isFree =
          llvm::none_of(llvm::make_first_range(merge.updates), isTaken) &&
          llvm::none_of(merge.anchors, isTaken);
      if (isFree)
        taken.insert_range(merge.anchors);
      for (auto &[group, kernel] : merge.updates) {
        group->changed = true;
        if (isFree) {
          taken.insert(group);
          group->kernel = std::move(kernel);
        }
      }
    }
  }
}

SmallVector<PlacedKernel, 0>
Planner::run(const DenseMap<Value, Kernel> &attentions) {
  seed(attentions);
  for (Stage stage : {Stage::Views, Stage::Relatives, Stage::Strangers})
    mergeAll(stage);
  for (Group &group : groups) {
    for (Value input : group.kernel.inputs) {
      StringRef &why = group.keptApart.emplace_back();
      if (Group *writer = writers.lookup(stripViews(input))) {
        why = join(writer, &group).refusal;
        if (why.empty())
          why = "one kernel would be slower";
      }
    }
  }
  return {groups.begin(), groups.end()};
}

SmallVector<PlacedKernel, 0>
raddle::planKernels(Block &block, const Extents &extents,
                    const DenseMap<Value, Kernel> &attentions) {
  return Planner(block, extents).run(attentions);
}
