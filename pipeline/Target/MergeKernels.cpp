//===- MergeKernels.cpp - Compiles equal kernels once ---------------------===//
//
// Guarantees: no two kernels differ only in their names and locations; each is
//             launched; each name is a PTX identifier of its own.
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/OperationSupport.h"
#include "pipeline/Target/Passes.h"
#include "pipeline/Target/Support.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <algorithm>
#include <unordered_map>

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace raddle {
#define GEN_PASS_DEF_MERGEKERNELSPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
/// Hands out distinct PTX identifiers.
class Namer {
public:
  std::string take(StringRef wanted);

private:
  llvm::StringSet<> taken;
  llvm::StringMap<unsigned> repeats;
};

struct MergeKernels : raddle::impl::MergeKernelsPassBase<MergeKernels> {
  void runOnOperation() override;
};
} // namespace

std::string Namer::take(StringRef wanted) {
  std::string stem = wanted.str();
  std::ranges::replace_if(stem, [](char c) { return !llvm::isAlnum(c); }, '_');
  // libdevice's names begin with an underscore, and PTX's WARP_SZ is a keyword.
  if (stem.empty() || !llvm::isLower(stem.front()))
    stem.insert(0, "kernel_");
  std::string name = stem;
  while (!taken.insert(name).second)
    name = stem + "_" + std::to_string(++repeats[stem]);
  return name;
}

static DictionaryAttr getAttrsButName(gpu::GPUFuncOp kernel) {
  NamedAttrList attrs(kernel->getAttrDictionary());
  attrs.erase(SymbolTable::getSymbolAttrName());
  return attrs.getDictionary(kernel.getContext());
}

static size_t hashKernel(gpu::GPUFuncOp kernel) {
  llvm::hash_code hash = hash_value(getAttrsButName(kernel));
  DenseMap<Value, unsigned> numbers;
  auto hashOperand = [&](Value value) {
    return llvm::hash_value(
        numbers.try_emplace(value, numbers.size()).first->second);
  };
  kernel.getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                        op, hashOperand, hashOperand,
                                        OperationEquivalence::IgnoreLocations));
  });
  return hash;
}

static bool areEqual(gpu::GPUFuncOp a, gpu::GPUFuncOp b) {
  return getAttrsButName(a) == getAttrsButName(b) &&
         OperationEquivalence::isRegionEquivalentTo(
             &a.getBody(), &b.getBody(), OperationEquivalence::IgnoreLocations);
}

void MergeKernels::runOnOperation() {
  Namer namer;
  std::unordered_map<size_t, SmallVector<gpu::GPUFuncOp, 1>> byHash;
  for (auto &[kernel, launches] : findLaunches(getOperation())) {
    if (launches.empty()) {
      kernel.erase();
      continue;
    }
    auto &alike = byHash[hashKernel(kernel)];
    auto *kept = llvm::find_if(
        alike, [&](gpu::GPUFuncOp other) { return areEqual(kernel, other); });
    if (kept == alike.end()) {
      kernel.setName(namer.take(kernel.getName()));
      kept = &alike.emplace_back(kernel);
    } else {
      kernel.erase();
    }
    auto symbol =
        SymbolRefAttr::get(SymbolTable::getSymbolName((*kept)->getParentOp()),
                           FlatSymbolRefAttr::get(*kept));
    for (gpu::LaunchFuncOp launch : launches)
      launch.setKernelAttr(symbol);
  }
}
