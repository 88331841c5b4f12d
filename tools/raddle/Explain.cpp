//===- Explain.cpp - raddle explain ---------------------------------------===//

#include "tools/raddle/Command.h"
#include "tools/raddle/Explanation.h"
#include "tools/raddle/Outputs.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
namespace json = llvm::json;

namespace raddle::tool {

void printText(raw_ostream &os, const Explanation &explanation) {
  auto printLine = [&](StringRef role, unsigned line) {
    if (line == 0)
      return;
    os << "    " << llvm::left_justify(role, 9) << explanation.path << ":"
       << line;
    if (line <= explanation.source.size())
      os << ": " << StringRef(explanation.source[line - 1]).trim();
    os << "\n";
  };

  os << "@" << explanation.entry << " for " << explanation.arch << "\n\n";
  os << "kernels: " << explanation.kernels.size() << "\n";
  for (const auto &[report, line] : explanation.kernels)
    os << llvm::formatv(
        "  {0} (line {1}): {2} threads a block, {3} registers, {4} shared{5}\n",
        report.name, line, report.threads, report.registers,
        Size(report.sharedBytes).str(),
        report.tensorCoreInstructions ? ", tensor cores" : "");

  if (!explanation.boundaries.empty())
    os << "\nstored between kernels: " << explanation.boundaries.size() << "\n";
  for (const auto &[writeLine, readLine, reason] : explanation.boundaries) {
    os << "  not fused: " << reason << "\n";
    printLine("made", writeLine);
    printLine("read", readLine);
  }

  os << "\npeak memory beyond the arguments and results: "
     << describePeak(explanation) << "\n";
  for (const Explanation::Buffer &buffer : explanation.buffers)
    os << llvm::formatv("  {0} (line {1}): {2}, steps {3} to {4}{5}\n",
                        getRoleName(buffer.role), buffer.line,
                        buffer.size.str(), buffer.firstStep + 1,
                        buffer.lastStep + 1,
                        buffer.isInArena ? ", in the arena" : "");

  os << "\nvalues that the host waits for: " << explanation.waits.size()
     << "\n";
  for (const auto &[line, cause, isInLoop] : explanation.waits) {
    os << (isInLoop ? "  in each trip of a loop: " : "  once: ") << cause
       << "\n";
    printLine("value", line);
  }

  os << "\ncopies: " << explanation.copies.size() << "\n";
  for (const Explanation::Copy &copy : explanation.copies) {
    os << "  " << copy.size.str() << ", " << describeFrequency(copy) << ": "
       << copy.reason.getCause() << "\n";
    printLine("written", copy.writeLine);
    printLine(describeRead(copy), copy.readLine);
    if (copy.writeLine == 0 && copy.readLine == 0)
      printLine("copied", copy.line);
    os << "    to remove it, " << copy.reason.getRemedy() << "\n";
  }
  if (StringRef legend = getSizeLegend(explanation); !legend.empty())
    os << "\n" << legend << "\n";
}

static json::Value toJson(const Size &size) {
  return json::Object{{"bytes", size.getConstant()}, {"text", size.str()}};
}

static json::Value lineToJson(unsigned line) {
  return line ? json::Value(line) : nullptr;
}

static json::Value toJson(const Explanation &explanation) {
  json::Array kernels, boundaries, steps, buffers, copies, waits;
  for (const auto &[line, cause, isInLoop] : explanation.waits)
    waits.push_back(json::Object{
        {"line", lineToJson(line)}, {"cause", cause}, {"in_loop", isInLoop}});
  for (const auto &[writeLine, readLine, reason] : explanation.boundaries)
    boundaries.push_back(json::Object{{"write_line", lineToJson(writeLine)},
                                      {"read_line", lineToJson(readLine)},
                                      {"reason", reason}});
  for (const auto &[report, line] : explanation.kernels)
    kernels.push_back(
        json::Object{{"name", report.name},
                     {"line", lineToJson(line)},
                     {"threads", report.threads},
                     {"registers", report.registers},
                     {"shared_bytes", report.sharedBytes},
                     {"tensor_cores", report.tensorCoreInstructions != 0}});
  for (const auto &[name, line] : explanation.steps)
    steps.push_back(json::Object{{"name", name}, {"line", lineToJson(line)}});
  for (const Explanation::Buffer &buffer : explanation.buffers)
    buffers.push_back(json::Object{{"role", getRoleName(buffer.role)},
                                   {"line", lineToJson(buffer.line)},
                                   {"size", toJson(buffer.size)},
                                   {"first_step", buffer.firstStep},
                                   {"last_step", buffer.lastStep},
                                   {"in_arena", buffer.isInArena},
                                   {"offset", buffer.offset}});
  for (const Explanation::Copy &copy : explanation.copies)
    copies.push_back(json::Object{{"kind", copy.reason.getName()},
                                  {"line", lineToJson(copy.line)},
                                  {"size", toJson(copy.size)},
                                  {"write_line", lineToJson(copy.writeLine)},
                                  {"read_line", lineToJson(copy.readLine)},
                                  {"in_loop", copy.isInLoop},
                                  {"conditional", copy.isConditional},
                                  {"in_kernel", copy.isInKernel},
                                  {"cause", copy.reason.getCause()},
                                  {"remedy", copy.reason.getRemedy()}});
  return json::Object{{"program", explanation.path},
                      {"entry", explanation.entry},
                      {"arch", explanation.arch},
                      {"kernels", std::move(kernels)},
                      {"boundaries", std::move(boundaries)},
                      {"steps", std::move(steps)},
                      {"buffers", std::move(buffers)},
                      {"peak", toJson(explanation.peak)},
                      {"arena_bytes", explanation.arenaBytes},
                      {"copies", std::move(copies)},
                      {"waits", std::move(waits)}};
}

void printJson(raw_ostream &os, const Explanation &explanation) {
  os << llvm::formatv("{0:2}\n", toJson(explanation));
}

namespace {

class ExplainCommand : public Command {
public:
  ExplainCommand()
      : Command("explain",
                "Show a program's kernels, its memory, and why it copies") {}

private:
  std::string findMisuse() const override {
    return asJson && page == "-"
               ? "--json and --html - would share standard output"
               : "";
  }

  LogicalResult execute(Session &session) override {
    OwnedModule module = session.parse(path);
    if (!module)
      return failure();
    FailureOr<Explanation> explanation =
        explain(*module, session.getProgram(), getCompileOptions());
    if (failed(explanation))
      return failure();

    Outputs outputs(session.getContext(), path);
    auto add = [&](StringRef file, function_ref<void(raw_ostream &)> print) {
      std::string text;
      llvm::raw_string_ostream os(text);
      print(os);
      outputs.add(file, std::move(text));
    };
    if (!page.empty())
      add(page, [&](raw_ostream &os) { printPage(os, *explanation); });
    if (asJson)
      add("-", [&](raw_ostream &os) { printJson(os, *explanation); });
    else if (page.empty())
      add("-", [&](raw_ostream &os) { printText(os, *explanation); });
    return outputs.write();
  }

  cl::opt<bool> asJson{"json", cl::sub(*this),
                       cl::desc("Print JSON, for tools")};
  cl::opt<std::string> page{"html", cl::sub(*this), cl::value_desc("FILE"),
                            cl::desc("Write a self-contained page")};
};

ExplainCommand explainCommand;

} // namespace
} // namespace raddle::tool
