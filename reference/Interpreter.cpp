//===- Interpreter.cpp - Runs an input program on the CPU -----------------===//

#include "reference/Interpreter.h"

#include "reference/Decoder.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

using namespace mlir;

namespace raddle::reference {

FailureOr<SmallVector<Array>> interpret(func::FuncOp entry,
                                        ArrayRef<Array> arguments) {
  OwningOpRef<ModuleOp> module = entry->getParentOfType<ModuleOp>().clone();
  Decoder decoder;
  Function &function = decoder.decodeFunction(
      module->lookupSymbol<func::FuncOp>(entry.getName()));
  if (decoder.hasRefused())
    return failure();

  for (auto [slot, type, argument] : llvm::zip_equal(
           function.arguments, entry.getArgumentTypes(), arguments)) {
    if (slot.bits)
      *slot.bits = argument.load(0);
    else
      *slot.array = isa<TensorType>(type) ? argument : argument.clone();
  }
  if (failed(function.body()))
    return failure();

  SmallVector<Array> results;
  for (auto [slot, type] :
       llvm::zip_equal(function.results, entry.getResultTypes())) {
    if (slot.bits) {
      results.push_back(llvm::cantFail(Array::allocate(type, {})));
      results.back().store(0, *slot.bits);
    } else {
      results.push_back(isa<TensorType>(type) ? *slot.array
                                              : slot.array->clone());
    }
  }
  return results;
}

} // namespace raddle::reference
