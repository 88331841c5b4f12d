//===- AttentionKernels.cpp - The ops of an attention's kernel ------------===//
//
// Beside the attention itself, its kernel takes
//
//   after it:   what follows pointwise, transposes included;
//   for K, V:   views only, as every block of queries reads them again;
//   for Q:      arithmetic too, which is done once;
//   for masks:  whatever is cheap, so that one made from indices is never
//               stored, and tells Schedule which tiles it can skip.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Fuse/AttentionKernels.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Analysis/Attention.h"
#include "pipeline/Analysis/Foralls.h"

using namespace mlir;
using namespace raddle;

/// How many ops a kernel may take from before the attention.
static constexpr size_t kMaxProducers = 64;
/// The size of a payload that is cheap enough to run again for each head.
static constexpr size_t kMaxCheapOps = 16;

static bool isCheap(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return isReshape(op);
  return generic.getNumReductionLoops() == 0 && isMemoryEffectFree(op) &&
         generic.getBody()->getOperations().size() <= kMaxCheapOps &&
         llvm::none_of(*generic.getBody(), [](Operation &inner) {
           return inner.getNumRegions() != 0 ||
                  isa<math::MathDialect>(inner.getDialect());
         });
}

/// Returns true if `op` computes nothing: each element is one of its source.
static bool isMove(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic ? llvm::hasSingleElement(*generic.getBody()) : isReshape(op);
}

namespace {

class AttentionPlanner {
public:
  /// `claimed` has the ops of the block that belong to some attention's kernel.
  AttentionPlanner(Attention attention, DenseSet<Operation *> &claimed)
      : attention(std::move(attention)),
        block(*this->attention.scores->getBlock()), claimed(claimed) {}

  LogicalResult claim();
  /// Once all have made their claims.
  Kernel complete();

private:
  SmallVector<Operation *> getOutsideReaders(Value tensor) const;
  bool canStore(Value tensor) const;
  void keepOpsBefore(Operation *end);
  Operation *getProducer(Value tensor) const;
  void takeChain(Value tensor, bool mayCompute);
  void takeCheap(Value tensor);
  void collect(Value tensor);

  Attention attention;
  Block &block;
  DenseSet<Operation *> &claimed;
  Kernel kernel;
  /// The attention's own ops that the kernel has.
  SetVector<Operation *> own;
  DenseSet<Operation *> producers, collected;
};

} // namespace

SmallVector<Operation *>
AttentionPlanner::getOutsideReaders(Value tensor) const {
  SmallVector<Operation *> readers;
  for (OpOperand &use : tensor.getUses())
    if (!isUnread(use) && !own.contains(use.getOwner()))
      readers.push_back(block.findAncestorOpInBlock(*use.getOwner()));
  return readers;
}

bool AttentionPlanner::canStore(Value tensor) const {
  // Another kernel would take a reshape for itself, and read its source.
  Operation *op = tensor.getDefiningOp();
  if (isView(op) || (isReshape(op) && llvm::any_of(getOutsideReaders(tensor),
                                                   [](Operation *reader) {
                                                     return isFusible(reader) ||
                                                            isView(reader);
                                                   })))
    return false;
  return attention.hasRows(tensor) || attention.hasColumns(tensor);
}

/// Sets `own`, last op first, and the roots.
void AttentionPlanner::keepOpsBefore(Operation *end) {
  own.clear();
  kernel.roots.clear();
  for (Operation *op : llvm::reverse(attention.ops)) {
    auto roots =
        llvm::filter_to_vector(ValueRange(op->getResults()), [&](Value result) {
          return !getOutsideReaders(result).empty();
        });
    if ((end && !op->isBeforeInBlock(end)) || claimed.contains(op) ||
        !llvm::all_of(roots, [&](Value root) { return canStore(root); }))
      continue;
    own.insert(op);
    kernel.roots.insert(kernel.roots.begin(), roots.begin(), roots.end());
  }
}

/// Returns the op of the block that makes `tensor`, if the kernel may take it.
Operation *AttentionPlanner::getProducer(Value tensor) const {
  Operation *op = stripViews(tensor).getDefiningOp();
  return op && op->getBlock() == &block && isCheap(op) &&
                 !claimed.contains(op) && producers.size() < kMaxProducers
             ? op
             : nullptr;
}

