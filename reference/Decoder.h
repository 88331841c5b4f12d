//===- Decoder.h - Turns IR into steps that can be called -------*- C++ -*-===//
//
// Each op is decoded once, into a closure that reads and writes fixed slots.
// No function calls itself, so a value needs only one slot.
//
// The payload of a linalg op is usually straight scalar code. Its values then
// get a slot for each of up to kMaxLanes independent iterations, and one call
// of a step serves them all. Everywhere else there is one lane.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_REFERENCE_DECODER_H
#define RADDLE_REFERENCE_DECODER_H

#include "reference/Array.h"
#include "reference/LastUses.h"
#include "reference/Numbers.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/Support/Allocator.h"

#include <deque>
#include <functional>
#include <map>
#include <utility>

namespace raddle::reference {

inline constexpr size_t kMaxLanes = 128;

/// Runs one op, or a region. It fails after a diagnostic.
using Step = std::function<mlir::LogicalResult()>;

/// The step of an op that has no effect at run time.
inline mlir::LogicalResult doNothing() { return mlir::success(); }

/// Where a value lives: in `array` for a tensor or memref, else in `bits`.
struct Slot {
  Bits *bits = nullptr;
  Array *array = nullptr;
  /// Whether a read is the last one, and may leave the slot empty.
  bool last = false;

  Array read() const { return last ? std::exchange(*array, {}) : *array; }
  /// The tensor, in memory that the caller may write.
  Array readForUpdate() const {
    Array value = read();
    return value.isShared() ? value.clone() : value;
  }
};
using Slots = llvm::SmallVector<Slot, 2>;

/// Assigns all of `from` to `to` at once. `dead` is emptied in between.
void transfer(llvm::ArrayRef<Slot> from, llvm::ArrayRef<Slot> to,
              llvm::ArrayRef<Slot> dead = {});

/// Indices, each a constant or a value.
struct Indices {
  llvm::SmallVector<const Bits *, 4> slots;

  Extents read(size_t lane = 0) const;
};

struct Function {
  Slots arguments;
  Slots results;
  Step body;
  bool running = false;
};

/// Straight scalar code, decoded for many lanes.
struct Payload {
  Step run;
  /// How many lanes `run` may be asked for, and where to ask.
  size_t maxLanes = 1;
  size_t *lanes = nullptr;
  /// Gives every lane the scalars from outside. Call it before `run`.
  Step capture;
  llvm::SmallVector<Bits *> yielded;
};

class Decoder {
public:
  /// Decodes `function`, once, and all that it calls. It may rewrite them.
  Function &decodeFunction(mlir::func::FuncOp function);

  /// Decodes a region. `decodeExit` gives the step of each terminator that
  /// leaves it.
  Step decodeRegion(mlir::Region &region,
                    llvm::function_ref<Step(mlir::Operation *)> decodeExit);
  /// Decodes a region whose terminators assign their operands to `results`.
  Step decodeRegion(mlir::Region &region, mlir::ValueRange results);
  /// Decodes the one block of `region`, for many lanes if its ops allow it.
  Payload decodePayload(mlir::Region &region);
  Step decodeOp(mlir::Operation *op);

  /// Reports what cannot be run. Decoding goes on, to find the rest.
  Step refuse(mlir::Operation *op, const llvm::Twine &reason);
  bool hasRefused() const { return refused; }

  Bits *getBits(mlir::Value value) { return getSlot(value).bits; }
  Array *getArray(mlir::Value value) { return getSlot(value).array; }
  Slot getSlot(mlir::Value value);
  /// Slots that are to be written, or read for the last time.
  Slots getSlots(mlir::ValueRange values);
  /// Slots that are to be read by these operands.
  Slot getUse(mlir::OpOperand &use);
  Slots getUses(mlir::OperandRange uses);
  Indices getIndices(llvm::ArrayRef<mlir::OpFoldResult> indices);
  Indices getIndices(mlir::ValueRange indices);

  /// Room for `lanes` scalars, which lasts as long as the steps.
  Bits *allocateBits(size_t lanes);
  /// The lanes of the code that is being decoded: at most, and at run time.
  size_t getMaxLanes() const { return maxLanes; }
  const size_t *getLanes() const { return lanes; }

  template <typename SymbolOp>
  SymbolOp lookUp(mlir::Operation *user, mlir::SymbolRefAttr name) {
    return symbols.lookupNearestSymbolFrom<SymbolOp>(user, name);
  }
  /// The one slot that all users of a memref.global share.
  Array *getGlobal(mlir::Operation *global) { return &globals[global]; }

private:
  Slot allocateSlot(mlir::Type type);
  Step release(llvm::ArrayRef<mlir::Value> values);
  std::function<unsigned()> decodeBranchChoice(mlir::Operation *branch);

  LastUses lastUses;
  mlir::SymbolTableCollection symbols;
  std::map<mlir::Operation *, Function> functions;
  std::map<mlir::Operation *, Array> globals;
  llvm::DenseMap<mlir::Value, Slot> slots;
  llvm::BumpPtrAllocator scalars;
  std::deque<Array> arrays;
  std::deque<size_t> laneCounts{1};
  size_t *lanes = &laneCounts.front();
  size_t maxLanes = 1;
  bool refused = false;
};

} // namespace raddle::reference

#endif // RADDLE_REFERENCE_DECODER_H
