//===- Kernel.cpp - Whether ops can be one kernel, and its cost -----------===//

#include "pipeline/Fuse/Kernel.h"

#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Analysis/Contraction.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/FewRowProduct.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/Scan.h"

using namespace mlir;
using namespace raddle;

// The cost model: round figures for a data-centre GPU. Only ratios matter.
static constexpr double kLaunchSeconds = 3e-6;
static constexpr double kBytesPerSecond = 3e12;
static constexpr double kInstructionsPerSecond = 2e13;
static constexpr double kLoadInstructions = 4;
/// How many threads each compute what a row has only one of.
static constexpr double kThreadsInRow = 32;
/// How many columns of a few-row product share the computing of its rows.
static constexpr double kColumnsToShare = 32;
/// How often a product may use an element, and still compute it on the way to
/// its tile.
static constexpr double kUsesInOneTile = 64;

// What keeps a kernel's code, parameters and planning time bounded.
static constexpr size_t kMaxOps = 64;
static constexpr size_t kMaxOperands = 32;
static constexpr size_t kMaxAccesses = 9;
static constexpr double kMaxInstructions = 2048;

/// Returns true if `op` has a schedule that shares no loops with other ops. A
/// product with one row does as well as a reduction, which can.
static bool isScheduledAsProduct(linalg::GenericOp op) {
  std::optional<FewRowProduct> product = FewRowProduct::match(op);
  return (product && product->rows > 1) || Contraction::match(op);
}

/// Returns the loops in `map` that may have other than one iteration, or fails
/// if it does more than name loops and drop axes of extent 1.
static std::optional<SmallVector<unsigned>>
getLongLoops(AffineMap map, const Shape &loops, const Shape &tensor) {
  SmallVector<unsigned> named;
  for (auto [expr, extent] : llvm::zip_equal(map.getResults(), tensor)) {
    auto dim = dyn_cast<AffineDimExpr>(expr);
    if (dim && loops[dim.getPosition()] != 1)
      named.push_back(dim.getPosition());
    else if (!dim && extent != 1)
      return std::nullopt;
  }
  return named;
}

/// Returns true if two shapes surely have as many elements.
static bool haveEqualCounts(const Shape &lhs, const Shape &rhs) {
  auto getDynamic = [](const Shape &shape) {
    return llvm::filter_to_vector<4>(
        shape, [](const LinearForm &extent) { return !extent.asConstant(); });
  };
  return std::ranges::is_permutation(getDynamic(lhs), getDynamic(rhs)) &&
         estimateCount(lhs) == estimateCount(rhs);
}

namespace {

/// How a tensor lines up with the kernel's reductions. With none, every root is
/// unreduced.
enum class Alignment { Independent, Reduced, Unreduced };

/// One way in which the elements of a tensor are needed.
struct Access {
  /// Equal for equal functions of the kernel's position. A `Alignment` stands
  /// for the position itself.
  llvm::hash_code pattern;
  double count;
  bool mayMissElements = false;
  bool feedsProduct = false;

  static Access at(Alignment alignment, double count) {
    return {static_cast<size_t>(alignment), count};
  }
  template <typename T>
  Access through(T step) const {
    return {llvm::hash_combine(pattern, step), count, mayMissElements,
            feedsProduct};
  }
};

using Accesses = SmallVector<Access, 2>;

class KernelPlanner {
public:
  KernelPlanner(ArrayRef<Operation *> members, const Extents &extents)
      : members(members), extents(extents) {}

  Kernel run(ArrayRef<Value> roots);

private:
  bool isInside(Value tensor) const;
  void collect(Value tensor);
  bool keepsOrder(linalg::GenericOp op, OpOperand &operand) const;
  bool readsOwnRow(linalg::GenericOp op, OpOperand &operand) const;
  bool gathersFromOwnRow(linalg::GenericOp op, OpOperand &read) const;
  LogicalResult addReduction(linalg::GenericOp op);
  Alignment lookUpAlignment(Value tensor) const;
  FailureOr<Alignment> getAlignment(Operation *op);
  FailureOr<Alignment> getRootAlignment(Value root);
  Access getAccess(Operation *op, Access access, OpOperand &read) const;
  StringRef propagateAccesses(Operation *op);
  StringRef findRefusal(SmallVectorImpl<Alignment> &rootAlignments);
  double estimateSeconds() const;

