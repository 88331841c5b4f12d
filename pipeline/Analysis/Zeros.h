//===- Zeros.h - Constants that cleared memory holds ------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ZEROS_H
#define RADDLE_PIPELINE_ANALYSIS_ZEROS_H

#include "mlir/IR/Matchers.h"

namespace raddle {

/// Returns true if `scalar` is a constant with no bit set, unlike -0.0.
inline bool isZeroBits(mlir::Value scalar) {
  return mlir::matchPattern(scalar, mlir::m_PosZeroFloat()) ||
         mlir::matchPattern(scalar, mlir::m_Zero());
}

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_ZEROS_H
