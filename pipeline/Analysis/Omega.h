//===- Omega.h - A quick test for integer solutions -------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_OMEGA_H
#define RADDLE_PIPELINE_ANALYSIS_OMEGA_H

#include "mlir/Analysis/Presburger/IntegerRelation.h"

namespace raddle {

/// Gives the answer of `!constraints.isIntegerEmpty()`, many times sooner for
/// the systems that indices make, whose coefficients are mostly 0 and 1.
bool hasIntegerSolution(const mlir::presburger::IntegerRelation &constraints);

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_OMEGA_H
