//===- HostAbi.cpp - The entry as calls of the runtime --------------------===//
//
// Every pointer in host code is a device address, and is only passed on. The
// code holds nothing that needs cleaning up: when a service fails it returns at
// once, and the runtime frees the call's buffers.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Launches.h"
#include "pipeline/Target/Abi.h"
#include "pipeline/Target/Buffers.h"
#include "pipeline/Target/Support.h"
#include "runtime/Abi.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <unordered_map>

using namespace mlir;
using namespace raddle;
using namespace raddle::target;
namespace service = raddle::abi::service;

namespace {
class HostLowering : BufferLowering {
public:
  HostLowering(func::FuncOp entry,
               const DenseMap<Operation *, KernelAbi> &launches)
      : BufferLowering(entry.getBody()), entry(entry),
        module(entry->getParentOfType<ModuleOp>()), symbols(module),
        launches(launches), i64(builder.getI64Type()),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  LogicalResult run();

private:
  void prepare(Operation *op) override;
  LogicalResult lower(Operation *op) override;

  void unpackArguments();
  LogicalResult lowerAlloc(Value memref, ValueRange dynamicSizes);
  LogicalResult lowerConstant(memref::GetGlobalOp get);
  void lowerCopy(memref::CopyOp copy);
  void lowerLoad(memref::LoadOp load);
  void finishLoads();
  void lowerLaunch(gpu::LaunchFuncOp launch);
  void lowerExternalCall(ExternalCallOp call);
  void lowerReturn(func::ReturnOp ret);
  void lowerChecks();

  Value word(int64_t value);
  Value addSite(StringRef message);
  Value getWordAddress(Value words, int64_t index);
  Value loadWord(Value words, int64_t index, Type type);
  Value loadFromFrame(size_t offset);
  Value pack(ValueRange values);
  SmallVector<Value> toWords(ValueRange values);
  Value call(StringRef service, ValueRange arguments, Type result);
  Value callOrReturn(StringRef service, ValueRange arguments, Type result);

  func::FuncOp entry;
  ModuleOp module;
  SymbolTable symbols;
  const DenseMap<Operation *, KernelAbi> &launches;
  Type i64, pointer;

  Value frame;
  /// Room for the words that one service reads.
  LLVM::AllocaOp scratch;
  SmallVector<Value> scratchWords;
  /// Constants and scratch addresses are made once, before this op.
  Operation *prologueEnd = nullptr;
  std::unordered_map<int64_t, Value> constantWords;

  /// The loads that have been queued, but not waited for.
  SetVector<Operation *> queuedLoads;
  /// Each assertion and its site, or null if a service has already failed.
  SmallVector<std::pair<cf::AssertOp, Value>> checks;
  SmallVector<Attribute> sites;
  llvm::MapVector<Attribute, int64_t> constants, externals;
};
} // namespace

//===----------------------------------------------------------------------===//
// Words and services
//===----------------------------------------------------------------------===//

Value HostLowering::word(int64_t value) {
  Value &constant = constantWords[value];
  if (!constant) {
    OpBuilder prologue(prologueEnd);
    constant = LLVM::ConstantOp::create(prologue, entry.getLoc(), i64, value);
  }
  return constant;
}

/// Returns the number of a new site, at the op that is being lowered.
Value HostLowering::addSite(StringRef message) {
  sites.push_back(
      builder.getStringAttr(describeSite(builder.getLoc(), message)));
  return word(sites.size() - 1);
}

Value HostLowering::getWordAddress(Value words, int64_t index) {
  return LLVM::GEPOp::create(builder, pointer, i64, words,
                             ArrayRef<LLVM::GEPArg>{int32_t(index)});
}

Value HostLowering::loadWord(Value words, int64_t index, Type type) {
  return fromStorage(LLVM::LoadOp::create(builder, getStorageType(type),
                                          getWordAddress(words, index)),
                     type);
}

Value HostLowering::loadFromFrame(size_t offset) {
  return loadWord(frame, offset / sizeof(uint64_t), pointer);
}

/// Returns the address of words that hold `values` until the next call of this.
Value HostLowering::pack(ValueRange values) {
  while (scratchWords.size() < values.size()) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(prologueEnd);
    scratchWords.push_back(getWordAddress(scratch, scratchWords.size()));
  }
  for (auto [value, address] : llvm::zip_first(values, scratchWords)) {
    // The runtime compares whole words, to tell which launches are unchanged.
    Value stored = toStorage(value);
    if (Type type = stored.getType();
        type.isIntOrFloat() && type.getIntOrFloatBitWidth() < 64)
      LLVM::StoreOp::create(builder, word(0), address);
    LLVM::StoreOp::create(builder, stored, address);
  }
  return scratch;
}

