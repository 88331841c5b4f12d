//===- LaterBytecode.h - What later versions of MLIR write ------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_INPUT_LATERBYTECODE_H
#define RADDLE_PIPELINE_INPUT_LATERBYTECODE_H

#include "mlir/IR/AsmState.h"

namespace raddle {

/// Lets `config` read the bytecode of front ends that follow a later MLIR, as
/// torch-mlir does.
void acceptLaterBytecode(mlir::ParserConfig &config);

} // namespace raddle

#endif // RADDLE_PIPELINE_INPUT_LATERBYTECODE_H
