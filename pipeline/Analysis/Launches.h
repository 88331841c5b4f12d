//===- Launches.h - What Map says of launches and waits ---------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_LAUNCHES_H
#define RADDLE_PIPELINE_ANALYSIS_LAUNCHES_H

#include "llvm/ADT/StringRef.h"

namespace raddle {

/// On a launch: its blocks wait for each other. It gets no more of them than
/// can be resident, and does its work with any number.
inline constexpr llvm::StringLiteral kCooperativeAttrName =
    "raddle.cooperative";
/// On a launch: its kernel itself waits for the one before it, and so may start
/// early.
inline constexpr llvm::StringLiteral kOverlappingAttrName =
    "raddle.overlapping";
/// On an allocation of the host: its views are the scalars that kernels pass to
/// each other.
inline constexpr llvm::StringLiteral kCellsAttrName = "raddle.cells";
/// On a `memref.load` of the host: why the host needs the value.
inline constexpr llvm::StringLiteral kWaitAttrName = "raddle.wait";

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_LAUNCHES_H
