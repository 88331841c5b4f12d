//===- Kernel.cpp - A kernel, decoded for execution -----------------------===//

#include "simulator/machine/Kernel.h"

#include "simulator/Support.h"

#include <string>

namespace raddle::sim {

std::string Kernel::describe(const Instruction &instruction) const {
  const auto &[opcode, location] = sites[instruction.site];
  const auto file = files.find(location.file);
  if (file == files.end() || location.line == 0)
    return concat(opcode, " at PTX line ", location.ptxLine);
  return concat(opcode, " at ", file->second, ':', location.line, ':',
                location.column, " (PTX line ", location.ptxLine, ')');
}

} // namespace raddle::sim
