//===- FormFusions.cpp - Group tensor ops into raddle.fusion ops ----------===//
//
// Needs:      the ops that raddle-normalize-generics leaves, with their checks.
// Guarantees: outside fusions, tensors are only made empty, viewed, inserted
//             into, read by the element, and passed along.
//
// Planner.cpp decides; this file carries the plan out.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Analysis/Attention.h"
#include "pipeline/Fuse/AttentionKernels.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Fuse/Planner.h"

namespace raddle {
#define GEN_PASS_DEF_FORMFUSIONSPASS
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

namespace {

class FusionBuilder {
public:
  FusionBuilder(const PlacedKernel &plan, const Extents &extents)
      : kernel(plan.kernel), keptApart(plan.keptApart), extents(extents),
        builder(plan.place), loc(plan.place->getLoc()) {}

  FusionOp run();

private:
  SmallVector<Value> getDynamicExtents(Value tensor);
  Value cloneViews(Value tensor, Block *block);
  Value createDestination(Value root);
  void cloneIntoBody(Operation *op, OpBuilder &inner, IRMapping &mapping);

  const Kernel &kernel;
  ArrayRef<StringRef> keptApart;
  const Extents &extents;
  /// Stays before the fusion.
  OpBuilder builder;
  Location loc;
  SmallVector<std::pair<LinearForm, Value>> materialized;
};

} // namespace

SmallVector<Value> FusionBuilder::getDynamicExtents(Value tensor) {
  SmallVector<Value> values;
  for (auto [size, extent] :
       llvm::zip_equal(cast<ShapedType>(tensor.getType()).getShape(),
                       extents.get(tensor))) {
    if (ShapedType::isStatic(size))
      continue;
    auto *known = llvm::find_if(
        materialized, [&](const auto &entry) { return entry.first == extent; });
    if (known == materialized.end())
      known = &materialized.emplace_back(
          extent, extent.materialize(builder, loc, builder.getIndexType()));
    values.push_back(known->second);
  }
  return values;
}

/// Takes the views of `block` anew, as their source may now be stored later.
Value FusionBuilder::cloneViews(Value tensor, Block *block) {
  Operation *view = tensor.getDefiningOp();
  if (!isView(view) || view->getBlock() != block ||
      !isFusible(stripViews(tensor).getDefiningOp()))
    return tensor;
  Value source = cloneViews(view->getOperand(0), block);
  Operation *clone = builder.clone(*view);
  clone->setOperand(0, source);
  return clone->getResult(0);
}

/// Returns the memory space of the allocation that `tensor` was computed into.
static Attribute getRequestedMemorySpace(Value tensor) {
  // Destinations can form a chain as long as the program.
  for (int step = 0; step < 16; ++step) {
    auto generic = tensor.getDefiningOp<linalg::GenericOp>();
    if (!generic)
      break;
    tensor = generic.getTiedOpOperand(cast<OpResult>(tensor))->get();
  }
  auto alloc = tensor.getDefiningOp<bufferization::AllocTensorOp>();
  return alloc ? alloc.getMemorySpaceAttr() : nullptr;
}

Value FusionBuilder::createDestination(Value root) {
  auto type = cast<RankedTensorType>(root.getType());
  SmallVector<Value> sizes = getDynamicExtents(root);
  Attribute space = getRequestedMemorySpace(root);
  if (!space)
    return tensor::EmptyOp::create(builder, root.getLoc(), type, sizes);
  auto alloc =
      bufferization::AllocTensorOp::create(builder, root.getLoc(), type, sizes);
  alloc.setMemorySpaceAttr(space);
  return alloc;
}

void FusionBuilder::cloneIntoBody(Operation *op, OpBuilder &inner,
                                  IRMapping &mapping) {
  Operation *clone = inner.clone(*op, mapping);
  OpBuilder before(clone);
  for (OpOperand &operand : op->getOpOperands())
    if (isUnread(operand))
      clone->setOperand(
          operand.getOperandNumber(),
          tensor::EmptyOp::create(before, op->getLoc(), operand.get().getType(),
                                  getDynamicExtents(operand.get())));
}

FusionOp FusionBuilder::run() {
  SmallVector<Value> inputs, outputs, sizes;
  for (Value input : kernel.inputs) {
    inputs.push_back(cloneViews(input, builder.getBlock()));
    llvm::append_range(sizes, getDynamicExtents(input));
  }
  for (Value root : kernel.roots) {
    outputs.push_back(createDestination(root));
    llvm::append_range(sizes, getDynamicExtents(root));
  }
  SmallVector<Attribute> pairs;
  for (ArrayRef<int64_t> pair : kernel.mayOverwrite)
    pairs.push_back(builder.getI64ArrayAttr(pair));
  auto fusion = FusionOp::create(
      builder, loc, ValueRange(outputs).getTypes(), inputs, outputs, sizes,
      pairs.empty() ? nullptr : builder.getArrayAttr(pairs));
  if (kernel.isAttention)
    fusion->setAttr(kAttentionAttrName, builder.getUnitAttr());
  if (!kernel.unreduced.empty())
    fusion.setUnreduced(kernel.unreduced);
  if (!llvm::all_of(keptApart, std::mem_fn(&StringRef::empty)))
    fusion->setAttr(kKeptApartAttrName, builder.getStrArrayAttr(keptApart));
  builder.setInsertionPoint(fusion);

  Block &body = fusion.getRegion().emplaceBlock();
  auto inner = OpBuilder::atBlockEnd(&body);
  IRMapping mapping;
  for (Value input : kernel.inputs)
    mapping.map(input, body.addArgument(input.getType(), input.getLoc()));
  for (Operation *op : kernel.ops)
    cloneIntoBody(op, inner, mapping);
  YieldOp::create(inner, loc,
                  llvm::map_to_vector(kernel.roots, [&](Value root) {
                    return mapping.lookup(root);
                  }));
  return fusion;
}

/// Inner blocks go first, so that what they take from `block` is settled.
static void formFusions(Block &block, Extents &extents) {
  Extents::Scope scope(extents);
  for (Operation &op : block)
    extents.learnFrom(&op);
  for (Operation &op : block)
    if (!isFusible(&op))
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          formFusions(inner, extents);

  SmallVector<Operation *> originals(llvm::make_pointer_range(block));
  SmallVector<std::pair<Value, Value>> replacements;
  for (const PlacedKernel &plan :
       planKernels(block, extents, planAttention(block)))
    for (auto [root, result] :
         llvm::zip_equal(plan.kernel.roots,
                         FusionBuilder(plan, extents).run().getResults()))
      replacements.emplace_back(root, result);
  for (auto [root, result] : replacements)
    root.replaceAllUsesWith(result);
  for (Operation *op : llvm::reverse(originals))
    if (isFusible(op) || (isView(op) && op->use_empty()))
      op->erase();
}

namespace {
struct FormFusions : raddle::impl::FormFusionsPassBase<FormFusions> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    Extents extents(getOperation());
    formFusions(getOperation().front(), extents);
  }
};
} // namespace
