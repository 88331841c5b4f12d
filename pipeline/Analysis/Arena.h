//===- Arena.h - How temporaries look in the arena --------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ARENA_H
#define RADDLE_PIPELINE_ANALYSIS_ARENA_H

#include "llvm/ADT/StringRef.h"

namespace raddle {

/// On a `memref.view` of the host: it stands for an allocation. It is aligned
/// as one, and for as long as it is used no other buffer in use overlaps it.
inline constexpr llvm::StringLiteral kTemporaryAttrName = "raddle.temporary";

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_ARENA_H
