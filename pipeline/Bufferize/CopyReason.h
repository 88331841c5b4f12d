//===- CopyReason.h - Why a copy is made ------------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_COPYREASON_H
#define RADDLE_PIPELINE_BUFFERIZE_COPYREASON_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

#include <optional>

namespace raddle {

/// On a `memref.copy`: a CopyReason, as a dictionary.
inline constexpr llvm::StringLiteral kReasonAttrName = "raddle.reason";

struct CopyReason {
  enum Kind {
    /// A tensor is updated, and its old value is read afterwards.
    ReadLater,
    /// The same, but by another trip of a loop or iteration of a forall.
    ReadAgain,
    /// The same, but only a slice of the old value is read, and copied.
    SavedSlice,
    /// An argument or a constant is updated.
    ReadOnly,
    /// An iteration of a forall updates a tensor that the others can see.
    Shared,
    /// A value is inserted that was not computed in the window it goes to.
    Inserted,
    /// A value moves to a window that overlaps its own.
    Overlap,
    /// The sides of a branch leave a value in different buffers.
    Joined,
    /// A loop body leaves a value outside the buffer that the loop carries.
    Carried,
    /// A result does not have a buffer to itself.
    Returned,
    /// The program asks for a copy.
    Requested
  };

  Kind kind;
  /// The write and the later read that force the copy, where there are such.
  mlir::LocationAttr write = {};
  mlir::LocationAttr read = {};

  llvm::StringRef getName() const;
  /// Say, in the user's terms, why the copy is there and how to be rid of it.
  llvm::StringRef getCause() const;
  llvm::StringRef getRemedy() const;

  mlir::DictionaryAttr getAttr(mlir::MLIRContext *context) const;
  /// Returns the reason that `copy` carries.
  static std::optional<CopyReason> of(mlir::Operation *copy);
};

} // namespace raddle

#endif // RADDLE_PIPELINE_BUFFERIZE_COPYREASON_H
