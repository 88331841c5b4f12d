//===- Abi.h - The two halves of raddle-apply-abi ---------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_TARGET_ABI_H
#define RADDLE_PIPELINE_TARGET_ABI_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "llvm/ADT/BitVector.h"

namespace raddle::target {

/// A word of a launch: a field of its operands, or else a constant.
struct LaunchWord {
  std::optional<unsigned> field;
  int64_t constant = 0;
};

/// How a kernel is launched. Its parameters are the `used` ones among the
/// fields of its operands; then, if it has checks, the address of the status
/// word and the status that stands for its first check; then its tensor maps.
struct KernelAbi {
  /// The kernel's position in the artifact.
  int64_t index = 0;
  llvm::BitVector used;
  bool hasChecks = false;
  /// The members of an abi::TensorMap, for each.
  llvm::SmallVector<llvm::SmallVector<LaunchWord, 0>, 0> tensorMaps;
};

mlir::FailureOr<KernelAbi> lowerKernel(mlir::gpu::GPUFuncOp kernel,
                                       mlir::SymbolTable &symbols);

/// Replaces the entry, given the kernel of each launch.
mlir::LogicalResult
lowerHost(mlir::func::FuncOp entry,
          const llvm::DenseMap<mlir::Operation *, KernelAbi> &launches);

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_ABI_H
