//===- KernelAbi.cpp - A kernel's parameters, memory and checks -----------===//

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Analysis/RollCalls.h"
#include "pipeline/Target/Abi.h"
#include "pipeline/Target/Buffers.h"
#include "pipeline/Target/Support.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace {
class KernelLowering : BufferLowering {
public:
  KernelLowering(gpu::GPUFuncOp kernel, SymbolTable &symbols)
      : BufferLowering(kernel.getBody()), kernel(kernel), symbols(symbols) {}

  FailureOr<KernelAbi> run();

private:
  LogicalResult lower(Operation *op) override;
  template <typename Op>
  LogicalResult lowerLoad(Op load, Value memref);
  template <typename Op>
  LogicalResult lowerStore(Op store, Value memref);
  LogicalResult lowerAlloca(memref::AllocaOp alloca);
  LogicalResult lowerSharedMemory(gpu::DynamicSharedMemoryOp shared);
  LogicalResult lowerTensorMap(TensorMapOp map);

  Value makeDescriptor(Value memref);
  void lowerRollCall(Operation *barrier, Block *exit);
  void lowerChecks();

  gpu::GPUFuncOp kernel;
  SymbolTable &symbols;
  SmallVector<cf::AssertOp> checks;
  SmallVector<Operation *> rollCalls;
  KernelAbi abi;
  unsigned numOperands = 0;
  /// What stands for each tensor map, until it becomes a parameter.
  SmallVector<LLVM::PoisonOp> tensorMaps;
};
} // namespace

template <typename Op>
static unsigned getAlignment(Op access, Value memref) {
  return access.getAlignment().value_or(
      getStorageBytes(getElementTypeOrSelf(memref)));
}

static bool hasOneDimension(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return !vector || vector.getRank() == 1;
}

template <typename Op>
LogicalResult KernelLowering::lowerLoad(Op load, Value memref) {
  Type type = load.getType();
  if (!hasOneDimension(type))
    return load.emitOpError("needs a vector of one dimension");
  Value stored = LLVM::LoadOp::create(
      builder, getStorageType(type), getAddress(memref, load.getIndices()),
      getAlignment(load, memref), /*isVolatile=*/false, load.getNontemporal());
  load.replaceAllUsesWith(fromStorage(stored, type));
  eraseLater(load);
  return success();
}

template <typename Op>
LogicalResult KernelLowering::lowerStore(Op store, Value memref) {
  Value value = store.getValueToStore();
  if (!hasOneDimension(value.getType()))
    return store.emitOpError("needs a vector of one dimension");
  LLVM::StoreOp::create(builder, toStorage(value),
                        getAddress(memref, store.getIndices()),
                        getAlignment(store, memref), /*isVolatile=*/false,
                        store.getNontemporal());
  eraseLater(store);
  return success();
}

/// Moves it to the entry block, where LLVM can turn it into registers.
LogicalResult KernelLowering::lowerAlloca(memref::AllocaOp alloca) {
  MemRefType type = alloca.getType();
  if (!type.hasStaticShape() || !type.getLayout().isIdentity() ||
      getPointerType(type).getAddressSpace())
    return alloca.emitOpError("needs a static, dense shape in private memory");
  builder.setInsertionPointToStart(&body.front());
  Value count =
      arith::ConstantIntOp::create(builder, type.getNumElements(), 64);
  Value base = LLVM::AllocaOp::create(
      builder, getPointerType(type), getStorageType(type.getElementType()),
      count,
      std::max<uint64_t>(alloca.getAlignment().value_or(0),
                         GpuTarget::kVectorBytes));
  defineDense(alloca, base, {});
  eraseLater(alloca);
  return success();
}

LogicalResult
KernelLowering::lowerSharedMemory(gpu::DynamicSharedMemoryOp shared) {
  // Enough for the widest swizzle of the tensor memory accelerator.
  constexpr unsigned kAlignment = 1024;
  constexpr StringLiteral kName = "__raddle_shared";
  auto global = symbols.lookup<LLVM::GlobalOp>(kName);
  if (!global) {
    OpBuilder top(kernel);
    global = LLVM::GlobalOp::create(
        top, top.getUnknownLoc(), LLVM::LLVMArrayType::get(top.getI8Type(), 0),
        /*isConstant=*/false, LLVM::Linkage::External, kName, Attribute(),
        kAlignment, getPointerType(shared.getType()).getAddressSpace());
    symbols.insert(global);
  }
  if (auto wanted = shared->getAttrOfType<IntegerAttr>("alignment"))
    global.setAlignment(
        std::max<uint64_t>(*global.getAlignment(), wanted.getInt()));
  defineDense(shared, LLVM::AddressOfOp::create(builder, global),
              materialize(builder.getIndexAttr(0)));
  eraseLater(shared);
  return success();
}