  ArrayRef<Operation *> members;
  const Extents &extents;
  Kernel kernel;
  DenseMap<Operation *, Alignment> alignments;
  DenseMap<Value, Accesses> accesses;
  /// The first reduction, and its loops.
  linalg::GenericOp lead;
  Shape loops;
  bool isProduct = false;
  /// Whether some point of the loops needs the result of a reduction.
  bool revisitsRows = false;
  double codeSize = 0, instructions = 0;
};

} // namespace

static void addAccess(Accesses &accesses, Access access) {
  for (Access &known : accesses) {
    if (known.pattern == access.pattern) {
      known.feedsProduct |= access.feedsProduct;
      return;
    }
  }
  accesses.push_back(access);
}

bool KernelPlanner::isInside(Value tensor) const {
  Operation *def = stripViews(tensor).getDefiningOp();
  return llvm::is_contained(members, def) || isRematerialized(def);
}

void KernelPlanner::collect(Value tensor) {
  if (!isInside(tensor)) {
    kernel.inputs.insert(tensor);
    return;
  }
  Operation *op = tensor.getDefiningOp();
  if (!alignments.try_emplace(op, Alignment::Independent).second)
    return;
  for (OpOperand *read : getReads(op))
    collect(read->get());
  kernel.ops.push_back(op);
}

/// Returns true if the i-th point of the loops has the operand's i-th element.
bool KernelPlanner::keepsOrder(linalg::GenericOp op, OpOperand &operand) const {
  AffineMap map = op.getMatchingIndexingMap(&operand);
  if (map.isIdentity())
    return true;
  Shape own = extents.getLoops(op);
  return getLongLoops(map, own, extents.get(operand.get())) ==
         getLongLoops(
             AffineMap::getMultiDimIdentityMap(own.size(), op.getContext()),
             own, own);
}

/// Returns true if `op` has the loops of the reductions, and indexes `operand`
/// as they index their results.
bool KernelPlanner::readsOwnRow(linalg::GenericOp op,
                                OpOperand &operand) const {
  linalg::GenericOp first = lead;
  return !isScan(first) && extents.getLoops(op) == loops &&
         getLongLoops(op.getMatchingIndexingMap(&operand), loops,
                      extents.get(operand.get())) ==
             getLongLoops(first.getIndexingMapsArray().back(), loops,
                          extents.get(first.getResult(0)));
}

/// Returns true if `op` has a point for each row, and `read` picks some element
/// of that row from a tensor with the shape of the reductions' loops.
bool KernelPlanner::gathersFromOwnRow(linalg::GenericOp op,
                                      OpOperand &read) const {
  auto extract = dyn_cast<tensor::ExtractOp>(read.getOwner());
  if (!extract || isReduction(op) || isScan(lead) ||
      extents.get(read.get()) != loops)
    return false;
  Shape own = extents.getLoops(op);
  size_t next = 0;
  for (AffineExpr expr :
       linalg::GenericOp(lead).getIndexingMapsArray().back().getResults()) {
    auto dim = dyn_cast<AffineDimExpr>(expr);
    if (!dim)
      continue;
    auto index = extract.getIndices()[dim.getPosition()]
                     .getDefiningOp<linalg::IndexOp>();
    if (!index || index.getDim() != next ||
        own[next++] != loops[dim.getPosition()])
      return false;
  }
  return next == own.size();
}

LogicalResult KernelPlanner::addReduction(linalg::GenericOp op) {
  if (!lead) {
    lead = op;
    loops = extents.getLoops(op);
    isProduct = isScheduledAsProduct(op);
    return success();
  }
  return success(!isProduct && !isScan(op) && !isScheduledAsProduct(op) &&
                 op.getIteratorTypes() == lead.getIteratorTypes() &&
                 readsOwnRow(op, *op.getDpsInitOperand(0)) &&
                 Combiner::match(op) && Combiner::match(lead));
}

Alignment KernelPlanner::lookUpAlignment(Value tensor) const {
  Alignment alignment = alignments.lookup(tensor.getDefiningOp());
  return alignment == Alignment::Reduced && isRunning(tensor)
             ? Alignment::Unreduced
             : alignment;
}

