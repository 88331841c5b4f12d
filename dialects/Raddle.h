//===- Raddle.h - The raddle dialect and its ops ----------------*- C++ -*-===//

#ifndef RADDLE_DIALECTS_RADDLE_H
#define RADDLE_DIALECTS_RADDLE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/RegionKindInterface.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/RaddleDialect.h.inc"

#define GET_OP_CLASSES
#include "dialects/RaddleOps.h.inc"

namespace raddle {

/// On a module: the name of the GPU to compile for. See GpuTarget.
inline constexpr llvm::StringLiteral kTargetAttrName = "raddle.target";
/// On a contraction's `arith.mulf`, or on the module for all: its f32 factors
/// may be cut to TF32.
inline constexpr llvm::StringLiteral kTf32AttrName = "raddle.tf32";
/// On an outermost forall: the number of threads in each block.
inline constexpr llvm::StringLiteral kThreadsAttrName = "raddle.threads";
/// On an outermost forall: what its kernel should be called.
inline constexpr llvm::StringLiteral kNameAttrName = "raddle.name";
/// On an outermost forall: `nvvm` attributes for its kernel, such as the size
/// of a cluster.
inline constexpr llvm::StringLiteral kDirectivesAttrName = "raddle.directives";
/// On a thread or lane forall: it has one iteration for each member of its
/// team, all of which run at once and may wait on each other.
inline constexpr llvm::StringLiteral kCoresidentAttrName = "raddle.coresident";
/// On an argument or result of the entry: its integers were unsigned.
inline constexpr llvm::StringLiteral kUnsignedAttrName = "raddle.unsigned";
/// On an allocation: the position of the result that it becomes.
inline constexpr llvm::StringLiteral kResultAttrName = "raddle.result";

} // namespace raddle

#endif // RADDLE_DIALECTS_RADDLE_H
