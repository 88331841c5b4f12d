//===- Entry.cpp - Keep the entry and what it can reach -------------------===//
//
// Needs:      nothing.
// Guarantees: the entry is the only public function. Symbols and blocks that it
//             cannot reach are gone, so their faults do not count.
// Refuses:    a module in which no function, or several, could be the entry.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Input/Entry.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Input/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_SELECTENTRYPASS
#include "pipeline/Input/Passes.h.inc"
} // namespace raddle

func::FuncOp raddle::findEntry(ModuleOp module, StringRef name) {
  name.consume_front("@");
  SmallVector<func::FuncOp> candidates;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.getSymName() == (name.empty() ? "main" : name)) {
      if (!function.isExternal())
        return function;
      emitError(function.getLoc())
          << "the entry @" << function.getSymName() << " has no body";
      return nullptr;
    }
    if (function.isPublic() && !function.isExternal())
      candidates.push_back(function);
  }
  if (name.empty() && candidates.size() == 1)
    return candidates.front();

  InFlightDiagnostic error = emitError(module.getLoc());
  if (!name.empty())
    error << "the program has no function @" << name;
  else if (candidates.empty())
    error << "the program has no @main and no other public function";
  else
    error << "the program has no @main; choose its entry with --entry";
  for (func::FuncOp function : candidates)
    error.attachNote(function.getLoc())
        << "@" << function.getSymName() << " could be the entry";
  return nullptr;
}

namespace {
struct SelectEntryPass : raddle::impl::SelectEntryPassBase<SelectEntryPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    func::FuncOp start = findEntry(module, entry);
    if (!start)
      return signalPassFailure();

    SymbolTable symbols(module);
    IRRewriter rewriter(&getContext());
    SetVector<Operation *> reached;
    reached.insert(start);
    for (size_t next = 0; next < reached.size(); ++next) {
      Operation *symbol = reached[next];
      (void)eraseUnreachableBlocks(rewriter, symbol->getRegions());
      symbol->walk([&](Operation *op) {
        op->getAttrDictionary().walk([&](SymbolRefAttr reference) {
          if (Operation *used = symbols.lookup(reference.getRootReference()))
            reached.insert(used);
        });
      });
    }

    for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
      if (isa<SymbolOpInterface>(op) && !reached.contains(&op))
        op.erase();
      else if (auto function = dyn_cast<func::FuncOp>(op))
        function.setPrivate();
    }
    start.setPublic();
  }
};
} // namespace
