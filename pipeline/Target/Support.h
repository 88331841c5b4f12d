//===- Support.h - What the files of Target share ---------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_TARGET_SUPPORT_H
#define RADDLE_PIPELINE_TARGET_SUPPORT_H

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/ADT/MapVector.h"

#include <string>

namespace raddle::target {

/// On the module: the entry's `name`, its `type` with unsigned integers
/// restored, and which arguments are `writable`.
inline constexpr llvm::StringLiteral kEntryAttrName = "raddle.entry";
/// On the module: the `name` and `type` of each external function.
inline constexpr llvm::StringLiteral kExternalsAttrName = "raddle.externals";
/// On the module: the contents of each constant.
inline constexpr llvm::StringLiteral kConstantsAttrName = "raddle.constants";
/// On the module: the message of each check.
inline constexpr llvm::StringLiteral kSitesAttrName = "raddle.sites";
/// On an assertion in a kernel: its position in its launches' `checks`.
inline constexpr llvm::StringLiteral kCheckAttrName = "check";
/// On a launch: the messages of its kernel. On a kernel: that it has some.
inline constexpr llvm::StringLiteral kChecksAttrName = "checks";
/// On a kernel: the most dynamic shared memory that a launch is known to ask.
inline constexpr llvm::StringLiteral kSharedBytesAttrName = "shared_bytes";
/// On a kernel: how many of its last parameters are tensor maps.
inline constexpr llvm::StringLiteral kTensorMapsAttrName = "tensor_maps";

/// The function that the entry becomes.
inline constexpr llvm::StringLiteral kEntrySymbol = "raddle.entry";
/// Sets what host code imports apart from the program's own symbols.
inline constexpr llvm::StringLiteral kImportPrefix = "raddle.import.";

/// Each kernel with its launches, in the order of the kernels.
using Launches = llvm::MapVector<mlir::gpu::GPUFuncOp,
                                 llvm::SmallVector<mlir::gpu::LaunchFuncOp, 1>>;
Launches findLaunches(mlir::ModuleOp module);

/// Returns "FILE:LINE:COLUMN: message".
std::string describeSite(mlir::Location loc, llvm::StringRef message);

/// Tries `patterns` once on each of `ops`, in that order, without folding.
void applyOnce(llvm::ArrayRef<mlir::Operation *> ops,
               mlir::RewritePatternSet &&patterns);

/// Replaces an assertion by a branch to `failure` where it does not hold. Takes
/// linear time in all if a block's assertions are given last to first.
void branchOnFailure(mlir::cf::AssertOp check, mlir::Block *failure,
                     mlir::ValueRange operands);

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_SUPPORT_H
