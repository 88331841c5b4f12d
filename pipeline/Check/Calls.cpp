//===- Calls.cpp - Calls that cannot be inlined ---------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "pipeline/Check/Rules.h"
#include "pipeline/External/External.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;
using llvm::formatv;

/// A few functions that each call the next twice would fill any memory.
static constexpr uint64_t kMaxInlinedOps = 4'000'000;

namespace {
class CallChecker {
public:
  CallChecker(ModuleOp module, Report &report)
      : symbols(module), report(report) {}

  /// Returns the number of ops that inlining all its calls adds to `function`.
  uint64_t visit(func::FuncOp function);

private:
  uint64_t visit(func::CallOp call);
  void reportRecursion(func::FuncOp callee);

  SymbolTable symbols;
  Report &report;
  SmallVector<func::CallOp> path;
  DenseSet<func::FuncOp> active;
  /// The size of each finished function, with its calls inlined.
  DenseMap<func::FuncOp, uint64_t> sizes;
  DenseMap<func::FuncOp, uint64_t> growths;
};
} // namespace

void CallChecker::reportRecursion(func::FuncOp callee) {
  auto *first = llvm::find_if(path, [&](func::CallOp call) {
    return call->getParentOfType<func::FuncOp>() == callee;
  });
  SmallVector<Report::Note> causes;
  for (func::CallOp call : llvm::make_range(first, path.end() - 1))
    causes.push_back(
        {call.getLoc(),
         formatv("@{0} calls @{1} here",
                 call->getParentOfType<func::FuncOp>().getSymName(),
                 call.getCallee())});
  report.add(path.back().getLoc(),
             formatv("recursive call to @{0}", callee.getSymName()),
             "every call is inlined; write the recursion as a loop", causes);
}

uint64_t CallChecker::visit(func::CallOp call) {
  auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
  if (callee && callee->hasAttr(kExternalAttrName))
    return 0;
  if (!callee || callee.isExternal()) {
    report.add(call.getLoc(),
               formatv("call to @{0}, which has no body", call.getCallee()),
               "every call is inlined; define the function in this file, or "
               "mark it raddle.external");
    return 0;
  }
  path.push_back(call);
  if (active.contains(callee))
    reportRecursion(callee);
  else
    visit(callee);
  path.pop_back();
  return sizes.lookup(callee);
}

uint64_t CallChecker::visit(func::FuncOp function) {
  if (growths.contains(function))
    return growths.at(function);
  active.insert(function);
  uint64_t own = 0, growth = 0;
  function.walk([&](Operation *op) {
    ++own;
    if (auto call = dyn_cast<func::CallOp>(op))
      growth = llvm::SaturatingAdd(growth, visit(call));
  });
  active.erase(function);
  sizes[function] = llvm::SaturatingAdd(own, growth);
  return growths[function] = growth;
}

void raddle::checkCalls(ModuleOp module, Report &report) {
  // From the entry, so that the call which closes a cycle is the one at fault.
  CallChecker checker(module, report);
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && checker.visit(function) > kMaxInlinedOps)
      report.add(function.getLoc(),
                 formatv("inlining the calls of @{0} would add more than {1} "
                         "ops",
                         function.getSymName(), kMaxInlinedOps),
                 "write repeated calls as a loop");
  for (auto function : module.getOps<func::FuncOp>())
    checker.visit(function);
}
