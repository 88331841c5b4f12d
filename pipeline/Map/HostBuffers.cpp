//===- HostBuffers.cpp - Which memory a buffer of the host is -------------===//

#include "pipeline/Map/HostBuffers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Arena.h"
#include "pipeline/Analysis/MemRefViews.h"
#include "pipeline/Map/Accesses.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

bool control::isWithin(Value value, Operation *scope) {
  return value.getDefiningOp() == scope ||
         scope->isAncestor(value.getParentRegion()->getParentOp());
}

bool control::isAvailable(OpFoldResult constantOrValue, Operation *op) {
  auto value = dyn_cast<Value>(constantOrValue);
  if (!value)
    return true;
  Operation *around = value.getParentBlock()->findAncestorOpInBlock(*op);
  Operation *maker = value.getDefiningOp();
  return around && (!maker || maker->isBeforeInBlock(around));
}

Value control::getViewed(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !isBuffer(value) || op->hasAttr(kTemporaryAttrName))
    return nullptr;
  return getViewSource(op);
}

SmallVector<Value, 2> control::getSources(Value value) {
  auto result = dyn_cast<OpResult>(value);
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op =
      result ? result.getOwner() : argument.getOwner()->getParentOp();
  unsigned index = result ? result.getResultNumber() : argument.getArgNumber();
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return {select.getTrueValue(), select.getFalseValue()};
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    if (argument && index-- == 0)
      return {};
    return {loop.getInitArgs()[index], loop.getYieldedValues()[index]};
  }
  if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    if (argument && argument.getOwner() == loop.getBeforeBody())
      return {loop.getInits()[index], loop.getYieldOp().getOperand(index)};
    return {loop.getConditionOp().getArgs()[index]};
  }
  SmallVector<Value, 2> sources;
  if (isBranch(op))
    for (Region &region : op->getRegions())
      sources.push_back(region.front().back().getOperand(index));
  return sources;
}

Values control::findOrigins(Value buffer, Operation *scope) {
  Values seen, origins;
  seen.insert(buffer);
  for (size_t next = 0; next < seen.size(); ++next) {
    Value value = seen[next];
    SmallVector<Value, 2> sources;
    if (!scope || isWithin(value, scope)) {
      sources = getSources(value);
      if (Value viewed = getViewed(value))
        sources.push_back(viewed);
    }
    if (sources.empty())
      origins.insert(value);
    seen.insert_range(sources);
  }
  return origins;
}

bool control::isNeverWritten(Value origin) {
  auto argument = dyn_cast<BlockArgument>(origin);
  if (!argument)
    return origin.getDefiningOp<memref::GetGlobalOp>();
  auto entry = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return entry && !entry.getArgAttr(
                      argument.getArgNumber(),
                      bufferization::BufferizationDialect::kWritableAttrName);
}

Values control::findAliases(ArrayRef<Value> buffers) {
  Values aliases(llvm::from_range, buffers);
  for (size_t next = 0; next < aliases.size(); ++next) {
    Value buffer = aliases[next];
    auto consider = [&](ValueRange values) {
      for (Value value : values)
        if (isBuffer(value) && (getViewed(value) == buffer ||
                                llvm::is_contained(getSources(value), buffer)))
          aliases.insert(value);
    };
    for (Operation *user : buffer.getUsers()) {
      if (isa<scf::YieldOp, scf::ConditionOp>(user))
        user = user->getParentOp();
      consider(user->getResults());
      for (Region &region : user->getRegions())
        if (!region.empty())
          consider(region.getArguments());
    }
  }
  return aliases;
}

Values control::findWritten(gpu::LaunchFuncOp launch, gpu::GPUFuncOp kernel) {
  Values buffers, written;
  kernel.walk([&](Operation *op) {
    for (const Access &access : getAccesses(op))
      if (access.writes)
        buffers.insert(access.buffer);
  });
  for (Value buffer : buffers) {
    for (Value origin : findOrigins(buffer)) {
      auto parameter = dyn_cast<BlockArgument>(origin);
      if (parameter && parameter.getOwner() == &kernel.front())
        written.insert_range(
            findOrigins(launch.getKernelOperand(parameter.getArgNumber())));
      else if (!isWithin(origin, kernel))
        written.insert(origin);
    }
  }
  return written;
}

/// Returns the extent that the type of `buffer` or the op that makes it states.
static OpFoldResult getStatedExtent(Value buffer, unsigned axis) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.isDynamicDim(axis))
    return Builder(type.getContext()).getIndexAttr(type.getDimSize(axis));
  if (auto alloc = buffer.getDefiningOp<memref::AllocOp>())
    return alloc.getDynamicSizes()[type.getDynamicDimIndex(axis)];
  auto view = buffer.getDefiningOp<OffsetSizeAndStrideOpInterface>();
  if (view && std::ssize(view.getStaticSizes()) == type.getRank())
    return view.getMixedSizes()[axis];
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    for (Operation *user : argument.getUsers())
      if (auto dim = dyn_cast<memref::DimOp>(user);
          dim && dim.getConstantIndex() == axis &&
          isa<FunctionOpInterface>(dim->getParentOp()))
        return dim.getResult();
  return nullptr;
}

