//===- Views.cpp - Buffers, and windows of them ---------------------------===//

#include "pipeline/Bufferize/Views.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/IndexSystem.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

static Shape foldAll(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector<4>(values, foldConstant);
}

std::optional<Window> Window::of(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Window>>(op)
      .Case<tensor::ExtractSliceOp, tensor::InsertSliceOp,
            tensor::ParallelInsertSliceOp>([](auto slice) {
        return Window{foldAll(slice.getMixedOffsets()),
                      foldAll(slice.getMixedSizes()),
                      foldAll(slice.getMixedStrides()), slice.getDroppedDims()};
      })
      .Case<tensor::ExtractOp, tensor::InsertOp>([](auto access) {
        size_t rank = access.getIndices().size();
        Shape ones(rank, Builder(access).getIndexAttr(1));
        return Window{Shape(getAsOpFoldResult(access.getIndices())), ones, ones,
                      llvm::SmallBitVector(rank, true)};
      })
      .Default(std::nullopt);
}

bool Window::isAllOf(const Shape &shape) const {
  return sizes == shape && areAllConstantIntValue(offsets, 0) &&
         areAllConstantIntValue(strides, 1);
}

bool Window::isDefinedOutside(Operation *op, const Timeline &timeline) const {
  return llvm::none_of(
      llvm::concat<const OpFoldResult>(offsets, sizes, strides),
      [&](OpFoldResult operand) {
        auto value = dyn_cast<Value>(operand);
        return value && timeline.isInside(value.getParentBlock(), op);
      });
}

View *Views::addBuffer(Buffer::Kind kind, Value root, const Shape &shape) {
  Buffer &buffer = buffers.emplace_back(kind, root, root.getParentBlock());
  return buffer.whole = &(views[{&buffer}] = {&buffer, nullptr, {}, shape});
}

View *Views::getWindow(View *parent, const Window &window) {
  bool isAll = window.isAllOf(parent->shape);
  if (isAll && window.dropped.none())
    return parent;
  // Dropping axes in a second step leads to the same view as doing so at once.
  if (isAll && !parent->isWhole()) {
    Window merged = parent->window;
    size_t position = 0;
    for (size_t axis : llvm::seq(merged.sizes.size()))
      if (!merged.dropped[axis])
        merged.dropped[axis] = window.dropped[position++];
    return getWindow(parent->parent, merged);
  }

  SmallVector<const void *> key{parent};
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(window.sizes)) {
    key.push_back(window.offsets[axis].getOpaqueValue());
    key.push_back(window.strides[axis].getOpaqueValue());
    key.push_back(window.dropped[axis] ? nullptr : size.getOpaqueValue());
    if (!window.dropped[axis])
      shape.push_back(size);
  }
  return &views
              .try_emplace(key, parent->buffer, parent, window, shape,
                           parent->depth + 1)
              .first->second;
}

const Facts &Views::getFacts() {
  if (!facts)
    facts.emplace(function);
  return *facts;
}

/// Returns the innermost view that holds both, in any trips of `loop`, or null
/// if it is so far out that comparing them would take long.
View *Views::findFrame(View *first, View *second, Operation *loop) const {
  constexpr unsigned kMaxWindows = 12;
  for (unsigned step = 0; step < kMaxWindows; ++step) {
    if (first == second &&
        (first->isWhole() || !loop || isDefinedOutside(first, loop)))
      return first;
    View *&deeper = first->depth > second->depth ? first : second;
    deeper = deeper->parent;
  }
  return nullptr;
}

/// Places views in the coordinates of a frame, which is a view around them.
class Views::Geometry {
public:
  /// Along one axis, a view has at most `first`, `first + step`, ... `last`.
  struct Span {
    IndexExpr first, last;
    int64_t step = 1;
    /// Whether it has all of those.
    bool isExact = true;
  };

  Geometry(Views &views, View *frame, Operation *loop)
      : views(views), frame(frame), system(loop) {}

  SmallVector<Span> getSpans(View *view, IndexSystem::Side side) {
    SmallVector<View *> path;
    for (; view != frame; view = view->parent)
      path.push_back(view);
    SmallVector<Span> spans;
    for (OpFoldResult extent : view->shape)
      spans.push_back({0, get(extent, side) - 1});

    // The axes of the frame that the view still has.
    auto axes = llvm::to_vector(llvm::seq(spans.size()));
    for (View *step : llvm::reverse(path)) {
      SmallVector<size_t> kept;
      for (auto [position, axis] : llvm::enumerate(axes)) {
        narrow(spans[axis], step->window, position, side);
        if (!step->window.dropped[position])
          kept.push_back(axis);
      }
      axes = kept;
    }
    return spans;
  }

  /// Stops assuming that the views so far have elements.
  void forgetElements() { nonNegative.clear(); }

