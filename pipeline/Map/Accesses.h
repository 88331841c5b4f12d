//===- Accesses.h - Which threads of a block may meet in memory -*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_ACCESSES_H
#define RADDLE_PIPELINE_MAP_ACCESSES_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseMap.h"

#include <optional>

namespace raddle {

/// On a memref.view of shared memory: the first byte that it may cover, and the
/// byte after the last, over all threads.
inline constexpr llvm::StringLiteral kSpanAttrName = "raddle.span";

/// The threads that a barrier orders, or that must be ordered.
enum class Scope { None, Warp, Block };

/// Returns what `op` orders: nothing, unless it is a barrier.
Scope getBarrierScope(mlir::Operation *op);

/// A read or a write of a buffer.
struct Access {
  mlir::Operation *op;
  mlir::Value buffer;
  bool writes;

  /// Returns true for a load or a store whose elements are known, and which is
  /// over when the next op begins.
  bool isPlain() const;
};

/// Returns the accesses of `op` itself, not of its regions. An op that does not
/// tell its effects writes all the buffers that it is given.
llvm::SmallVector<Access, 2> getAccesses(mlir::Operation *op);

/// How branches, loops and selects pass buffers on, read off the flow graph. It
/// stays true while only ops without buffers come and go.
class BufferFlow {
public:
  explicit BufferFlow(mlir::Operation *root);

  llvm::ArrayRef<mlir::Value> getSources(mlir::Value buffer) const {
    return find(sources, buffer);
  }
  llvm::ArrayRef<mlir::Value> getTargets(mlir::Value buffer) const {
    return find(targets, buffer);
  }

private:
  using Neighbours =
      llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 2>>;
  static llvm::ArrayRef<mlir::Value> find(const Neighbours &neighbours,
                                          mlir::Value buffer);

  Neighbours sources, targets;
};

/// Compares the accesses of one kernel. They conflict unless proved apart.
class ConflictAnalysis {
public:
  explicit ConflictAnalysis(const BufferFlow &flow) : flow(flow) {}

  /// Returns the narrowest barrier that must separate `earlier` from `later`,
  /// or None if a barrier of scope `given` is enough. If `loop` is set, `later`
  /// belongs to a later trip of it.
  Scope getConflict(const Access &earlier, const Access &later,
                    mlir::Operation *loop, Scope given);

  bool mayTouchWarpTemporary(const Access &access);

private:
  /// The allocations that a buffer may be a window of.
  struct Origins {
    llvm::SmallVector<mlir::Value, 2> buffers;
    bool isComplete = true;
    /// The widest team that can get at one of them.
    Scope reach = Scope::None;
  };

  enum class Overlap {
    Never,
    /// If the two are one buffer, equal indices name the same element.
    ByIndex,
    Unknown
  };

  const Origins &getOrigins(mlir::Value root);
  Overlap getOverlap(mlir::Value lhs, mlir::Value rhs, mlir::Operation *loop);

  const BufferFlow &flow;
  llvm::DenseMap<mlir::Value, std::unique_ptr<Origins>> origins;
  /// How many more pairs may be solved for, so that a kernel's cost is bounded.
  unsigned budget = 512;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_MAP_ACCESSES_H
