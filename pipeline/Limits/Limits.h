//===- Limits.h - How large a program may be --------------------*- C++ -*-===//
//
// MLIR, LLVM and the stages recurse along nests and along chains of ops. Within
// these limits, which docs/input.md lists, kStackBytes is enough for that.
//
// Each check takes linear time, and emits an error if it fails.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_LIMITS_LIMITS_H
#define RADDLE_PIPELINE_LIMITS_LIMITS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace raddle::limits {

/// Of regions and calls, of brackets, and of attributes, types and locations.
inline constexpr unsigned kNesting = 10'000;
/// In the entry, with every call inlined.
inline constexpr uint64_t kOps = 2'000'000;
/// Of one attribute, type or location, if no alias stood for any of them.
inline constexpr uint64_t kParts = 1'000'000;
/// In one affine expression. MLIR builds one in quadratic time.
inline constexpr unsigned kOperators = 1'000;
/// The loops around each block of a region, summed over the blocks. Finding the
/// loops takes that many steps.
inline constexpr uint64_t kLoopsAroundBlocks = 4'000'000;

inline constexpr int64_t kRank = 64;
/// The most axes that the artifact's description of an entry has room for.
inline constexpr int64_t kEntryRank = 16;
inline constexpr int64_t kTensorBytes = int64_t(1) << 48;
/// A sparse constant is made dense.
inline constexpr int64_t kSparseElements = int64_t(1) << 24;

mlir::LogicalResult checkRegions(mlir::Operation *root);

/// Checks regions, attributes, types and locations. `module` need not verify,
/// so this can come before anything else looks at it.
mlir::LogicalResult checkNesting(mlir::ModuleOp module);

/// Checks the size and the depth that `entry` would have with its calls
/// inlined. A call that cannot be inlined counts as one op.
mlir::LogicalResult checkInlined(mlir::func::FuncOp entry);

} // namespace raddle::limits

#endif // RADDLE_PIPELINE_LIMITS_LIMITS_H
