//===- OwnedModule.h - A module that is freed in linear time ----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_LIMITS_OWNEDMODULE_H
#define RADDLE_PIPELINE_LIMITS_OWNEDMODULE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace raddle {

/// MLIR erases from the outside in, and walks all that is left at each level.
/// This erases from the inside out.
class OwnedModule : public mlir::OwningOpRef<mlir::ModuleOp> {
public:
  using OwningOpRef::OwningOpRef;
  OwnedModule(OwnedModule &&) = default;
  OwnedModule &operator=(OwnedModule &&) = default;

  ~OwnedModule() {
    if (mlir::ModuleOp module = release()) {
      module->dropAllReferences();
      module->walk([](mlir::Operation *op) { op->erase(); });
    }
  }
};

} // namespace raddle

#endif // RADDLE_PIPELINE_LIMITS_OWNEDMODULE_H
