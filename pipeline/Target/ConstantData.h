//===- ConstantData.h - The constants at the end of an artifact -*- C++ -*-===//

#ifndef RADDLE_PIPELINE_TARGET_CONSTANTDATA_H
#define RADDLE_PIPELINE_TARGET_CONSTANTDATA_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"
#include "runtime/Abi.h"
#include "llvm/ADT/MapVector.h"

#include <string>

namespace raddle::target {

/// Weights go from their attributes straight into the file. On the way through
/// LLVM and lld they would be copied six times, and could not pass 2 GiB.
class ConstantData {
public:
  /// Gives `contents` a place, unless it has one. Reports a fault at `loc`.
  mlir::FailureOr<abi::Constant> add(mlir::ElementsAttr contents,
                                     mlir::Location loc);

  uint64_t size() const { return totalBytes; }
  void appendTo(std::string &file) const;

private:
  llvm::MapVector<mlir::ElementsAttr, abi::Constant> places;
  uint64_t totalBytes = 0;
};

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_CONSTANTDATA_H
