//===- Buffers.cpp - Memrefs as pointers and integers ---------------------===//

#include "pipeline/Target/Buffers.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

Type target::getStorageType(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.clone(getStorageType(vector.getElementType()));
  if (!type.isIntOrIndex())
    return type;
  unsigned bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  return IntegerType::get(type.getContext(),
                          std::max<unsigned>(8, llvm::PowerOf2Ceil(bits)));
}

int64_t target::getStorageBytes(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return llvm::PowerOf2Ceil(vector.getNumElements()) *
           getStorageBytes(vector.getElementType());
  return getStorageType(type).getIntOrFloatBitWidth() / 8;
}

LLVM::LLVMPointerType target::getPointerType(MemRefType type) {
  auto space = NVVM::NVVMMemorySpace::Generic;
  Attribute attr = type.getMemorySpace();
  if (auto number = dyn_cast_if_present<IntegerAttr>(attr))
    return LLVM::LLVMPointerType::get(type.getContext(), number.getInt());
  if (auto named = dyn_cast_if_present<gpu::AddressSpaceAttr>(attr)) {
    if (named.getValue() == gpu::AddressSpace::Global)
      space = NVVM::NVVMMemorySpace::Global;
    else if (named.getValue() == gpu::AddressSpace::Workgroup)
      space = NVVM::NVVMMemorySpace::Shared;
  }
  return LLVM::LLVMPointerType::get(type.getContext(),
                                    static_cast<unsigned>(space));
}

/// Calls `visit(part, known)` on each part of `buffer` with what `type` says of
/// it. Row-major strides are left out, since they follow from the extents.
template <typename B, typename Visit>
static void zipParts(MemRefType type, B &buffer, Visit visit) {
  for (auto [size, known] : llvm::zip_equal(buffer.sizes, type.getShape()))
    visit(size, known);
  auto [strides, offset] = type.getStridesAndOffset();
  visit(buffer.offset, offset);
  if (!type.getLayout().isIdentity())
    for (auto [stride, known] : llvm::zip_equal(buffer.strides, strides))
      visit(stride, known);
}

static Buffer makeBlank(MemRefType type) {
  Buffer buffer;
  buffer.sizes.resize(type.getRank());
  buffer.strides.resize(type.getRank());
  return buffer;
}

SmallVector<Type> target::getFieldTypes(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref)
    return {type};
  SmallVector<Type> types = {getPointerType(memref)};
  Buffer blank = makeBlank(memref);
  zipParts(memref, blank, [&](OpFoldResult, int64_t known) {
    if (ShapedType::isDynamic(known))
      types.push_back(IndexType::get(type.getContext()));
  });
  return types;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Value BufferLowering::materialize(OpFoldResult index) {
  return getValueOrCreateConstantIndexOp(builder, builder.getLoc(), index);
}

OpFoldResult BufferLowering::add(OpFoldResult a, OpFoldResult b) {
  std::optional<int64_t> x = getConstantIntValue(a), y = getConstantIntValue(b);
  if (x && y)
    return builder.getIndexAttr(uint64_t(*x) + *y);
  if (x == 0 || y == 0)
    return x == 0 ? b : a;
  return arith::AddIOp::create(builder, materialize(a), materialize(b),
                               arith::IntegerOverflowFlags::nsw)
      .getResult();
}

OpFoldResult BufferLowering::multiply(OpFoldResult a, OpFoldResult b) {
  std::optional<int64_t> x = getConstantIntValue(a), y = getConstantIntValue(b);
  if ((x && y) || x == 0 || y == 0)
    return builder.getIndexAttr(uint64_t(x.value_or(0)) * y.value_or(0));
  if (x == 1 || y == 1)
    return x == 1 ? b : a;
  return arith::MulIOp::create(builder, materialize(a), materialize(b),
                               arith::IntegerOverflowFlags::nsw)
      .getResult();
}

OpFoldResult BufferLowering::linearize(const Buffer &buffer,
                                       ArrayRef<OpFoldResult> indices) {
  OpFoldResult position = buffer.offset;
  for (auto [index, stride] : llvm::zip_first(indices, buffer.strides))
    position = add(position, multiply(index, stride));
  return position;
}

Value BufferLowering::getAddress(Value memref, ValueRange indices) {
  const Buffer &buffer = get(memref);
  OpFoldResult position = linearize(buffer, getAsOpFoldResult(indices));
  if (isZeroInteger(position))
    return buffer.base;
  return LLVM::GEPOp::create(builder, buffer.base.getType(),
                             getStorageType(getElementTypeOrSelf(memref)),
                             buffer.base, toStorage(materialize(position)),
                             LLVM::GEPNoWrapFlags::inbounds);
}

Value BufferLowering::toStorage(Value value) {
  Type type = getStorageType(value.getType());
  if (type == value.getType())
    return value;
  if (getElementTypeOrSelf(value).isIndex())
    return builder.createOrFold<arith::IndexCastOp>(type, value);
  return arith::ExtUIOp::create(builder, type, value);
}