Value HostLowering::call(StringRef service, ValueRange arguments, Type result) {
  SmallVector<Value> operands = {frame};
  for (Value argument : arguments) {
    Value operand = toStorage(argument);
    if (isa<LLVM::LLVMPointerType>(operand.getType()) &&
        operand.getType() != pointer)
      operand = LLVM::AddrSpaceCastOp::create(builder, pointer, operand);
    operands.push_back(operand);
  }
  std::string name = (kImportPrefix + service).str();
  auto callee = symbols.lookup<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    OpBuilder top(entry);
    callee = LLVM::LLVMFuncOp::create(
        top, top.getUnknownLoc(), name,
        LLVM::LLVMFunctionType::get(
            result, llvm::to_vector(ValueRange(operands).getTypes())));
    symbols.insert(callee);
  }
  return LLVM::CallOp::create(builder, callee, operands).getResult();
}

Value HostLowering::callOrReturn(StringRef service, ValueRange arguments,
                                 Type type) {
  Value result = call(service, arguments, type);
  Value ok = LLVM::ICmpOp::create(
      builder, LLVM::ICmpPredicate::ne, result,
      type == i64 ? word(0) : LLVM::ZeroOp::create(builder, type));
  checks.emplace_back(cf::AssertOp::create(builder, ok, ""), nullptr);
  return result;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

void HostLowering::unpackArguments() {
  Value words = loadFromFrame(offsetof(abi::Frame, arguments));
  int64_t next = 0;
  for (Value argument : entry.getArguments().drop_back()) {
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type) {
      argument.replaceAllUsesWith(loadWord(words, next++, argument.getType()));
      continue;
    }
    Value base = loadWord(words, next++, getPointerType(type));
    SmallVector<Value> sizes;
    for (int64_t dim = 0; dim < type.getRank(); ++dim, ++next)
      if (type.isDynamicDim(dim))
        sizes.push_back(loadWord(words, next, builder.getIndexType()));
    defineDense(argument, base, sizes);
  }
}

LogicalResult HostLowering::lowerAlloc(Value memref, ValueRange dynamicSizes) {
  Operation *op = memref.getDefiningOp();
  auto type = cast<MemRefType>(memref.getType());
  if (!type.getLayout().isIdentity())
    return op->emitOpError("needs the identity layout");
  SmallVector<Value> extents;
  auto nextDynamic = dynamicSizes.begin();
  for (int64_t extent : type.getShape())
    extents.push_back(ShapedType::isDynamic(extent) ? *nextDynamic++
                                                    : word(extent));
  int64_t result = -1;
  if (auto attr = op->getAttrOfType<IntegerAttr>(kResultAttrName))
    result = attr.getInt();
  if (result >= int64_t(entry.getNumResults()) ||
      (result >= 0 && !isa<MemRefType>(entry.getResultTypes()[result])))
    return op->emitOpError("is marked as a result that is no memref");

  Value base = callOrReturn(service::kAllocate,
                            {word(getStorageBytes(type.getElementType())),
                             word(type.getRank()), pack(extents), word(result),
                             addSite("a tensor has an impossible shape")},
                            pointer);
  if (getPointerType(type) != pointer)
    base = LLVM::AddrSpaceCastOp::create(builder, getPointerType(type), base);
  defineDense(memref, base, dynamicSizes);
  return success();
}

LogicalResult HostLowering::lowerConstant(memref::GetGlobalOp get) {
  auto global = symbols.lookup<memref::GlobalOp>(get.getName());
  ElementsAttr contents = global.getConstantInitValue();
  if (!isa_and_present<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(
          contents))
    return global.emitOpError("must be a dense constant");
  int64_t index =
      constants.try_emplace(contents, constants.size()).first->second;
  defineDense(get,
              loadWord(loadFromFrame(offsetof(abi::Frame, constants)), index,
                       getPointerType(get.getType())),
              {});
  return success();
}

void HostLowering::lowerCopy(memref::CopyOp copy) {
  OpFoldResult bytes = builder.getIndexAttr(
      getStorageBytes(getElementTypeOrSelf(copy.getSource())));
  for (OpFoldResult size : get(copy.getSource()).sizes)
    bytes = multiply(bytes, size);
  callOrReturn(service::kCopy,
               {getAddress(copy.getTarget()), getAddress(copy.getSource()),
                materialize(bytes)},
               i64);
}

void HostLowering::lowerLoad(memref::LoadOp load) {
  if (queuedLoads.size() == abi::kReadSlots)
    finishLoads();
  callOrReturn(service::kRead,
               {word(queuedLoads.size()),
                getAddress(load.getMemRef(), load.getIndices()),
                word(getStorageBytes(load.getType()))},
               i64);
  queuedLoads.insert(load);
}