  bool provesAtMost(const IndexExpr &lhs, const IndexExpr &rhs) {
    IndexExpr gap = rhs - lhs;
    if (std::optional<int64_t> constant = gap.getConstant())
      return *constant >= 0;
    for (const auto &[value, expr] : std::exchange(operands, {})) {
      ConstantIntRanges range = views.getFacts().getRange(value);
      if (!range.smin().isMinSignedValue())
        system.assumeAtMost(range.smin().getSExtValue(), expr);
      if (!range.smax().isMaxSignedValue())
        system.assumeAtMost(expr, range.smax().getSExtValue());
    }
    // Only a view with elements can be in the way, and those are in its buffer.
    for (const IndexExpr &expr : std::exchange(nonNegative, {}))
      system.assumeAtMost(0, expr);
    return system.getLowerBound(gap).value_or(-1) >= 0;
  }

private:
  IndexExpr get(OpFoldResult value, IndexSystem::Side side) {
    IndexExpr expr = system.get(value, side);
    if (auto dynamic = dyn_cast<Value>(value))
      operands.emplace_back(dynamic, expr);
    return expr;
  }

  void narrow(Span &span, const Window &window, size_t axis,
              IndexSystem::Side side) {
    int64_t stride =
        isOneInteger(window.sizes[axis])
            ? 1
            : getConstantIntValue(window.strides[axis]).value_or(0);
    int64_t step = 0;
    span.isExact &= stride > 0 && !llvm::MulOverflow(span.step, stride, step);
    if (!span.isExact)
      return;
    IndexExpr offset = get(window.offsets[axis], side);
    IndexExpr steps = get(window.sizes[axis], side) - 1;
    nonNegative.append({offset, steps});
    span.first = span.first + offset * span.step;
    span.last = span.first + steps * step;
    span.step = step;
  }

  Views &views;
  View *frame;
  IndexSystem system;
  /// What the system has yet to be told: constants need none of it.
  SmallVector<std::pair<Value, IndexExpr>, 0> operands;
  SmallVector<IndexExpr, 0> nonNegative;
};

bool Views::mayOverlap(View *first, View *second, Operation *loop) {
  if (first->buffer != second->buffer)
    return llvm::is_contained(first->buffer->lenders, second->buffer) ||
           llvm::is_contained(second->buffer->lenders, first->buffer);
  View *frame = findFrame(first, second, loop);
  if (!frame || first == second || first == frame || second == frame)
    return true;

  Geometry geometry(*this, frame, loop);
  auto lhs = geometry.getSpans(first, IndexSystem::First);
  auto rhs = geometry.getSpans(second,
                               loop ? IndexSystem::Second : IndexSystem::First);
  for (auto [a, b] : llvm::zip_equal(lhs, rhs)) {
    std::optional<int64_t> shift = (a.first - b.first).getConstant();
    if ((shift && *shift % std::gcd(a.step, b.step) != 0) ||
        geometry.provesAtMost(a.last + 1, b.first) ||
        geometry.provesAtMost(b.last + 1, a.first))
      return false;
  }
  return true;
}

bool Views::isDefinedOutside(View *view, Operation *op) const {
  for (; !view->isWhole(); view = view->parent)
    if (!view->window.isDefinedOutside(op, timeline))
      return false;
  return !timeline.isInside(view->buffer->home, op);
}

bool Views::contains(View *outer, View *inner, Operation *loop) {
  if (outer->buffer != inner->buffer ||
      (loop && !isDefinedOutside(outer, loop)))
    return false;
  for (View *around = inner; around; around = around->parent)
    if (around == outer)
      return true;

  View *frame = findFrame(outer, inner, nullptr);
  if (!frame)
    return false;
  Geometry geometry(*this, frame, nullptr);
  auto outerSpans = geometry.getSpans(outer, IndexSystem::First);
  geometry.forgetElements();
  auto innerSpans = geometry.getSpans(inner, IndexSystem::First);
  for (auto [a, b] : llvm::zip_equal(outerSpans, innerSpans)) {
    std::optional<int64_t> shift = (b.first - a.first).getConstant();
    bool isInStep =
        a.step == 1 || (shift && *shift % a.step == 0 &&
                        (b.step % a.step == 0 || b.first == b.last));
    if (!a.isExact || !isInStep || !geometry.provesAtMost(a.first, b.first) ||
        !geometry.provesAtMost(b.last, a.last))
      return false;
  }
  return true;
}

static Value materializeSlices(OpBuilder &builder, Location loc, View *view) {
  if (view->isWhole())
    return view->buffer->root;
  Value source = materializeSlices(builder, loc, view->parent);
  auto type = cast<RankedTensorType>(source.getType())
                  .clone(decomposeMixedValues(view->shape).first);
  const Window &window = view->window;
  return tensor::ExtractSliceOp::create(
      builder, loc, type, source, window.offsets, window.sizes, window.strides);
}

Value Views::materialize(OpBuilder &builder, Location loc, View *view,
                         Type type) {
  return tensor::CastOp::create(builder, loc, type,
                                materializeSlices(builder, loc, view));
}