OpFoldResult control::findExtent(Value buffer, unsigned axis) {
  OpFoldResult common;
  Values seen;
  seen.insert(buffer);
  for (size_t next = 0; next < seen.size(); ++next) {
    Value value = seen[next];
    if (OpFoldResult extent = getStatedExtent(value, axis)) {
      if (common && !isEqualConstantIntOrValue(common, extent))
        return nullptr;
      common = extent;
    } else if (auto cast = value.getDefiningOp<memref::CastOp>()) {
      seen.insert(cast.getSource());
    } else if (SmallVector<Value, 2> sources = getSources(value);
               !sources.empty()) {
      seen.insert_range(sources);
    } else {
      return nullptr;
    }
  }
  return common;
}

Value control::getAddress(IndexBuilder &b, Value buffer) {
  return memref::ExtractAlignedPointerAsIndexOp::create(b, buffer);
}

/// `fields` are the offset, the extents and, unless it is dense, the strides.
static Value buildView(IndexBuilder &b, MemRefType type, Value memory,
                       ArrayRef<OpFoldResult> fields) {
  ArrayRef<OpFoldResult> sizes = fields.slice(1, type.getRank());
  SmallVector<OpFoldResult> strides(fields.drop_front(1 + type.getRank()));
  if (type.getLayout().isIdentity()) {
    Value product = b.constant(1);
    strides = getAsIndexOpFoldResult(b.getContext(),
                                     type.getStridesAndOffset().first);
    for (int64_t axis = type.getRank() - 1; axis >= 0; --axis) {
      if (isConstantIntValue(strides[axis], ShapedType::kDynamic))
        strides[axis] = product;
      product = b.mul(product, b.materialize(sizes[axis]));
    }
  }
  return memref::ReinterpretCastOp::create(b, type, memory, fields.front(),
                                           sizes, strides);
}

Value control::buildDenseView(IndexBuilder &b, MemRefType type, Value memory,
                              ValueRange dynamicSizes) {
  SmallVector<OpFoldResult> fields = {b.getIndexAttr(0)};
  llvm::append_range(fields, getMixedValues(type.getShape(), dynamicSizes, b));
  return buildView(b, type, memory, fields);
}

//===----------------------------------------------------------------------===//
// Parcel
//===----------------------------------------------------------------------===//

Parcel::Parcel(Value value, Operation *scope,
               function_ref<bool(Value)> isKnownOutside)
    : type(value.getType()) {
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer)
    return;
  origins = findOrigins(value, scope);
  complete = llvm::none_of(
      origins, [&](Value origin) { return isWithin(origin, scope); });

  Builder b(scope);
  auto ifStatic = [&](int64_t field) {
    return ShapedType::isStatic(field) ? OpFoldResult(b.getIndexAttr(field))
                                       : nullptr;
  };
  auto [strides, offset] = buffer.getStridesAndOffset();
  fields.push_back(ifStatic(offset));
  for (auto [axis, size] : llvm::enumerate(buffer.getShape())) {
    fields.push_back(ifStatic(size));
    OpFoldResult extent = findExtent(value, axis);
    if (fields.back() || !extent)
      continue;
    if (isa<Attribute>(extent) || isKnownOutside(cast<Value>(extent)))
      fields.back() = extent;
  }
  if (!buffer.getLayout().isIdentity())
    llvm::append_range(fields, llvm::map_range(strides, ifStatic));
}

SmallVector<Type> Parcel::getTypes() const {
  if (!isa<MemRefType>(type))
    return {type};
  return SmallVector<Type>(llvm::count(fields, OpFoldResult()) +
                               (origins.size() > 1),
                           IndexType::get(type.getContext()));
}

SmallVector<Value> Parcel::pack(IndexBuilder &b, Value value) const {
  if (!isa<MemRefType>(type))
    return {value};
  SmallVector<Value> scalars;
  auto parts = memref::ExtractStridedMetadataOp::create(b, value);
  for (auto [field, part] :
       llvm::zip_first(fields, parts->getResults().drop_front()))
    if (!field)
      scalars.push_back(part);
  if (origins.size() > 1)
    scalars.push_back(getAddress(b, value));
  return scalars;
}

Value Parcel::unpack(IndexBuilder &b, ValueRange scalars) const {
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer)
    return scalars.front();
  Value memory;
  for (Value origin : origins) {
    Value base =
        memref::ExtractStridedMetadataOp::create(b, origin).getBaseBuffer();
    if (auto type = MemRefType::get({}, buffer.getElementType(), AffineMap(),
                                    buffer.getMemorySpace());
        type != base.getType())
      base = memref::MemorySpaceCastOp::create(b, type, base);
    if (memory)
      base = arith::SelectOp::create(
          b,
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, scalars.back(),
                                getAddress(b, origin)),
          base, memory);
    memory = base;
  }

  SmallVector<OpFoldResult> all = fields;
  auto next = scalars.begin();
  for (auto [index, field] : llvm::enumerate(all)) {
    if (!field)
      field = *next++;
    else if (index > 0 && index <= size_t(buffer.getRank()) &&
             buffer.isDynamicDim(index - 1))
      field = b.materialize(field);
  }
  return buildView(b, buffer, memory, all);
}
