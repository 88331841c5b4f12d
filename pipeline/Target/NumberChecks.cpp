//===- NumberChecks.cpp - Moves kernels' messages to their launches -------===//
//
// A kernel reports a failure as a number: the first site of the launch, which
// is a parameter, plus the number of the check. So no text reaches the PTX, and
// a kernel that serves several source lines names the right one.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Target/Passes.h"
#include "pipeline/Target/Support.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace raddle {
#define GEN_PASS_DEF_NUMBERCHECKSPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
struct NumberChecks : raddle::impl::NumberChecksPassBase<NumberChecks> {
  void runOnOperation() override;
};
} // namespace

void NumberChecks::runOnOperation() {
  Builder builder(&getContext());
  for (auto &[kernel, launches] : findLaunches(getOperation())) {
    SmallVector<Attribute> messages;
    kernel.walk([&](cf::AssertOp check) {
      check->setAttr(kCheckAttrName,
                     builder.getI32IntegerAttr(messages.size()));
      messages.push_back(
          builder.getStringAttr(describeSite(check.getLoc(), check.getMsg())));
      check.setMsg("");
    });
    if (messages.empty())
      continue;
    for (gpu::LaunchFuncOp launch : launches)
      launch->setAttr(kChecksAttrName, builder.getArrayAttr(messages));
  }
}