/// Takes ops that each read one tensor, up to the narrowest of those.
void AttentionPlanner::takeChain(Value tensor, bool mayCompute) {
  int64_t bytes = getElementBytes(tensor.getType());
  SmallVector<Operation *> chain;
  while (Operation *op = getProducer(tensor)) {
    SmallVector<OpOperand *> reads = getReads(op);
    if (reads.size() != 1 || reads.front()->getOwner() != op ||
        chain.size() == kMaxProducers ||
        !(isMove(op) || (mayCompute && op->hasOneUse())))
      return;
    chain.push_back(op);
    tensor = reads.front()->get();
    if (getElementBytes(tensor.getType()) <= bytes) {
      bytes = getElementBytes(tensor.getType());
      producers.insert_range(std::exchange(chain, {}));
    }
  }
}

void AttentionPlanner::takeCheap(Value tensor) {
  Operation *op = getProducer(tensor);
  if (op && producers.insert(op).second)
    for (OpOperand *read : getReads(op))
      takeCheap(read->get());
}

void AttentionPlanner::collect(Value tensor) {
  Operation *source = stripViews(tensor).getDefiningOp();
  if (!own.contains(source) && !producers.contains(source) &&
      !isRematerialized(source)) {
    kernel.inputs.insert(tensor);
    return;
  }
  Operation *op = tensor.getDefiningOp();
  if (!collected.insert(op).second)
    return;
  for (OpOperand *read : getReads(op))
    collect(read->get());
  kernel.ops.push_back(op);
}

LogicalResult AttentionPlanner::claim() {
  // The kernel has to run before anything else reads one of its results.
  Operation *end = nullptr;
  do {
    keepOpsBefore(end);
    if (!own.contains(attention.scores) || !own.contains(attention.context))
      return failure();
    end = nullptr;
    for (Value root : kernel.roots)
      for (Operation *reader : getOutsideReaders(root))
        if (!own.front()->isBeforeInBlock(reader) &&
            (!end || reader->isBeforeInBlock(end)))
          end = reader;
  } while (end);

  // Without the maximum, Schedule would not know the keys from the rows.
  for (Value root : kernel.roots)
    collect(root);
  bool isWhole = collected.contains(attention.context) &&
                 collected.contains(attention.maximum->getParentOp());
  if (isWhole)
    claimed.insert_range(own);
  return success(isWhole);
}

Kernel AttentionPlanner::complete() {
  takeChain(attention.query->get(), /*mayCompute=*/true);
  takeChain(attention.key->get(), /*mayCompute=*/false);
  takeChain(attention.value->get(), /*mayCompute=*/false);
  for (Operation *op : own)
    for (OpOperand *read : getReads(op))
      if (!llvm::is_contained({attention.query, attention.key, attention.value},
                              read))
        takeCheap(read->get());

  collected.clear();
  kernel.ops.clear();
  kernel.inputs.clear();
  for (Value root : kernel.roots)
    collect(root);
  // Schedule finds the attention anew, and has to meet its ops in this order.
  llvm::sort(kernel.ops, [](Operation *lhs, Operation *rhs) {
    return isDefinedBefore(lhs->getResult(0), rhs->getResult(0));
  });
  kernel.hasReduction = kernel.isAttention = true;
  return std::move(kernel);
}

DenseMap<Value, Kernel> raddle::planAttention(Block &block) {
  if (block.getParent()->getParentOfType<scf::ForallOp>())
    return DenseMap<Value, Kernel>();
  DenseSet<Operation *> claimed;
  SmallVector<AttentionPlanner, 0> planners;
  for (auto op : block.getOps<linalg::GenericOp>())
    if (std::optional<Attention> attention = Attention::match(op))
      if (failed(planners.emplace_back(std::move(*attention), claimed).claim()))
        planners.pop_back();

  DenseMap<Value, Kernel> kernels;
  for (AttentionPlanner &planner : planners) {
    Kernel kernel = planner.complete();
    for (Value root : kernel.roots)
      kernels[root] = kernel;
  }
  return kernels;
}
