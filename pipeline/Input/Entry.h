//===- Entry.h - The function that a program starts in ----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_INPUT_ENTRY_H
#define RADDLE_PIPELINE_INPUT_ENTRY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace raddle {

/// Returns the function called `name` or, if that is empty, `@main` or else the
/// only public function. Returns null after emitting a diagnostic.
mlir::func::FuncOp findEntry(mlir::ModuleOp module, llvm::StringRef name);

} // namespace raddle

#endif // RADDLE_PIPELINE_INPUT_ENTRY_H
