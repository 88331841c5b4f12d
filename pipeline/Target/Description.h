//===- Description.h - The data of an artifact ------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_TARGET_DESCRIPTION_H
#define RADDLE_PIPELINE_TARGET_DESCRIPTION_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "pipeline/Target/Backend.h"
#include "pipeline/Target/ConstantData.h"
#include "runtime/raddle.h"

#include <optional>
#include <string>

namespace raddle::target {

/// Kernels that are compiled together, and load as one module.
struct KernelGroup {
  llvm::SmallVector<mlir::LLVM::LLVMFuncOp> kernels;
  std::string ptx;
  Cubin cubin;
};

/// The program as it was compiled for one architecture.
struct Variant {
  mlir::ModuleOp module;
  llvm::SmallVector<KernelGroup> groups;
  /// An object file, which defines `entrySymbol`.
  std::string hostCode;
  std::string entrySymbol;
};

/// Returns what the C API calls `element`, if it has a name for it.
std::optional<RaddleElementType> getRuntimeElement(mlir::Type element);

/// Fills `data` with the note and the `abi::Description` of `variants`, and
/// with a function for each of `imports` that jumps to what the runtime
/// provides.
mlir::LogicalResult describe(llvm::ArrayRef<Variant> variants,
                             llvm::ArrayRef<std::string> imports,
                             llvm::Module &data, ConstantData &constantData);

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_DESCRIPTION_H