FailureOr<Alignment> KernelPlanner::getAlignment(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  bool reduces = isReduction(op);

  Alignment alignment = Alignment::Independent;
  for (OpOperand *read : getReads(op)) {
    Alignment source = lookUpAlignment(read->get());
    if (source == Alignment::Independent)
      continue;
    if (isa<tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::CastOp>(op))
      return source;
    if (!generic ||
        (reduces && read->getOwner() == op && generic.isDpsInit(read)))
      return failure();

    if (read->getOwner() != op) {
      if (source != Alignment::Unreduced || !gathersFromOwnRow(generic, *read))
        return failure();
      source = Alignment::Reduced;
    } else if (!keepsOrder(generic, *read) ||
               (reduces && source == Alignment::Reduced)) {
      if (source != Alignment::Reduced || !readsOwnRow(generic, *read))
        return failure();
      revisitsRows = true;
      source = Alignment::Unreduced;
    }
    if (alignment != Alignment::Independent && alignment != source)
      return failure();
    alignment = source;
  }
  if (reduces)
    return Alignment::Reduced;
  if (alignment != Alignment::Independent)
    for (OpOperand &output : generic.getDpsInitsMutable())
      if (!keepsOrder(generic, output))
        return failure();
  return alignment;
}

FailureOr<Alignment> KernelPlanner::getRootAlignment(Value root) {
  Alignment alignment = lookUpAlignment(root);
  if (alignment != Alignment::Independent)
    return alignment;
  Shape shape = extents.get(root);
  if (haveEqualCounts(shape, lead ? loops : extents.get(kernel.roots.front())))
    return Alignment::Unreduced;
  if (lead && !isScan(lead) &&
      haveEqualCounts(shape, extents.get(lead.getResult(0))))
    return Alignment::Reduced;
  return failure();
}

/// Returns how `op`, whose own points are needed as `access`, needs a tensor.
Access KernelPlanner::getAccess(Operation *op, Access access,
                                OpOperand &read) const {
  if (read.getOwner() != op || isa<tensor::ExtractSliceOp>(op)) {
    access.mayMissElements = true;
    for (Operation *around = read.getOwner(); around != op;
         around = around->getParentOp())
      if (isa<LoopLikeOpInterface>(around))
        access.count *= kLoopTrips;
    return access.through(&read);
  }
  if (isa<tensor::PadOp, tensor::ConcatOp>(op))
    return access.through(&read);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return access;

  double size = estimateCount(extents.get(read.get()));
  if (isAccumulator(read))
    return Access::at(Alignment::Reduced, size);
  if (keepsOrder(generic, read))
    return access;
  if (isReduction(op) && isProduct) {
    // With few rows, a weight is computed once, and goes to no tile. One that
    // meets a single tile of the other operand is computed once too.
    std::optional<FewRowProduct> product = FewRowProduct::match(generic);
    bool hasFewRows = product && product->rows;
    access.feedsProduct = !hasFewRows && access.count > kUsesInOneTile * size;
    bool isRecomputed = hasFewRows && &read != product->weights.operand;
    access.count = isRecomputed ? access.count / kColumnsToShare : size;
  }
  AffineMap map = generic.getMatchingIndexingMap(&read);
  access.mayMissElements |= !map.isProjectedPermutation();
  return access.through(map);
}

/// Returns why `op` should not be computed in the ways that it is needed, if
/// so.
StringRef KernelPlanner::propagateAccesses(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  Accesses own;
  if (isReduction(op)) {
    own.push_back(Access::at(Alignment::Unreduced, estimateCount(loops)));
  } else {
    for (OpResult result : op->getResults()) {
      for (Access access : accesses.lookup(result)) {
        if (generic && !keepsOrder(generic, *generic.getTiedOpOperand(result)))
          access = access.through(Value(result));
        addAccess(own, access);
      }
    }
  }

  for (OpOperand *read : getReads(op))
    for (const Access &access : own)
      addAccess(accesses[read->get()], getAccess(op, access, *read));

  double payload = generic ? countInstructions(generic.getRegion()) : 0;
  double most = INFINITY;
  if (!isReduction(op) && alignments.at(op) == Alignment::Reduced)
    most = kThreadsInRow * estimateCount(extents.get(op->getResult(0)));
  for (const Access &access : own) {
    codeSize += payload;
    if (!(isReduction(op) && isProduct))
      instructions += payload * std::min(access.count, most);
  }

  if (own.size() > kMaxAccesses)
    return "it would be computed anew for too many readers";
  if ((payload > 0 || op->hasAttr(kPackedAttrName)) && !isRematerialized(op) &&
      llvm::any_of(own, std::mem_fn(&Access::feedsProduct)))
    return "a product copies its operands to its tiles as they are stored";
  if (!isMemoryEffectFree(op) &&
      llvm::all_of(own, std::mem_fn(&Access::mayMissElements)))
    return "its assertions have to see every element";
  return {};
}

