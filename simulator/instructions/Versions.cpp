//===- Versions.cpp - The PTX version and the target that a feature needs -===//

#include "simulator/instructions/Versions.h"

#include "simulator/Support.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace raddle::sim {
namespace {

/// Versions count tenths.
struct Need {
  unsigned version, target;
  /// Whether only this very target has it, under the name that ends in "a".
  bool isSpecific = false;
};

/// An opcode has a feature if each of the `parts` is one of its own, between
/// dots. A part may be a choice, "a|b".
struct Feature {
  std::string_view parts;
  Need need;
};

constexpr Feature kFeatures[] = {
    {"cp|mbarrier|redux|bf16|bf16x2|tf32|NaN|m16n8k16|m16n8k32", {70, 80}},
    {"min|max f16|f16x2", {70, 80}},
    {"tanh", {70, 75}},
    {"parity", {71, 80}},
    {"cvt f32.bf16", {71, 80}},
    {"L1::evict_normal|L1::evict_first|L1::evict_last|L1::no_allocate",
     {74, 70}},
    {"L2::64B|L2::128B", {74, 75}},
    {"L2::256B|L2::cache_hint", {74, 80}},
    {"bmsk|szext", {76, 70}},
    {"cvta|isspacep param", {77, 70}},
    {"shared::cta", {78, 30}},
    {"bar|barrier cta", {78, 30}},
    {"movmatrix", {78, 75}},
    {"cluster|shared::cluster|mapa|stmatrix|griddepcontrol|try_wait", {78, 90}},
    {"add|sub|mul|set|setp|ex2|tanh bf16|bf16x2", {78, 90}},
    {"cvt bf16 f16|f64|u8|u16|u32|u64|s8|s16|s32|s64|rni|rzi|rmi|rpi",
     {78, 90}},
    {"cvt rn|rz tf32", {78, 90}},
    {"mbarrier acquire|release", {80, 80}},
    {"barrier relaxed|acquire|release", {80, 90}},
    {"mbarrier shared::cluster|expect_tx", {80, 90}},
    {"bulk|elect|mbarrier_init|tensormap|proxy.async|u16x2|s16x2", {80, 90}},
    {"min|max relu", {80, 90}},
    {"wgmma|setmaxnreg", {80, 90, true}},
    {"cvt satfinite", {81, 80}},
    {"param::entry|param::func", {83, 30}},
    {"mbarrier relaxed", {86, 90}},
    {"bulk shared::cta.global", {86, 90}},
};

} // namespace

constexpr Need kClusters{78, 90};
/// More bytes of parameters need PTX 8.1.
constexpr uint64_t kOldParameterBytes = 4096;

static bool hasFeature(const std::string &dotted, std::string_view parts) {
  return std::ranges::all_of(std::views::split(parts, ' '), [&](auto part) {
    return std::ranges::any_of(std::views::split(part, '|'), [&](auto choice) {
      const std::string name(choice.begin(), choice.end());
      return dotted.find('.' + name + '.') != std::string::npos;
    });
  });
}

template <typename... Subject>
static void check(const Syntax &syntax, Need need, const Subject &...subject) {
  const std::string_view name = syntax.target;
  unsigned target = 0;
  if (name.starts_with("sm_"))
    std::from_chars(name.begin() + 3, name.end(), target);
  const std::string wanted =
      "sm_" + std::to_string(need.target) + (need.isSpecific ? "a" : "");
  if (need.isSpecific ? name != wanted : target < need.target)
    throw Fault(CUDA_ERROR_INVALID_PTX, subject..., " needs .target ", wanted,
                ", not ", name);
  if (syntax.version < need.version)
    throw Fault(CUDA_ERROR_INVALID_PTX, subject..., " needs .version ",
                need.version / 10, '.', need.version % 10, ", not ",
                syntax.version / 10, '.', syntax.version % 10);
}

static void checkDirectives(const Syntax &syntax, const Function &kernel) {
  if (kernel.bounds.requiredCluster)
    check(syntax, kClusters, "the cluster of kernel ", kernel.name);
  uint64_t bytes = 0;
  for (const size_t index : kernel.parameters) {
    const Variable &parameter = syntax.variables[index];
    bytes = alignUp(bytes, parameter.alignment) + parameter.size;
  }
  if (bytes > kOldParameterBytes)
    check(syntax, {81, 70}, "kernel ", kernel.name, ", with ", bytes,
          " bytes of parameters,");
}

void checkVersions(const Syntax &syntax) {
  for (const auto &[name, version] : {std::pair{"sm_80", 70U},
                                      {"sm_86", 71},
                                      {"sm_89", 78},
                                      {"sm_90", 78},
                                      {"sm_90a", 80}})
    if (syntax.target == name)
      check(syntax, {version, 0}, ".target ", name);

  std::set<std::string_view> seen;
  for (const Function &function : std::views::values(syntax.functions)) {
    if (function.isKernel)
      checkDirectives(syntax, function);
    for (const auto &[opcode, guard, operands, location] :
         function.statements) {
      for (const Operand &operand : operands)
        if (operand.name.starts_with("%cluster") ||
            operand.name.starts_with("%ncluster"))
          check(syntax, kClusters, "PTX line ", location.ptxLine, ": ",
                operand.name);
      if (!seen.insert(opcode).second)
        continue;
      // The latest feature comes first, since its message says the most.
      const std::string dotted = '.' + opcode + '.';
      for (const auto &[parts, need] : std::views::reverse(kFeatures))
        if (hasFeature(dotted, parts))
          check(syntax, need, "PTX line ", location.ptxLine, ": ", opcode);
    }
  }
}

} // namespace raddle::sim