LogicalResult KernelLowering::lowerTensorMap(TensorMapOp map) {
  eraseLater(map);
  if (map->use_empty())
    return success();
  auto count = [&](int64_t number) { return builder.getIndexAttr(number); };
  OpFoldResult members[] = {
      get(map.getBuffer()).base,
      count(getStorageBytes(getElementTypeOrSelf(map.getBuffer()))),
      map.getLines(),
      map.getLength(),
      map.getStride(),
      count(map.getBoxLines()),
      count(map.getBoxLength())};
  SmallVector<LaunchWord, 0> &words = abi.tensorMaps.emplace_back();
  for (OpFoldResult member : members) {
    if (std::optional<int64_t> constant = getConstantIntValue(member)) {
      words.push_back({std::nullopt, *constant});
      continue;
    }
    auto field = dyn_cast<BlockArgument>(cast<Value>(member));
    if (!field || !field.getOwner()->isEntryBlock())
      return map.emitOpError("needs operands that the host knows");
    words.push_back({field.getArgNumber() - numOperands});
  }
  tensorMaps.push_back(LLVM::PoisonOp::create(builder, map.getType()));
  map.replaceAllUsesWith(tensorMaps.back().getResult());
  return success();
}

/// Packs a buffer as upstream's patterns expect it. They only compute
/// addresses, so the extents are left out, and cost no parameters.
Value KernelLowering::makeDescriptor(Value memref) {
  const Buffer &buffer = get(memref);
  Type pointer = buffer.base.getType(), word = builder.getI64Type();
  SmallVector<Type> members = {pointer, pointer, word};
  if (!buffer.sizes.empty())
    members.append(2, LLVM::LLVMArrayType::get(word, buffer.sizes.size()));

  Location loc = builder.getLoc();
  auto descriptor = MemRefDescriptor::poison(
      builder, loc,
      LLVM::LLVMStructType::getLiteral(builder.getContext(), members));
  descriptor.setAlignedPtr(builder, loc, buffer.base);
  descriptor.setOffset(builder, loc, toStorage(materialize(buffer.offset)));
  for (auto [dim, stride] : llvm::enumerate(buffer.strides))
    descriptor.setStride(builder, loc, dim, toStorage(materialize(stride)));
  return UnrealizedConversionCastOp::create(builder, memref.getType(),
                                            Value(descriptor))
      .getResult(0);
}

LogicalResult KernelLowering::lower(Operation *op) {
  if (op->removeAttr(kRollCallAttrName))
    rollCalls.push_back(op);
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](memref::LoadOp op) { return lowerLoad(op, op.getMemRef()); })
      .Case([&](vector::LoadOp op) { return lowerLoad(op, op.getBase()); })
      .Case([&](memref::StoreOp op) { return lowerStore(op, op.getMemRef()); })
      .Case([&](vector::StoreOp op) { return lowerStore(op, op.getBase()); })
      .Case([&](memref::AllocaOp op) { return lowerAlloca(op); })
      .Case(
          [&](gpu::DynamicSharedMemoryOp op) { return lowerSharedMemory(op); })
      .Case([&](TensorMapOp op) { return lowerTensorMap(op); })
      .Case([&](cf::AssertOp check) -> LogicalResult {
        if (!check->hasAttr(kCheckAttrName))
          return check.emitOpError("needs raddle-number-checks first");
        checks.push_back(check);
        return success();
      })
      .Default([&](Operation *) {
        if (!touchesMemRef(op))
          return success();
        if (llvm::any_of(op->getResults(), isMemRef) ||
            !(isa<nvgpu::NVGPUDialect>(op->getDialect()) ||
              isa<memref::AtomicRMWOp, memref::GenericAtomicRMWOp,
                  vector::MaskedLoadOp, vector::MaskedStoreOp>(op)))
          return refuse(op, "in a kernel");
        for (OpOperand &operand : op->getOpOperands())
          if (isMemRef(operand.get()))
            operand.set(makeDescriptor(operand.get()));
        return success();
      });
}

/// A thread that has exited casts no vote.
void KernelLowering::lowerRollCall(Operation *barrier, Block *exit) {
  Block *block = barrier->getBlock();
  Block *rest = block->splitBlock(barrier->getNextNode());
  builder.setInsertionPointToEnd(block);
  builder.setLoc(barrier->getLoc());
  Type i32 = builder.getI32Type();
  Value all, present;
  if (auto warp = dyn_cast<NVVM::SyncWarpOp>(barrier)) {
    all = warp.getMask();
    present = NVVM::VoteSyncOp::create(
        builder, i32, all, arith::ConstantIntOp::create(builder, 1, 1),
        NVVM::VoteSyncKind::ballot);
  } else {
    all = arith::ConstantIntOp::create(builder, i32,
                                       kernel.getKnownBlockSize()->front());
    present =
        NVVM::BarrierOp::create(builder, i32, nullptr, nullptr,
                                builder.getAttr<NVVM::BarrierReductionAttr>(
                                    NVVM::BarrierReduction::POPC),
                                arith::ConstantIntOp::create(builder, i32, 1))
            .getRes();
    barrier->erase();
  }
  cf::CondBranchOp::create(
      builder,
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, present, all),
      rest, exit);
}

