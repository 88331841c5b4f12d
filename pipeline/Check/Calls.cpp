//===- Calls.cpp - Calls that cannot be inlined ---------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "pipeline/Check/Rules.h"
#include "pipeline/External/External.h"
#include "pipeline/Limits/Limits.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;
using llvm::formatv;

namespace {
class CallChecker {
public:
  CallChecker(ModuleOp module, Report &report)
      : symbols(module), report(report) {}

  void visit(func::FuncOp function);

private:
  void visit(func::CallOp call);
  void reportRecursion(func::FuncOp callee);

  SymbolTable symbols;
  Report &report;
  SmallVector<func::CallOp> path;
  DenseSet<func::FuncOp> seen, active;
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

void CallChecker::visit(func::CallOp call) {
  auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
  if (callee && callee->hasAttr(kExternalAttrName))
    return;
  if (!callee || callee.isExternal())
    return report.add(
        call.getLoc(),
        formatv("call to @{0}, which has no body", call.getCallee()),
        "every call is inlined; define the function in this file, or mark it "
        "raddle.external");
  path.push_back(call);
  if (active.contains(callee))
    reportRecursion(callee);
  else
    visit(callee);
  path.pop_back();
}

void CallChecker::visit(func::FuncOp function) {
  if (!seen.insert(function).second)
    return;
  active.insert(function);
  function.walk([&](func::CallOp call) { visit(call); });
  active.erase(function);
}

void raddle::checkCalls(ModuleOp module, Report &report) {
  // From the entry, so that the call which closes a cycle is the one at fault.
  CallChecker checker(module, report);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    if (failed(limits::checkInlined(function)))
      return report.addEmitted();
    checker.visit(function);
  }
  for (auto function : module.getOps<func::FuncOp>())
    checker.visit(function);
}