Value BufferLowering::fromStorage(Value stored, Type type) {
  if (type == stored.getType())
    return stored;
  if (getElementTypeOrSelf(type).isIndex())
    return arith::IndexCastOp::create(builder, type, stored);
  if (!getElementTypeOrSelf(type).isInteger(1))
    return arith::TruncIOp::create(builder, type, stored);
  Value zero =
      arith::ConstantOp::create(builder, builder.getZeroAttr(stored.getType()));
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, stored, zero);
}

//===----------------------------------------------------------------------===//
// Fields
//===----------------------------------------------------------------------===//

void BufferLowering::define(Value memref, Buffer buffer) {
  auto type = cast<MemRefType>(memref.getType());
  zipParts(type, buffer, [&](OpFoldResult &part, int64_t known) {
    if (ShapedType::isStatic(known))
      part = builder.getIndexAttr(known);
  });
  if (type.getLayout().isIdentity())
    for (int64_t last = type.getRank() - 1, dim = last; dim >= 0; --dim)
      buffer.strides[dim] = dim == last ? builder.getIndexAttr(1)
                                        : multiply(buffer.strides[dim + 1],
                                                   buffer.sizes[dim + 1]);
  buffers[memref] = std::move(buffer);
}

void BufferLowering::defineFromFields(Value memref, ValueRange fields) {
  auto type = cast<MemRefType>(memref.getType());
  Buffer buffer = makeBlank(type);
  auto next = fields.begin();
  buffer.base = *next++;
  zipParts(type, buffer, [&](OpFoldResult &part, int64_t known) {
    if (ShapedType::isDynamic(known))
      part = *next++;
  });
  define(memref, std::move(buffer));
}

void BufferLowering::defineDense(Value memref, Value base,
                                 ValueRange dynamicSizes) {
  SmallVector<Value> fields = {base};
  llvm::append_range(fields, dynamicSizes);
  defineFromFields(memref, fields);
}

SmallVector<Value> BufferLowering::getFields(Value value) {
  auto type = dyn_cast<MemRefType>(value.getType());
  if (!type)
    return {value};
  const Buffer &buffer = get(value);
  SmallVector<Value> fields = {buffer.base};
  zipParts(type, buffer, [&](OpFoldResult part, int64_t known) {
    if (ShapedType::isDynamic(known))
      fields.push_back(materialize(part));
  });
  return fields;
}

void BufferLowering::expandArguments(Block &block) {
  builder.setInsertionPointToStart(&block);
  for (BlockArgument argument : llvm::to_vector(block.getArguments())) {
    if (!isMemRef(argument))
      continue;
    SmallVector<Value> fields;
    for (Type type : getFieldTypes(argument.getType()))
      fields.push_back(block.addArgument(type, argument.getLoc()));
    defineFromFields(argument, fields);
  }
}

