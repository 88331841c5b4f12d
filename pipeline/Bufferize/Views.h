//===- Views.h - Buffers, and windows of them -------------------*- C++ -*-===//
//
// The place of a tensor is a view: a buffer, or a window of another view. Views
// are unique, so two tensors are in the very same place if their views are one
// object. Other questions about two views are answered from their offsets.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_VIEWS_H
#define RADDLE_PIPELINE_BUFFERIZE_VIEWS_H

#include "mlir/IR/Builders.h"
#include "pipeline/Analysis/Facts.h"
#include "pipeline/Bufferize/ExtentValues.h"
#include "pipeline/Bufferize/Timeline.h"
#include "llvm/ADT/SmallBitVector.h"

#include <deque>
#include <map>
#include <optional>

namespace raddle::bufferize {

/// A slice or an element of a tensor, with its constants as attributes.
struct Window {
  Shape offsets, sizes, strides;
  /// The axes that the slice does not have.
  llvm::SmallBitVector dropped;

  /// Returns the window that an op extracts or inserts, if it does.
  static std::optional<Window> of(mlir::Operation *op);
  /// Returns true if it has each element of a tensor of shape `shape`, in
  /// order.
  bool isAllOf(const Shape &shape) const;
  /// Returns true if no operand of the window is defined inside `op`.
  bool isDefinedOutside(mlir::Operation *op, const Timeline &timeline) const;
};

struct View;

struct Buffer {
  enum Kind {
    ReadOnly,
    /// Can be written, but belongs to a memref of the program.
    Writable,
    /// Can also be handed to a loop, a branch or the caller.
    Owned
  };

  Kind kind;
  /// A tensor that stands for the whole buffer.
  mlir::Value root;
  /// The block that the buffer exists in.
  mlir::Block *home;
  mlir::Attribute memorySpace = {};
  View *whole = nullptr;

  /// Whether `root` is an allocation that can be moved or done without.
  bool isFresh = false;
  /// Whether, on some path, a loop or a branch has taken the buffer over.
  bool isHandedOver = false;
  /// How many loops and branches under way want their result in this buffer.
  unsigned numClaims = 0;
  /// If this is only a name for one of several buffers, those.
  llvm::SmallVector<Buffer *, 0> lenders = {};
  /// The tensors that may be in this buffer and may still be needed.
  llvm::SmallVector<mlir::Value> tenants = {};
};

struct View {
  Buffer *buffer;
  /// Null for the whole buffer.
  View *parent;
  Window window;
  Shape shape;
  /// How many windows lead to it.
  unsigned depth = 0;

  bool isWhole() const { return !parent; }
};

class Views {
public:
  Views(mlir::Operation *function, const Timeline &timeline)
      : function(function), timeline(timeline) {}

  /// Returns the whole of a new buffer.
  View *addBuffer(Buffer::Kind kind, mlir::Value root, const Shape &shape);
  View *getWindow(View *parent, const Window &window);

  /// Returns false if no element is in both views. If `loop` is given, they are
  /// taken in any two of its trips.
  bool mayOverlap(View *first, View *second, mlir::Operation *loop = nullptr);
  bool mayOverlapAny(View *view, llvm::ArrayRef<View *> others) {
    return llvm::any_of(others,
                        [&](View *other) { return mayOverlap(view, other); });
  }
  /// Returns true if each element of `inner` is provably in `outer`.
  bool contains(View *outer, View *inner, mlir::Operation *loop = nullptr);

  /// Returns true if `view` can be named, and is the same, all around `op`.
  bool isDefinedOutside(View *view, mlir::Operation *op) const;

  /// Builds a new value of the type `type` that stands for `view`.
  static mlir::Value materialize(mlir::OpBuilder &builder, mlir::Location loc,
                                 View *view, mlir::Type type);

private:
  class Geometry;
  const Facts &getFacts();
  View *findFrame(View *first, View *second, mlir::Operation *loop) const;

  mlir::Operation *function;
  const Timeline &timeline;
  /// Most programs never need these.
  std::optional<Facts> facts;
  std::deque<Buffer> buffers;
  std::map<llvm::SmallVector<const void *>, View> views;
};

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_VIEWS_H
