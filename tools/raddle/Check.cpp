//===- Check.cpp - raddle check -------------------------------------------===//

#include "pipeline/Pipeline.h"
#include "tools/raddle/Command.h"

using namespace mlir;

namespace raddle::tool {
namespace {

class CheckCommand : public Command {
public:
  CheckCommand()
      : Command("check", "Report every reason why a program cannot compile") {}

private:
  LogicalResult execute(Session &session) override {
    OwningOpRef<ModuleOp> module = session.parse(path);
    if (!module)
      return failure();
    return runStages(*module, Stage::Check, getCompileOptions());
  }
};

CheckCommand checkCommand;

} // namespace
} // namespace raddle::tool
