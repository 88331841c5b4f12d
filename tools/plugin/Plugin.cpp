//===- Plugin.cpp - Raddle's dialect and passes, for mlir-opt -------------===//

#include "dialects/Raddle.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "pipeline/Pipeline.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Raddle", RADDLE_VERSION,
          [](mlir::DialectRegistry *registry) {
            registry->insert<raddle::RaddleDialect>();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Raddle", RADDLE_VERSION,
          raddle::registerPasses};
}
