//===- Rules.h - What a program must be like --------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_CHECK_RULES_H
#define RADDLE_PIPELINE_CHECK_RULES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringSet.h"

namespace raddle {

/// Emits violations as errors, each just once however often it was inlined.
class Report {
public:
  struct Note {
    mlir::Location loc;
    std::string text;
  };

  /// Says what is wrong at `loc`, then the `causes`, then how to mend it.
  void add(mlir::Location loc, const llvm::Twine &fault,
           const llvm::Twine &remedy, llvm::ArrayRef<Note> causes = {});

  /// Counts a violation that has been emitted elsewhere.
  void addEmitted() { emitted.insert(""); }

  bool empty() const { return emitted.empty(); }

private:
  llvm::StringSet<> emitted;
};

/// Ops, types and signatures are those of the input language, and graphs have
/// no cycle.
void checkLanguage(mlir::ModuleOp module, Report &report);

/// Every call can be inlined within the limits, or is of an external function.
void checkCalls(mlir::ModuleOp module, Report &report);

/// External functions have signatures that C can serve, and run on the host.
void checkExternals(mlir::ModuleOp module, Report &report);

/// No index that is known now lies outside its tensor or memref.
void checkBounds(mlir::ModuleOp module, Report &report);

/// Tensors that meet in one value are in the same memory space.
void checkMemorySpaces(mlir::ModuleOp module, Report &report);

/// The program has the form that Input and Structurize leave.
void checkStructure(mlir::ModuleOp module, Report &report);

} // namespace raddle

#endif // RADDLE_PIPELINE_CHECK_RULES_H
