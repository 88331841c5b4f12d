//===- Interpreter.h - Runs an input program on the CPU ---------*- C++ -*-===//
//
// The oracle that compiled programs are compared with. It runs a program as it
// was parsed, one op after another, and shares no code with the compiler.
//
// Where the dialects leave a choice, it takes the plainest one: loops and
// reductions run in increasing order, and every float op rounds to its type.
// What they leave undefined fails the call at the op's location: a failed
// assert, an access out of range, shapes that disagree, a division by zero.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_REFERENCE_INTERPRETER_H
#define RADDLE_REFERENCE_INTERPRETER_H

#include "reference/Array.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Support/LLVM.h"

namespace raddle::reference {

/// Calls `entry`, a function of a module, and changes neither the IR nor the
/// arguments. Arrays are dense, and a scalar is one of rank 0. The arguments
/// must fit the function's type. On failure a diagnostic says why.
mlir::FailureOr<llvm::SmallVector<Array>>
interpret(mlir::func::FuncOp entry, llvm::ArrayRef<Array> arguments);

} // namespace raddle::reference

#endif // RADDLE_REFERENCE_INTERPRETER_H