void BufferLowering::expandOperands(BranchOpInterface branch) {
  for (unsigned index = 0; index < branch->getNumSuccessors(); ++index) {
    MutableOperandRange operands =
        branch.getSuccessorOperands(index).getMutableForwardedOperands();
    SmallVector<Value> kept, fields;
    for (Value operand : OperandRange(operands))
      llvm::append_range(isMemRef(operand) ? fields : kept, getFields(operand));
    if (fields.empty())
      continue;
    llvm::append_range(kept, fields);
    operands.assign(kept);
  }
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

bool BufferLowering::lowerView(Operation *op) {
  if (!op->getNumResults() || !touchesMemRef(op))
    return false;
  Value result = op->getResult(0);
  bool isView = true;
  llvm::TypeSwitch<Operation *>(op)
      .Case<memref::CastOp, memref::AssumeAlignmentOp>(
          [&](auto) { define(result, get(op->getOperand(0))); })
      .Case([&](memref::MemorySpaceCastOp cast) {
        Buffer buffer = get(cast.getSource());
        Type type = getPointerType(llvm::cast<MemRefType>(result.getType()));
        if (type != buffer.base.getType())
          buffer.base =
              LLVM::AddrSpaceCastOp::create(builder, type, buffer.base);
        define(result, buffer);
      })
      .Case([&](memref::ReinterpretCastOp cast) {
        define(result, {get(cast.getSource()).base, cast.getMixedOffsets()[0],
                        llvm::to_vector<4>(cast.getMixedSizes()),
                        llvm::to_vector<4>(cast.getMixedStrides())});
      })
      .Case([&](memref::SubViewOp view) {
        const Buffer &source = get(view.getSource());
        Buffer buffer{
            source.base, linearize(source, view.getMixedOffsets()), {}, {}};
        llvm::SmallBitVector dropped = view.getDroppedDims();
        for (auto [dim, size, step] :
             llvm::enumerate(view.getMixedSizes(), view.getMixedStrides())) {
          if (dropped[dim])
            continue;
          buffer.sizes.push_back(size);
          buffer.strides.push_back(multiply(source.strides[dim], step));
        }
        define(result, buffer);
      })
      .Case([&](memref::ViewOp view) {
        defineDense(result, getAddress(view.getSource(), view.getByteShift()),
                    view.getSizes());
      })
      .Case([&](memref::TransposeOp transpose) {
        Buffer buffer = get(transpose.getIn());
        AffineMap order = transpose.getPermutation();
        for (auto *parts : {&buffer.sizes, &buffer.strides})
          *parts = applyPermutationMap<OpFoldResult>(order, *parts);
        define(result, buffer);
      })
      .Case([&](memref::ExpandShapeOp expand) {
        const Buffer &source = get(expand.getSrc());
        Buffer buffer{source.base,
                      source.offset,
                      llvm::to_vector<4>(expand.getMixedOutputShape()),
                      {}};
        buffer.strides.assign(buffer.sizes.size(), builder.getIndexAttr(1));
        for (auto [group, stride] :
             llvm::zip_equal(expand.getReassociationIndices(), source.strides))
          for (int64_t dim : llvm::reverse(group))
            buffer.strides[dim] =
                dim == group.back()
                    ? stride
                    : multiply(buffer.strides[dim + 1], buffer.sizes[dim + 1]);
        define(result, buffer);
      })
      .Case([&](memref::CollapseShapeOp collapse) {
        const Buffer &source = get(collapse.getSrc());
        Buffer buffer{source.base, source.offset, {}, {}};
        for (ArrayRef<int64_t> group : collapse.getReassociationIndices()) {
          // The stride is that of the last dimension whose extent is not 1.
          OpFoldResult size = source.sizes[group.front()];
          OpFoldResult stride = source.strides[group.front()];
          for (int64_t dim : group.drop_front()) {
            size = multiply(size, source.sizes[dim]);
            Value isUnit = builder.createOrFold<arith::CmpIOp>(
                arith::CmpIPredicate::eq, materialize(source.sizes[dim]),
                materialize(builder.getIndexAttr(1)));
            stride = builder.createOrFold<arith::SelectOp>(
                isUnit, materialize(stride), materialize(source.strides[dim]));
          }
          buffer.sizes.push_back(size);
          buffer.strides.push_back(stride);
        }
        define(result, buffer);
      })
      .Case([&](arith::SelectOp select) {
        SmallVector<Value> fields = getFields(select.getTrueValue());
        for (auto [field, other] :
             llvm::zip_equal(fields, getFields(select.getFalseValue())))
          field = arith::SelectOp::create(builder, select.getCondition(), field,
                                          other);
        defineFromFields(result, fields);
      })
      .Case([&](memref::ExtractStridedMetadataOp metadata) {
        Buffer source = get(metadata.getSource());
        defineDense(result, source.base, {});
        metadata.getOffset().replaceAllUsesWith(materialize(source.offset));
        for (auto [value, part] : llvm::zip_equal(
                 op->getResults().drop_front(2),
                 llvm::concat<OpFoldResult>(source.sizes, source.strides)))
          value.replaceAllUsesWith(materialize(part));
      })
      .Case([&](memref::ExtractAlignedPointerAsIndexOp extract) {
        Value address = LLVM::PtrToIntOp::create(builder, builder.getI64Type(),
                                                 get(extract.getSource()).base);
        result.replaceAllUsesWith(fromStorage(address, result.getType()));
      })
      .Case([&](memref::DimOp dim) {
        Value extent;
        for (auto [index, size] : llvm::enumerate(get(dim.getSource()).sizes)) {
          Value isThis = builder.createOrFold<arith::CmpIOp>(
              arith::CmpIPredicate::eq, dim.getIndex(),
              materialize(builder.getIndexAttr(index)));
          extent = index ? builder.createOrFold<arith::SelectOp>(
                               isThis, materialize(size), extent)
                         : materialize(size);
        }
        result.replaceAllUsesWith(extent);
      })
      .Default([&](Operation *) { isView = false; });
  return isView;
}

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

LogicalResult BufferLowering::refuse(Operation *op, StringRef where) {
  return op->emitOpError("cannot run ") << where;
}

static bool isUnstrided(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  return memref ? !memref.isStrided() : isa<BaseMemRefType>(type);
}

LogicalResult BufferLowering::lowerBody() {
  for (Block *block : getBlocksSortedByDominance(body)) {
    SmallVector<Operation *> ops(llvm::make_pointer_range(*block));
    if (!block->isEntryBlock())
      expandArguments(*block);
    for (Operation *op : ops) {
      if (llvm::any_of(op->getResultTypes(), isUnstrided))
        return op->emitOpError("needs a ranked memref with strides");
      builder.setInsertionPoint(op);
      builder.setLoc(op->getLoc());
      prepare(op);
      if (auto branch = dyn_cast<BranchOpInterface>(op))
        expandOperands(branch);
      else if (lowerView(op))
        eraseLater(op);
      else if (failed(lower(op)))
        return failure();
    }
  }
  for (Operation *op : llvm::reverse(lowered))
    op->erase();
  for (Block &block : llvm::drop_begin(body))
    block.eraseArguments(isMemRef);
  return success();
}