double KernelPlanner::estimateSeconds() const {
  auto getBytes = [&](Value tensor, double count) {
    return std::min(count, estimateCount(extents.get(tensor))) *
           getElementBytes(tensor.getType());
  };
  double bytes = 0, loads = 0;
  for (Value root : kernel.roots)
    bytes += getBytes(root, INFINITY);
  for (Value input : kernel.inputs) {
    double count = 0;
    for (const Access &access : accesses.at(input))
      count += access.count;
    bytes += getBytes(input, count);
    loads += count;
  }
  return kLaunchSeconds + bytes / kBytesPerSecond +
         (instructions + loads * kLoadInstructions) / kInstructionsPerSecond;
}

StringRef
KernelPlanner::findRefusal(SmallVectorImpl<Alignment> &rootAlignments) {
  for (Operation *op : kernel.ops) {
    if (isReduction(op) && failed(addReduction(cast<linalg::GenericOp>(op))))
      return "each has a reduction, and the two cannot share their loops";
    FailureOr<Alignment> alignment = getAlignment(op);
    if (failed(alignment))
      return "it is a reduction's result, and is not read row by row";
    alignments[op] = *alignment;
  }

  for (auto [i, root] : llvm::enumerate(kernel.roots)) {
    FailureOr<Alignment> alignment = getRootAlignment(root);
    if (failed(alignment))
      return "both have to be stored, and they differ in size";
    rootAlignments.push_back(*alignment);
    addAccess(accesses[root],
              Access::at(*alignment, estimateCount(extents.get(root))));
    if (lead && alignment == Alignment::Unreduced)
      kernel.unreduced.push_back(i);
  }
  if ((revisitsRows || !kernel.unreduced.empty()) && !isScan(lead) &&
      (isProduct || !Combiner::match(lead)))
    return "a product, or a reduction that runs in order, stores only its "
           "results";

  // The rest only makes a kernel a poor choice, and one op leaves none.
  bool isOneOp =
      members.size() == 1 && llvm::all_of(kernel.roots, [&](Value root) {
        return root.getDefiningOp() == members.front();
      });
  for (Operation *op : llvm::reverse(kernel.ops))
    if (StringRef refusal = propagateAccesses(op); !refusal.empty() && !isOneOp)
      return refusal;
  if (!isOneOp && (members.size() > kMaxOps || codeSize > kMaxInstructions ||
                   kernel.inputs.size() + kernel.roots.size() > kMaxOperands))
    return "the kernel would be too large";
  return {};
}

Kernel KernelPlanner::run(ArrayRef<Value> roots) {
  kernel.roots.assign(roots);
  for (Value root : roots)
    collect(root);
  SmallVector<Alignment> rootAlignments;
  kernel.refusal = findRefusal(rootAlignments);
  if (!kernel.refusal.empty())
    return std::move(kernel);
  kernel.hasReduction = lead != nullptr;

  // An element may be overwritten by the one thread that reads it. Where rows
  // are revisited or scanned, all threads of a row read its reduced elements.
  for (auto [i, input] : llvm::enumerate(kernel.inputs))
    for (auto [j, root, alignment] : llvm::enumerate(roots, rootAlignments))
      if (const Accesses &reads = accesses[input];
          reads.size() == 1 &&
          reads.front().pattern == Access::at(alignment, 0).pattern &&
          !(alignment == Alignment::Reduced &&
            (revisitsRows || isScan(lead))) &&
          input.getType() == root.getType() &&
          extents.get(input) == extents.get(root))
        kernel.mayOverwrite.push_back(
            {static_cast<int64_t>(i), static_cast<int64_t>(j)});

  kernel.seconds = estimateSeconds();
  return std::move(kernel);
}

Kernel Kernel::plan(ArrayRef<Value> roots, ArrayRef<Operation *> members,
                    const Extents &extents) {
  return KernelPlanner(members, extents).run(roots);
}
