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
  bool takesSeveralArchs() const override { return true; }

  LogicalResult execute(Session &session) override {
    OwnedModule module = session.parse(path);
    if (!module)
      return failure();
    CompileOptions options = getCompileOptions();
    for (const std::string &name : cantFail(splitArchs(options.arch))) {
      options.arch = name;
      OwnedModule copy = module->clone();
      if (failed(runStages(*copy, Stage::Check, options)))
        return failure();
    }
    return success();
  }
};

CheckCommand checkCommand;

} // namespace
} // namespace raddle::tool
