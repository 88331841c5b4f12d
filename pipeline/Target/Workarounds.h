//===- Workarounds.h - Where LLVM would get a kernel wrong ------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_TARGET_WORKAROUNDS_H
#define RADDLE_PIPELINE_TARGET_WORKAROUNDS_H

#include "llvm/IR/PassManager.h"
#include "llvm/Target/TargetMachine.h"

namespace raddle::target {

/// Inline PTX may be `.aligned`, so LLVM must not copy it into the two sides of
/// a branch. MLIR has no way to say so.
void markConvergent(llvm::Function &function);

/// Rewrites what the back end would turn into wrong PTX. The optimizer makes
/// such forms from harmless ones, so this must come after it.
void mendOptimized(llvm::Function &function, llvm::TargetMachine &machine,
                   llvm::FunctionAnalysisManager &analyses);

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_WORKAROUNDS_H
