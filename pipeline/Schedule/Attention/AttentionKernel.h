//===- AttentionKernel.h - The main loops of attention ----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONKERNEL_H
#define RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONKERNEL_H

#include "pipeline/Schedule/Attention/AttentionGrid.h"

#include <memory>

namespace raddle {

/// One way to bring tiles into shared memory and to multiply them.
class AttentionKernel {
public:
  explicit AttentionKernel(AttentionEmitter &program);
  virtual ~AttentionKernel() = default;

  /// The tiles that it can do: those with more rows first, and of those with as
  /// many, the more efficient.
  virtual llvm::SmallVector<AttentionTile> getTiles() const = 0;
  virtual void emit(Team &team, const AttentionTile &tile) = 0;

protected:
  /// Rounds a head size up to a length whose copies have no bank conflicts.
  static int64_t getLineLength(int64_t size);
  int64_t getSharedBytes(const AttentionTile &tile) const;
  void setShapes(const AttentionTile &tile);

  AttentionEmitter &program;
  ElementEmitter &emitter;
  OperandTile queries, keys, values;
  /// The head sizes, padded to whole steps of a product.
  int64_t depth, columns;
};

/// With `cp.async`, and `mma.sync` or FMA.
std::unique_ptr<AttentionKernel> createWarpAttention(AttentionEmitter &program);

/// With bulk copies and `wgmma`. Returns null if the target or the element
/// types do not allow it.
std::unique_ptr<AttentionKernel>
createWarpgroupAttention(AttentionEmitter &program);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONKERNEL_H
