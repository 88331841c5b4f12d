//===- ExplanationPage.cpp - An explanation as a web page -----------------===//

#include "tools/raddle/Explanation.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tool;
using llvm::formatv;

static constexpr StringLiteral kStyle = R"css(
:root { color-scheme: light dark; --ink: #22262b; --faint: #69727d; --rule: #dde1e6; --paper: #fff;
  --kernel: #2563a8; --copy: #b4451f; --result: #3b7d4a; --mark: #fdf0d5; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e2e5e9; --faint: #98a1ac; --rule: #343a42; --paper: #16191d;
    --kernel: #74aef0; --copy: #f29672; --result: #7cc48c; --mark: #453a1d; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2rem; border-bottom: 1px solid var(--rule); }
h3 { font-size: 1rem; margin: 0 0 .3rem; }
a { color: var(--kernel); }
.faint { color: var(--faint); }
.wide { overflow-x: auto; }
.pair { display: flex; flex-wrap: wrap; gap: 1rem 4rem; }
.copy { border-left: 3px solid var(--copy); padding-left: .8rem; margin: 1rem 0; }
.copy p { margin: .2rem 0; overflow-wrap: anywhere; }
table { border-collapse: collapse; }
th, td { text-align: left; padding: .1rem 1.4rem .1rem 0; white-space: nowrap; }
th { color: var(--faint); font-weight: normal; }
code, #source, svg { font: 13px/1.5 ui-monospace, monospace; }
#source td { padding: 0 .8rem 0 0; white-space: pre; }
#source td:first-child { text-align: right; color: var(--faint); user-select: none; }
#source tr:target { background: var(--mark); }
.is-kernel { color: var(--kernel); fill: var(--kernel); }
.is-copy { color: var(--copy); fill: var(--copy); }
.is-result { fill: var(--result); }
svg { fill: var(--ink); }
svg a, svg .faint { fill: var(--faint); }
svg .edge { fill: none; stroke: var(--faint); marker-end: url(#arrow); }
svg .back { stroke: var(--copy); }
svg line { stroke: var(--rule); }
)css";

/// In pixels.
static constexpr size_t kRowHeight = 22;

static std::string escape(StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream os(escaped);
  llvm::printHTMLEscaped(text, os);
  return escaped;
}

static std::string linkTo(unsigned line) {
  return line ? formatv("<a href='#L{0}'>line {0}</a>", line).str() : "";
}

static void printCopies(raw_ostream &os, const Explanation &explanation) {
  os << "<h2>Copies</h2>\n";
  if (explanation.copies.empty())
    os << "<p>None: every tensor is computed where it is needed.</p>\n";
  auto printLine = [&](StringRef role, unsigned line) {
    if (line == 0)
      return;
    os << "<p>" << role << " at " << linkTo(line);
    if (line <= explanation.source.size())
      os << " <code>" << escape(StringRef(explanation.source[line - 1]).trim())
         << "</code>";
    os << "</p>\n";
  };
  for (const Explanation::Copy &copy : explanation.copies) {
    os << formatv("<div class=copy><p><b>{0}</b>, {1}: {2}</p>\n",
                  escape(copy.size.str()), describeFrequency(copy),
                  escape(copy.reason.getCause()));
    printLine("written", copy.writeLine);
    printLine(describeRead(copy), copy.readLine);
    os << "<p class=faint>To remove it, " << escape(copy.reason.getRemedy())
       << ".</p></div>\n";
  }
}

static void printWaits(raw_ostream &os, const Explanation &explanation) {
  if (explanation.waits.empty())
    return;
  os << "<h2>Values that the host waits for</h2>\n<ul>\n";
  for (const auto &[line, cause, isInLoop] : explanation.waits)
    os << formatv("<li>{0}, {1}: {2}</li>\n", linkTo(line),
                  isInLoop ? "in each trip of a loop" : "once", escape(cause));
  os << "</ul>\n";
}

static void printKernelTable(raw_ostream &os, const Explanation &explanation) {
  os << "<h2>Kernels</h2>\n<div "
        "class=wide><table><tr><th>name<th>from<th>threads a block"
        "<th>registers<th>shared memory<th>tensor cores\n";
  for (const auto &[report, line] : explanation.kernels)
    os << formatv(
        "<tr><td><code>{0}</code><td>{1}<td>{2}<td>{3}<td>{4}<td>{5}\n",
        escape(report.name), linkTo(line), report.threads, report.registers,
        Size(report.sharedBytes).str(),
        report.tensorCoreInstructions ? "yes" : "no");
  os << "</table></div>\n";
}

static void printLifetimes(raw_ostream &os, const Explanation &explanation) {
  os << "<h2>Buffer lifetimes</h2>\n";
  if (explanation.buffers.empty()) {
    os << "<p>The program allocates nothing.</p>\n";
    return;
  }
  constexpr double kLeft = 230, kWidth = 600, kLabelWidth = 370, kTop = 28;
  size_t numSteps = std::max<size_t>(explanation.steps.size(), 1);
  double unit = kWidth / numSteps;
  double height = kTop + kRowHeight * explanation.buffers.size();
  os << "<p class=faint>A step is a launch, a copy or a read by the host, in "
        "the order of the "
        "text. Point at one for its name.</p>\n"
     << formatv("<div class=wide><svg width={0:f0} height={1:f0}>\n",
                kLeft + kWidth + kLabelWidth, height);
  size_t stride = llvm::divideCeil(numSteps, 20);
  for (size_t index = 0; index < explanation.steps.size(); index += stride) {
    const Explanation::Step &step = explanation.steps[index];
    os << formatv("<line x1='{0}' x2='{0}' y1='4' y2='{1}'/><text x='{2}' "
                  "y='16' class='{3}'>{4}"
                  "<title>{5}, line {6}</title></text>\n",
                  kLeft + index * unit, height, kLeft + index * unit + 4,
                  step.name == "copy" ? "is-copy" : "faint", index + 1,
                  escape(step.name), step.line);
  }
  for (auto [index, buffer] : llvm::enumerate(explanation.buffers)) {
    double top = kTop + kRowHeight * index;
    std::string place = buffer.offset
                            ? formatv(", arena + {0}", *buffer.offset).str()
                        : buffer.isInArena ? ", arena"
                                           : "";
    os << formatv(
        "<text y='{0}'>{1} {2}</text><rect x='{3}' y='{4}' width='{5}' "
        "height='14' "
        "rx='3' class='{6}'/><text x='{7}' y='{0}'>{8}{9}</text>\n",
        top + 13, getRoleName(buffer.role), linkTo(buffer.line),
        kLeft + buffer.firstStep * unit + 1, top + 2,
        std::max((buffer.lastStep - buffer.firstStep + 1) * unit - 2, 1.0),
        buffer.role == Explanation::Buffer::Temporary ? "is-kernel"
                                                      : "is-result",
        kLeft + kWidth + 12, escape(buffer.size.str()), place);
  }
  os << "</svg></div>\n";
}

/// Draws rows as indented text, and branches as arcs to the left of them.
static void printOutline(raw_ostream &os, StringRef title,
                         ArrayRef<Explanation::Row> rows) {
  constexpr size_t kIndent = 16, kMaxDepth = 12;
  bool hasEdges = llvm::any_of(
      rows, [](const auto &row) { return !row.successors.empty(); });
  size_t margin = hasEdges ? 90 : 0;
  auto getX = [&](size_t row) {
    return margin + kIndent * std::min<size_t>(rows[row].depth, kMaxDepth);
  };
  os << formatv("<div class=wide><h3>{0}</h3><svg width={1} height={2}>\n",
                title, margin + 440, kRowHeight * rows.size() + 4);
  if (hasEdges)
    os << "<marker id=arrow viewBox='0 0 6 6' refX=6 refY=3 markerWidth=6 "
          "markerHeight=6 "
          "orient=auto><path d='M0 0L6 3L0 6z' class='faint'/></marker>\n";
  for (auto [index, row] : llvm::enumerate(rows)) {
    size_t y = kRowHeight * index + 15;
    StringRef style = row.label == "memref.copy"     ? "is-copy"
                      : row.label == "raddle.fusion" ? "is-kernel"
                                                     : "";
    os << formatv(
        "<text x={0} y={1}><tspan class='{2}'>{3}</tspan> {4}</text>\n",
        getX(index), y, style, escape(row.label), linkTo(row.line));
    for (size_t target : row.successors) {
      size_t distance = std::max(index, target) - std::min(index, target);
      size_t bend = margin - std::min<size_t>(24 + 8 * distance, margin);
      os << formatv(
          "<path class='edge{0}' d='M{1} {2}C{3} {2} {3} {4} {5} {4}'/>\n",
          target <= index ? " back" : "", getX(index) - 4, y, bend,
          kRowHeight * target + 8, getX(target) - 4);
    }
  }
  os << "</svg></div>\n";
}

static void printSource(raw_ostream &os, const Explanation &explanation) {
  os << "<h2>Source</h2>\n";
  if (explanation.source.empty())
    os << "<p>The program was not read from a text file.</p>\n";
  DenseSet<unsigned> kernels, copies;
  for (const Explanation::Step &step : explanation.steps)
    if (step.name != "copy" && step.name != "read")
      kernels.insert(step.line);
  for (const Explanation::Copy &copy : explanation.copies)
    copies.insert(copy.line);
  os << "<div class=wide><table id=source>\n";
  for (auto [index, text] : llvm::enumerate(explanation.source))
    os << formatv(
        "<tr id=L{0}><td>{0}</td><td>{1}{2}</td><td>{3}</td></tr>\n", index + 1,
        kernels.contains(index + 1) ? "<span class=is-kernel>kernel</span> "
                                    : "",
        copies.contains(index + 1) ? "<span class=is-copy>copy</span>" : "",
        escape(text));
  os << "</table></div>\n";
}

void tool::printPage(raw_ostream &os, const Explanation &explanation) {
  os << "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
        "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
     << "<title>" << escape(explanation.path) << "</title>\n<style>" << kStyle
     << "</style>\n"
     << formatv("<h1>{0}</h1>\n<p>@{1} for {2}. Kernels: <b>{3}</b>. Copies: "
                "<b>{4}</b>. Peak "
                "memory beyond the arguments and results: <b>{5}</b>.</p>\n",
                escape(explanation.path), escape(explanation.entry),
                escape(explanation.arch), explanation.kernels.size(),
                explanation.copies.size(), escape(describePeak(explanation)));
  os << "<p class=faint>" << getSizeLegend(explanation) << "</p>\n";
  printCopies(os, explanation);
  printWaits(os, explanation);
  printKernelTable(os, explanation);
  printLifetimes(os, explanation);
  os << "<h2>Control flow</h2>\n<div class=pair>\n";
  printOutline(os, "As written", explanation.controlBefore);
  printOutline(os, "As compiled", explanation.controlAfter);
  os << "</div>\n";
  printSource(os, explanation);
  os << "</html>\n";
}
