//===- LoopTracker.cpp - Follows an op's loops through its users ----------===//

#include "pipeline/Analysis/LoopTracker.h"

using namespace mlir;
using namespace raddle;

using Axes = LoopTracker::Axes;
using Digit = LoopTracker::Digit;

LoopTracker::LoopTracker(linalg::GenericOp origin)
    : extents(origin.getStaticLoopRanges()) {
  Axes loops(extents.size());
  for (unsigned loop : llvm::seq(origin.getNumLoops()))
    if (extents[loop] != 1)
      loops[loop].push_back({loop});
  record(origin, std::move(loops));
}

void LoopTracker::record(linalg::GenericOp op, Axes loops) {
  for (OpResult result : op->getResults()) {
    Axes axes;
    for (AffineExpr expr :
         op.getIndexingMapMatchingResult(result).getResults()) {
      auto dim = dyn_cast<AffineDimExpr>(expr);
      axes.push_back(dim ? loops[dim.getPosition()] : Axis());
    }
    tensors[result] = std::move(axes);
  }
  generics[op] = std::move(loops);
}

int64_t LoopTracker::getExtent(const Digit &digit) const {
  if (digit.radices.empty())
    return extents[digit.loop];
  return getConstantIntValue(digit.radices[digit.place])
      .value_or(ShapedType::kDynamic);
}

std::optional<Axes> LoopTracker::expand(tensor::ExpandShapeOp op) const {
  ArrayRef<int64_t> shape = op.getResultType().getShape();
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  Axes axes(shape.size());
  for (auto [digits, group] :
       llvm::zip(getAxes(op.getSrc()), op.getReassociationIndices())) {
    llvm::erase_if(group, [&](int64_t axis) { return shape[axis] == 1; });
    if (digits.empty())
      continue;
    if (group.size() == 1) {
      axes[group.front()] = digits;
    } else if (digits.size() == 1 && digits.front().radices.empty() &&
               !group.empty()) {
      auto radices = llvm::map_to_vector<2>(
          group, [&](int64_t axis) { return sizes[axis]; });
      for (auto [place, axis] : llvm::enumerate(group))
        axes[axis].push_back(
            {digits.front().loop, radices, static_cast<unsigned>(place)});
    } else {
      // It has to undo a collapse. Two unknown extents might have traded
      // places.
      auto isSame = [&](const Digit &digit, int64_t axis) {
        return getExtent(digit) == shape[axis];
      };
      auto isUnknown = [&](int64_t axis) {
        return ShapedType::isDynamic(shape[axis]);
      };
      if (!llvm::equal(digits, group, isSame) ||
          llvm::count_if(group, isUnknown) > 1)
        return std::nullopt;
      for (auto [digit, axis] : llvm::zip_equal(digits, group))
        axes[axis].push_back(digit);
    }
  }
  return axes;
}

/// Appends `digit`, and makes a loop whole again if that completes it.
static void append(LoopTracker::Axis &axis, const Digit &digit) {
  axis.push_back(digit);
  size_t count = digit.radices.size();
  if (count == 0 || axis.size() < count)
    return;
  for (auto [place, last] : llvm::enumerate(ArrayRef(axis).take_back(count)))
    if (last != Digit{digit.loop, digit.radices, static_cast<unsigned>(place)})
      return;
  axis.pop_back_n(count);
  axis.push_back({digit.loop});
}

std::optional<Axes> LoopTracker::collapse(tensor::CollapseShapeOp op) const {
  const Axes &source = getAxes(op.getSrc());
  Axes axes;
  for (const ReassociationIndices &group : op.getReassociationIndices()) {
    Axis &merged = axes.emplace_back();
    bool isBroadcast = false;
    for (int64_t axis : group) {
      isBroadcast |=
          source[axis].empty() && op.getSrcType().getDimSize(axis) != 1;
      for (const Digit &digit : source[axis])
        append(merged, digit);
    }
    if (isBroadcast && !merged.empty())
      return std::nullopt;
  }
  return axes;
}

/// Returns true if no loop, and no part of one, is in `axes` twice.
static bool areDisjoint(const Axes &axes) {
  SmallVector<const Digit *> seen;
  for (const LoopTracker::Axis &axis : axes) {
    for (const Digit &digit : axis) {
      if (llvm::any_of(seen, [&](const Digit *other) {
            return other->loop == digit.loop &&
                   (other->radices != digit.radices ||
                    other->place == digit.place);
          }))
        return false;
      seen.push_back(&digit);
    }
  }
  return true;
}

/// Finds the digits of a generic's loops from those of its operands.
std::optional<Axes> LoopTracker::gather(linalg::GenericOp op) const {
  Axes loops(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isFollowed(operand.get()) || !op.payloadUsesValueFromOperand(&operand))
      continue;
    for (auto [expr, axis] :
         llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                         getAxes(operand.get()))) {
      if (axis.empty())
        continue;
      auto dim = dyn_cast<AffineDimExpr>(expr);
      if (!dim)
        return std::nullopt;
      Axis &loop = loops[dim.getPosition()];
      if (!loop.empty() && loop != axis)
        return std::nullopt;
      loop = axis;
    }
  }
  return areDisjoint(loops) ? std::optional(loops) : std::nullopt;
}

LogicalResult LoopTracker::follow(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    std::optional<Axes> loops = gather(generic);
    if (loops)
      record(generic, *loops);
    return success(loops.has_value());
  }
  std::optional<Axes> axes;
  if (auto expansion = dyn_cast<tensor::ExpandShapeOp>(op))
    axes = expand(expansion);
  else if (auto collapsing = dyn_cast<tensor::CollapseShapeOp>(op))
    axes = collapse(collapsing);
  else if (auto cast = dyn_cast<tensor::CastOp>(op))
    axes = getAxes(cast.getSource());
  if (axes)
    tensors[op->getResult(0)] = *axes;
  return success(axes.has_value());
}

unsigned LoopTracker::adopt(linalg::GenericOp op, unsigned loop) {
  unsigned number = extents.size();
  extents.push_back(op.getStaticLoopRanges()[loop]);
  Axes loops = getLoops(op);
  loops[loop].push_back({number});
  record(op, std::move(loops));
  return number;
}

void LoopTracker::forget(Operation *op) {
  generics.erase(op);
  for (Value result : op->getResults())
    tensors.erase(result);
}

std::optional<llvm::SmallBitVector>
LoopTracker::getCover(const Axes &axes, ArrayRef<int64_t> shape) {
  // For each loop: how many of its digits are still missing.
  llvm::SmallDenseMap<unsigned, size_t> missing;
  for (auto [axis, extent] : llvm::zip_equal(axes, shape)) {
    if (axis.empty() && extent != 1)
      return std::nullopt;
    for (const Digit &digit : axis)
      --missing
            .try_emplace(digit.loop, std::max<size_t>(digit.radices.size(), 1))
            .first->second;
  }
  llvm::SmallBitVector cover;
  for (auto [loop, count] : missing) {
    if (count != 0)
      return std::nullopt;
    cover.resize(std::max<size_t>(cover.size(), loop + 1));
    cover.set(loop);
  }
  return cover;
}