/// A thread that fails a check reports it and exits. It leaves a status that is
/// already set, since this failure may only follow from that one.
void KernelLowering::lowerChecks() {
  Location loc = kernel.getLoc();
  Type i32 = builder.getI32Type();
  Value address =
      body.addArgument(builder.getType<LLVM::LLVMPointerType>(), loc);
  Value first = body.addArgument(i32, loc);

  builder.setLoc(loc);
  Block *exit = builder.createBlock(&body, body.end());
  NVVM::Exit::create(builder, loc);
  LLVM::UnreachableOp::create(builder);
  Block *report = builder.createBlock(exit);
  Block *failure = builder.createBlock(report, i32, loc);
  Value status = LLVM::LoadOp::create(builder, i32, address, /*alignment=*/4,
                                      /*isVolatile=*/true);
  Value isFirst =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, status,
                            arith::ConstantIntOp::create(builder, i32, 0));
  cf::CondBranchOp::create(builder, isFirst, report, exit);
  builder.setInsertionPointToStart(report);
  LLVM::StoreOp::create(
      builder, arith::AddIOp::create(builder, first, failure->getArgument(0)),
      address, /*alignment=*/4, /*isVolatile=*/true);
  cf::BranchOp::create(builder, exit);

  for (cf::AssertOp check : llvm::reverse(checks)) {
    builder.setInsertionPoint(check);
    Value number = arith::ConstantOp::create(
        builder, check->getAttrOfType<IntegerAttr>(kCheckAttrName));
    branchOnFailure(check, failure, number);
  }
  for (Operation *barrier : llvm::reverse(rollCalls))
    lowerRollCall(barrier, exit);
}

FailureOr<KernelAbi> KernelLowering::run() {
  numOperands = kernel.getNumArguments();
  if (body.getNumArguments() != numOperands)
    return kernel.emitOpError("must take its memory from "
                              "gpu.dynamic_shared_memory and memref.alloca");

  Block &entry = body.front();
  builder.setInsertionPointToStart(&entry);
  SmallVector<DictionaryAttr> fieldAttrs;
  for (unsigned index = 0; index < numOperands; ++index) {
    Value operand = entry.getArgument(index);
    SmallVector<Value> fields;
    for (Type type : getFieldTypes(operand.getType())) {
      // PTX has no parameters of odd widths.
      if (type.isInteger())
        type = getStorageType(type);
      fieldAttrs.push_back(fields.empty() ? kernel.getArgAttrDict(index)
                                          : nullptr);
      fields.push_back(entry.addArgument(type, operand.getLoc()));
    }
    if (isMemRef(operand))
      defineFromFields(operand, fields);
    else if (operand.getType().isIntOrIndexOrFloat() &&
             getStorageBytes(operand.getType()) <= 8)
      operand.replaceAllUsesWith(
          fromStorage(fields.front(), operand.getType()));
    else
      return kernel.emitOpError("cannot take ") << operand.getType();
  }
  if (failed(lowerBody()))
    return failure();
  entry.eraseArguments(0, numOperands);
  IRRewriter rewriter(builder.getContext());
  (void)runRegionDCE(rewriter, body);

  SmallVector<DictionaryAttr> attrs;
  for (auto [field, attr] : llvm::zip_equal(entry.getArguments(), fieldAttrs)) {
    abi.used.push_back(!field.use_empty());
    if (!field.use_empty())
      attrs.push_back(attr);
  }
  entry.eraseArguments([](BlockArgument field) { return field.use_empty(); });
  abi.hasChecks = !checks.empty();
  if (abi.hasChecks) {
    lowerChecks();
    kernel->setAttr(kChecksAttrName, builder.getUnitAttr());
  }
  for (LLVM::PoisonOp map : tensorMaps) {
    map.replaceAllUsesWith(entry.addArgument(map.getType(), map.getLoc()));
    map.erase();
  }
  if (!tensorMaps.empty())
    kernel->setAttr(kTensorMapsAttrName,
                    builder.getI64IntegerAttr(tensorMaps.size()));
  attrs.resize(entry.getNumArguments());
  kernel.setFunctionType(builder.getFunctionType(entry.getArgumentTypes(), {}));
  kernel.setAllArgAttrs(attrs);
  return abi;
}

FailureOr<KernelAbi> target::lowerKernel(gpu::GPUFuncOp kernel,
                                         SymbolTable &symbols) {
  return KernelLowering(kernel, symbols).run();
}