void HostLowering::finishLoads() {
  callOrReturn(service::kWait, {}, i64);
  Value slots = loadFromFrame(offsetof(abi::Frame, slots));
  for (auto [slot, load] : llvm::enumerate(queuedLoads.takeVector())) {
    Value value = load->getResult(0);
    value.replaceAllUsesWith(loadWord(slots, slot, value.getType()));
  }
}

void HostLowering::lowerLaunch(gpu::LaunchFuncOp launch) {
  const KernelAbi &kernel = launches.at(launch);
  SmallVector<Value> words = {launch.getGridSizeX(),
                              launch.getGridSizeY(),
                              launch.getGridSizeZ(),
                              launch.getBlockSizeX(),
                              launch.getBlockSizeY(),
                              launch.getBlockSizeZ(),
                              launch.getDynamicSharedMemorySize()};
  for (Value &size : words) {
    if (std::optional<int64_t> known = size ? getConstantIntValue(size) : 0)
      size = word(*known);
    else if (size.getType().isInteger(32))
      size = arith::ExtSIOp::create(builder, i64, size);
  }

  words.push_back(word(kernel.tensorMaps.size()));
  words.push_back(
      word((launch->hasAttr(kCooperativeAttrName) ? abi::kCooperative : 0) |
           (launch->hasAttr(kOverlappingAttrName) ? abi::kOverlapping : 0)));

  SmallVector<Value> fields;
  for (Value operand : launch.getKernelOperands())
    llvm::append_range(fields, getFields(operand));
  for (unsigned position : kernel.used.set_bits())
    words.push_back(fields[position]);
  if (kernel.hasChecks) {
    words.push_back(loadFromFrame(offsetof(abi::Frame, status)));
    words.push_back(word(sites.size() + 1));
    llvm::append_range(sites,
                       launch->getAttrOfType<ArrayAttr>(kChecksAttrName));
  }
  for (ArrayRef<LaunchWord> map : kernel.tensorMaps)
    for (auto [field, constant] : map)
      words.push_back(field ? fields[*field] : word(constant));
  callOrReturn(service::kLaunch, {word(kernel.index), pack(words)}, i64);
}

/// Spells values as abi::Frame does.
SmallVector<Value> HostLowering::toWords(ValueRange values) {
  SmallVector<Value> words;
  for (Value value : values) {
    if (!isMemRef(value)) {
      words.push_back(value);
      continue;
    }
    words.push_back(get(value).base);
    for (OpFoldResult size : get(value).sizes)
      words.push_back(materialize(size));
  }
  return words;
}

void HostLowering::lowerExternalCall(ExternalCallOp call) {
  auto type = builder.getFunctionType(call.getInputs().getTypes(),
                                      call.getOutputs().getTypes());
  Attribute function = builder.getDictionaryAttr(
      {{"name", call.getCalleeAttr()}, {"type", TypeAttr::get(type)}});
  int64_t index =
      externals.try_emplace(function, externals.size()).first->second;
  callOrReturn(service::kExternal,
               {word(index), pack(toWords(call.getOperands()))}, i64);
}

void HostLowering::lowerReturn(func::ReturnOp ret) {
  Value words = loadFromFrame(offsetof(abi::Frame, results));
  for (auto [index, value] : llvm::enumerate(toWords(ret.getOperands())))
    LLVM::StoreOp::create(builder, toStorage(value),
                          getWordAddress(words, index));
  LLVM::ReturnOp::create(builder, ValueRange());
}

/// Waits for the queued loads as late as this block allows.
void HostLowering::prepare(Operation *op) {
  if (queuedLoads.empty())
    return;
  if (op->hasTrait<OpTrait::IsTerminator>() || isa<OpenOp>(op) ||
      llvm::any_of(op->getOperands(), [&](Value operand) {
        return queuedLoads.contains(operand.getDefiningOp());
      }))
    finishLoads();
}

