//===- GpuTarget.cpp - The GPUs that Raddle compiles for ------------------===//

#include "dialects/GpuTarget.h"

#include "dialects/Raddle.h"

using namespace mlir;
using namespace raddle;

// sm_80 also serves sm_86 and sm_89, which have less shared memory than an
// A100.
static constexpr GpuTarget kSm80{"sm_80", "sm_80", 99 << 10, 108, false};
static constexpr GpuTarget kSm90{"sm_90", "sm_90a", 227 << 10, 132, true};
static constexpr GpuTarget kTargets[] = {kSm80, kSm90};

ArrayRef<GpuTarget> GpuTarget::all() { return kTargets; }

const GpuTarget *GpuTarget::lookup(StringRef name) {
  const GpuTarget *found = llvm::find_if(
      kTargets, [&](const GpuTarget &target) { return target.name == name; });
  return found == std::end(kTargets) ? nullptr : found;
}

const GpuTarget &GpuTarget::of(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto name = op->getAttrOfType<StringAttr>(kTargetAttrName))
      return *lookup(name);
  return kSm90;
}
