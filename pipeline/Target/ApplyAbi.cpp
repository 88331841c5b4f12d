//===- ApplyAbi.cpp - Gives kernels and the entry their final form --------===//
//
// Needs:      one function, at most one gpu.module, no scf, numbered checks.
// Guarantees: no memref op, assertion or launch is left.
// Refuses:    a signature that the C API cannot express, and a memory op that
//             has no meaning where it stands.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/InPlace.h"
#include "pipeline/Target/Abi.h"
#include "pipeline/Target/Buffers.h"
#include "pipeline/Target/Description.h"
#include "pipeline/Target/Passes.h"
#include "pipeline/Target/Support.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace raddle {
#define GEN_PASS_DEF_APPLYABIPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
struct ApplyAbi : raddle::impl::ApplyAbiPassBase<ApplyAbi> {
  void runOnOperation() override {
    if (failed(apply(getOperation())))
      signalPassFailure();
  }

  static LogicalResult apply(ModuleOp module);
};
} // namespace

static LogicalResult checkSignature(func::FuncOp entry) {
  for (Type type : llvm::concat<const Type>(entry.getArgumentTypes(),
                                            entry.getResultTypes())) {
    auto memref = dyn_cast<MemRefType>(type);
    if (!getRuntimeElement(memref ? memref.getElementType() : type) ||
        (memref && !memref.getLayout().isIdentity()))
      return emitError(entry.getLoc(), "an entry cannot take or return ")
             << type;
    if (memref && memref.getRank() > RADDLE_MAX_RANK)
      return emitError(entry.getLoc(), "an entry's tensors may have rank ")
             << int(RADDLE_MAX_RANK) << " at most, but one has rank "
             << memref.getRank();
  }
  return success();
}

static Type restoreSign(Type type, DictionaryAttr attrs) {
  auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(type));
  if (!integer || !attrs || !attrs.contains(kUnsignedAttrName))
    return type;
  Type element = IntegerType::get(type.getContext(), integer.getWidth(),
                                  IntegerType::Unsigned);
  auto memref = dyn_cast<MemRefType>(type);
  return memref ? Type(memref.clone(element)) : element;
}

static DictionaryAttr describeEntry(func::FuncOp entry) {
  SmallVector<Type> arguments, results;
  SmallVector<bool> writable;
  for (auto [index, type] : llvm::enumerate(entry.getArgumentTypes())) {
    arguments.push_back(restoreSign(type, entry.getArgAttrDict(index)));
    writable.push_back(isa<MemRefType>(type) &&
                       isWritableArgument(entry, index));
  }
  for (auto [index, type] : llvm::enumerate(entry.getResultTypes()))
    results.push_back(restoreSign(type, entry.getResultAttrDict(index)));
  Builder builder(entry);
  return builder.getDictionaryAttr(
      {{"name", entry.getSymNameAttr()},
       {"type", TypeAttr::get(builder.getFunctionType(arguments, results))},
       {"writable", builder.getDenseBoolArrayAttr(writable)}});
}

static int64_t findSharedBytes(ArrayRef<gpu::LaunchFuncOp> launches) {
  int64_t most = 0;
  for (gpu::LaunchFuncOp launch : launches)
    if (Value bytes = launch.getDynamicSharedMemorySize())
      most = std::max(most, getConstantIntValue(bytes).value_or(0));
  return most;
}

LogicalResult ApplyAbi::apply(ModuleOp module) {
  auto functions = module.getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(functions) || (*functions.begin()).isExternal() ||
      llvm::hasNItemsOrMore(module.getOps<gpu::GPUModuleOp>(), 2))
    return emitError(module.getLoc(),
                     "expected one function and at most one gpu.module");
  func::FuncOp entry = *functions.begin();
  if (failed(checkSignature(entry)))
    return failure();
  module->setAttr(kEntryAttrName, describeEntry(entry));

  SymbolTableCollection symbols;
  DenseMap<Operation *, KernelAbi> abis;
  int64_t index = 0;
  for (auto &[kernel, launches] : findLaunches(module)) {
    FailureOr<KernelAbi> abi =
        lowerKernel(kernel, symbols.getSymbolTable(kernel->getParentOp()));
    if (failed(abi))
      return failure();
    abi->index = index++;
    for (gpu::LaunchFuncOp launch : launches)
      abis[launch] = *abi;
    kernel->setAttr(kSharedBytesAttrName, Builder(module).getI64IntegerAttr(
                                              findSharedBytes(launches)));
  }
  if (failed(lowerHost(entry, abis)))
    return failure();
  for (auto global :
       llvm::make_early_inc_range(module.getOps<memref::GlobalOp>()))
    global.erase();
  return success();
}