LogicalResult HostLowering::lower(Operation *op) {
  if (auto check = dyn_cast<cf::AssertOp>(op)) {
    checks.emplace_back(check, addSite(check.getMsg()));
    return success();
  }
  if (!touchesMemRef(op) &&
      !isa<gpu::LaunchFuncOp, CountCopyOp, EndBodyOp, ExternalCallOp,
           MultiprocessorsOp, func::ReturnOp>(op))
    return success();

  LogicalResult result = success();
  llvm::TypeSwitch<Operation *>(op)
      .Case<memref::AllocOp, memref::AllocaOp>(
          [&](auto op) { result = lowerAlloc(op, op.getDynamicSizes()); })
      .Case([&](memref::DeallocOp op) {
        callOrReturn(service::kFree, get(op.getMemref()).base, i64);
      })
      .Case([&](memref::GetGlobalOp op) { result = lowerConstant(op); })
      .Case([&](memref::CopyOp op) { lowerCopy(op); })
      .Case([&](CountCopyOp op) {
        call(service::kCountCopy, op.getBytes(), i64);
      })
      .Case([&](CopyCounterOp op) {
        defineDense(op, loadFromFrame(offsetof(abi::Frame, copyCounter)), {});
      })
      .Case([&](gpu::MemsetOp op) {
        if (op.getDst().getType().getRank() != 0 ||
            !isZeroInteger(op.getValue()))
          result = refuse(op, "but to clear one integer");
        else
          callOrReturn(service::kClear,
                       {getAddress(op.getDst()),
                        word(getStorageBytes(op.getValue().getType()))},
                       i64);
      })
      .Case([&](OpenOp op) {
        abi::Conditional kind = op.getKind() == "while" ? abi::kWhile
                                : op.getKind() == "if"  ? abi::kIf
                                                        : abi::kSwitch;
        callOrReturn(service::kOpen,
                     {word(kind), word(op.getNumBodies()),
                      getAddress(op.getSelector()), getAddress(op.getSignal())},
                     i64);
      })
      .Case([&](EndBodyOp) { callOrReturn(service::kEndBody, {}, i64); })
      .Case([&](MultiprocessorsOp op) {
        op.replaceAllUsesWith(loadWord(
            frame, offsetof(abi::Frame, multiprocessors) / sizeof(uint64_t),
            op.getType()));
      })
      .Case([&](memref::LoadOp load) {
        if (load.getType().isIntOrIndexOrFloat())
          lowerLoad(load);
        else
          result = refuse(op, "on the host");
      })
      .Case([&](gpu::LaunchFuncOp launch) {
        if (launch.hasClusterSize() || launch.getAsyncToken())
          result = refuse(op, "with a cluster or a token");
        else
          lowerLaunch(launch);
      })
      .Case([&](ExternalCallOp call) { lowerExternalCall(call); })
      .Case([&](func::ReturnOp op) { lowerReturn(op); })
      .Default([&](Operation *) { result = refuse(op, "on the host"); });
  eraseLater(op);
  return result;
}

void HostLowering::lowerChecks() {
  if (checks.empty())
    return;
  builder.setLoc(entry.getLoc());
  Block *exit = builder.createBlock(&body, body.end());
  LLVM::ReturnOp::create(builder, ValueRange());
  Block *failure = nullptr;
  if (llvm::any_of(checks, [](auto &check) { return bool(check.second); })) {
    failure = builder.createBlock(exit, i64, entry.getLoc());
    call(service::kFail, failure->getArgument(0), i64);
    cf::BranchOp::create(builder, exit);
  }
  for (auto [check, site] : llvm::reverse(checks)) {
    if (site)
      branchOnFailure(check, failure, site);
    else
      branchOnFailure(check, exit, {});
  }
}

LogicalResult HostLowering::run() {
  // An alloca is device memory until the call ends, so a loop must not repeat
  // it.
  Block &first = body.front();
  for (auto alloca : llvm::to_vector(body.getOps<memref::AllocaOp>()))
    if (alloca->getBlock() != &first && alloca.getType().hasStaticShape())
      alloca->moveBefore(first.getTerminator());

  frame = first.addArgument(pointer, entry.getLoc());
  builder.setInsertionPointToStart(&first);
  auto scratchSize = LLVM::ConstantOp::create(builder, i64, int64_t(0));
  scratch = LLVM::AllocaOp::create(builder, pointer, i64, scratchSize);
  prologueEnd = LLVM::ZeroOp::create(builder, pointer);
  unpackArguments();
  if (failed(lowerBody()))
    return failure();
  lowerChecks();
  prologueEnd->erase();
  scratchSize.setValueAttr(builder.getI64IntegerAttr(scratchWords.size()));
  first.eraseArguments(0, first.getNumArguments() - 1);

  module->setAttr(kSitesAttrName, builder.getArrayAttr(sites));
  module->setAttr(kExternalsAttrName,
                  builder.getArrayAttr(llvm::to_vector(externals.keys())));
  module->setAttr(kConstantsAttrName,
                  builder.getArrayAttr(llvm::to_vector(constants.keys())));
  builder.setInsertionPoint(entry);
  auto function = LLVM::LLVMFuncOp::create(
      builder, entry.getLoc(), kEntrySymbol,
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  pointer));
  function.getBody().takeBody(body);
  entry.erase();
  return success();
}

LogicalResult
target::lowerHost(func::FuncOp entry,
                  const DenseMap<Operation *, KernelAbi> &launches) {
  return HostLowering(entry, launches).run();
}
