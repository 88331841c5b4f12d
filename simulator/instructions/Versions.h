//===- Versions.h - The PTX version and the target that a feature needs ---===//

#ifndef RADDLE_SIMULATOR_INSTRUCTIONS_VERSIONS_H
#define RADDLE_SIMULATOR_INSTRUCTIONS_VERSIONS_H

#include "simulator/ptx/Syntax.h"

namespace raddle::sim {

/// Throws a Fault if the module uses what its `.version` or its `.target` does
/// not have. What is older than PTX 7.0 is taken to be there.
void checkVersions(const Syntax &syntax);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_INSTRUCTIONS_VERSIONS_H
