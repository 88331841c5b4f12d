//===- Explanation.cpp - Reads costs off the stages' IR -------------------===//

#include "tools/raddle/Explanation.h"

#include "dialects/Raddle.h"
#include "pipeline/Analysis/Arena.h"
#include "pipeline/Analysis/FlowGraph.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/Launches.h"
#include "pipeline/Analysis/LinearForm.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Limits/OwnedModule.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

#include <cmath>

using namespace mlir;
using namespace raddle;
using namespace raddle::tool;

static unsigned getLine(LocationAttr loc) {
  auto position = loc ? loc.findInstanceOf<FileLineColLoc>() : FileLineColLoc();
  return position ? position.getLine() : 0;
}

//===----------------------------------------------------------------------===//
// Size
//===----------------------------------------------------------------------===//

void Size::add(const std::vector<std::string> &factors, int64_t coefficient) {
  int64_t &sum = terms[factors];
  llvm::AddOverflow(sum, coefficient, sum);
  if (sum == 0)
    terms.erase(factors);
}

Size &Size::operator+=(const Size &other) {
  for (const auto &[factors, coefficient] : other.terms)
    add(factors, coefficient);
  return *this;
}

Size Size::operator*(const Size &other) const {
  Size product;
  for (const auto &[left, a] : terms) {
    for (const auto &[right, b] : other.terms) {
      std::vector<std::string> factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      int64_t coefficient;
      llvm::MulOverflow(a, b, coefficient);
      product.add(factors, coefficient);
    }
  }
  return product;
}

static std::string getName(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (argument && isa<func::FuncOp>(argument.getOwner()->getParentOp()))
    return llvm::formatv("arg{0}", argument.getArgNumber());
  if (auto dim = value.getDefiningOp<memref::DimOp>())
    if (std::optional<int64_t> axis = dim.getConstantIndex())
      return llvm::formatv("{0}[{1}]", getName(dim.getSource()), *axis);
  return llvm::formatv("line{0}", getLine(value.getLoc()));
}

Size Size::ofExtent(OpFoldResult extent) {
  LinearForm form = LinearForm::of(extent);
  Size size = form.getConstant();
  for (auto [atom, coefficient] : form.getTerms())
    size.add({getName(atom)}, coefficient);
  return size;
}

Size Size::of(Value memref) {
  while (auto cast = memref.getDefiningOp<memref::CastOp>())
    memref = cast.getSource();
  auto type = cast<MemRefType>(memref.getType());
  SmallVector<OpFoldResult> extents;
  if (auto alloc = memref.getDefiningOp<memref::AllocOp>())
    extents = alloc.getMixedSizes();
  else if (auto subview = memref.getDefiningOp<memref::SubViewOp>())
    extents = subview.getMixedSizes();
  else if (auto view = memref.getDefiningOp<memref::ViewOp>())
    extents =
        getMixedValues(type.getShape(), view.getSizes(), type.getContext());

  Size size = getElementBytes(type);
  for (OpFoldResult extent : extents)
    size = size * ofExtent(extent);
  if (!extents.empty())
    return size;
  for (auto [axis, extent] : llvm::enumerate(type.getShape())) {
    Size factor;
    if (ShapedType::isDynamic(extent))
      factor.add({llvm::formatv("{0}[{1}]", getName(memref), axis)}, 1);
    else
      factor = extent;
    size = size * factor;
  }
  return size;
}

std::optional<int64_t> Size::getConstant() const {
  if (terms.empty())
    return 0;
  if (!terms.rbegin()->first.empty())
    return std::nullopt;
  return terms.begin()->second;
}

double Size::estimate() const {
  constexpr double kLargeExtent = 4096;
  double sum = 0;
  for (const auto &[factors, coefficient] : terms)
    sum += coefficient * std::pow(kLargeExtent, factors.size());
  return sum;
}

std::string Size::str() const {
  if (std::optional<int64_t> bytes = getConstant()) {
    for (auto [shift, unit] : {std::pair(30, "GiB"), {20, "MiB"}, {10, "KiB"}})
      if (*bytes >> shift)
        return llvm::formatv(
            "{0} {1}", llvm::format("%.4g", std::ldexp(*bytes, -shift)), unit);
    return llvm::formatv("{0} B", *bytes);
  }
  std::string text;
  for (const auto &[factors, coefficient] : llvm::reverse(terms)) {
    text += text.empty()      ? (coefficient < 0 ? "-" : "")
            : coefficient < 0 ? " - "
                              : " + ";
    text += std::to_string(std::abs(coefficient));
    for (const std::string &factor : factors)
      text += "*" + factor;
  }
  return text + " B";
}

//===----------------------------------------------------------------------===//
// Explanation
//===----------------------------------------------------------------------===//

StringRef tool::getRoleName(Explanation::Buffer::Role role) {
  constexpr StringLiteral kNames[] = {"temporary", "result",
                                      "result or temporary"};
  return kNames[role];
}

std::string tool::describePeak(const Explanation &explanation) {
  bool isBound = llvm::any_of(explanation.buffers, [](const auto &buffer) {
    return buffer.role == Explanation::Buffer::Either;
  });
  return (isBound ? "at most " : "") + explanation.peak.str();
}

StringRef tool::getSizeLegend(const Explanation &explanation) {
  auto isConstant = [](const auto &item) {
    return item.size.getConstant().has_value();
  };
  if (llvm::all_of(explanation.buffers, isConstant) &&
      llvm::all_of(explanation.copies, isConstant))
    return "";
  return "In sizes, arg0[1] is extent 1 of argument 0, and line7 is a value "
         "that line 7 computes.";
}

std::string tool::describeFrequency(const Explanation::Copy &copy) {
  std::string text = copy.isInKernel ? "inside a kernel"
                     : copy.isInLoop ? "in each trip of a loop"
                                     : "once";
  return copy.isConditional ? text + ", on some paths" : text;
}

StringRef tool::describeRead(const Explanation::Copy &copy) {
  switch (copy.reason.kind) {
  case CopyReason::ReadOnly:
  case CopyReason::Carried:
  case CopyReason::Overlap:
    return "defined";
  case CopyReason::Returned:
    return "returned";
  default:
    return "read";
  }
}

/// Returns nothing for bytecode, and for a pipe, which has been used up.
static std::vector<std::string> readLines(llvm::MemoryBufferRef program) {
  if (isBytecode(program))
    return {};
  StringRef text = program.getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  text.consume_back("\n");
  std::vector<std::string> lines;
  for (StringRef line : llvm::split(text, '\n')) {
    line.consume_back("\r");
    lines.push_back(llvm::json::isUTF8(line) ? line.str()
                                             : llvm::json::fixUTF8(line));
  }
  return lines;
}

/// Adds a row for each block of a region that has several, for each op that is
/// control flow, and for each that computes or copies a tensor.
static void outline(Region &region, unsigned depth,
                    std::vector<Explanation::Row> &rows) {
  DenseMap<Block *, size_t> rowOf;
  bool showsBlocks = !region.hasOneBlock();
  for (auto [number, block] : llvm::enumerate(region)) {
    rowOf[&block] = rows.size();
    if (showsBlocks)
      rows.push_back({llvm::formatv("block {0}", number), depth,
                      getLine(block.front().getLoc())});
    for (Operation &op : block) {
      bool isControl = isa<RegionBranchOpInterface, scf::ForallOp>(op);
      if (!isControl &&
          !isa<DestinationStyleOpInterface, memref::CopyOp, func::ReturnOp>(
              op) &&
          op.getNumRegions() == 0)
        continue;
      rows.push_back({op.getName().getStringRef().str(), depth + showsBlocks,
                      getLine(op.getLoc())});
      for (Region &inner : op.getRegions()) {
        if (!isControl || inner.empty())
          continue;
        if (inner.getRegionNumber() != 0)
          rows.push_back({isa<scf::IfOp>(op)      ? "else"
                          : isa<scf::WhileOp>(op) ? "do"
                                                  : "case",
                          depth + showsBlocks, 0});
        outline(inner, depth + showsBlocks + 1, rows);
      }
    }
  }
  for (Block &block : region)
    for (Block *successor : block.getSuccessors())
      rows[rowOf[&block]].successors.push_back(rowOf[successor]);
}

static void findCopies(func::FuncOp function, Explanation &explanation) {
  function.walk([&](memref::CopyOp op) {
    std::optional<CopyReason> reason = CopyReason::of(op);
    if (!reason)
      return;
    auto isInside = [&]<typename... OpTys>() {
      return (!!op->getParentOfType<OpTys>() || ...);
    };
    bool isTargetNamed = op.getTarget().getDefiningOp<memref::AllocOp>();
    explanation.copies.push_back(
        {*reason, Size::of(isTargetNamed ? op.getTarget() : op.getSource()),
         getLine(op.getLoc()), getLine(reason->write), getLine(reason->read),
         isInside.operator()<scf::ForOp, scf::WhileOp>(),
         isInside.operator()<scf::IfOp, scf::IndexSwitchOp>(),
         isInside.operator()<scf::ForallOp>()});
  });
}

static bool isTemporaryView(Operation *op) {
  return op->hasAttr(kTemporaryAttrName) &&
         !op->getOperand(0).getDefiningOp()->hasAttr(kCellsAttrName);
}

namespace {
/// Finds the last step at which each memref of the host is needed, by any name.
class Lifetimes {
public:
  static constexpr unsigned kReturned = -1;

  Lifetimes(func::FuncOp function, std::vector<Explanation::Step> &steps) {
    function.walk([&](Operation *op, const WalkStage &stage) {
      if (stage.isBeforeAllRegions())
        spans[op].first = steps.size();
      if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op))
        steps.push_back({launch.getKernelName().str(), getLine(op->getLoc())});
      else if (isa<memref::CopyOp, memref::LoadOp>(op))
        steps.push_back(
            {isa<memref::CopyOp>(op) ? "copy" : "read", getLine(op->getLoc())});
      spans[op].second = steps.size();
    });

    DenseMap<Value, SmallVector<Value, 1>> sources;
    FlowGraph graph(function);
    for (const FlowGraph::Edge &edge : graph.getEdges())
      for (auto [source, target] : edge.forwards)
        sources[target].push_back(source);
    std::vector<std::pair<unsigned, Value>> uses;
    function.walk([&](Operation *op) {
      for (Value operand : op->getOperands()) {
        if (!isa<MemRefType>(operand.getType()) ||
            isa<memref::DeallocOp, memref::DimOp>(op))
          continue;
        Operation *outer = operand.getParentBlock()->findAncestorOpInBlock(*op);
        uses.emplace_back(
            isa<func::ReturnOp>(op) ? kReturned : spans[outer].second, operand);
        if (op->getNumRegions() == 0)
          for (Value view : op->getResults())
            if (isa<MemRefType>(view.getType()))
              sources[view].push_back(operand);
      }
    });

    // The latest use that reaches a value is the first to get there.
    llvm::sort(uses, llvm::less_first());
    while (!uses.empty()) {
      auto [end, value] = uses.back();
      uses.pop_back();
      if (ends.try_emplace(value, end).second)
        for (Value source : sources.lookup(value))
          uses.emplace_back(end, source);
    }
  }

  unsigned getStart(Operation *op) const { return spans.at(op).first; }
  /// Returns the step after the last, or kReturned.
  unsigned getEnd(Value memref) const { return ends.lookup(memref); }

private:
  DenseMap<Operation *, std::pair<unsigned, unsigned>> spans;
  DenseMap<Value, unsigned> ends;
};
} // namespace

static void findBuffers(func::FuncOp function, Explanation &explanation) {
  using Buffer = Explanation::Buffer;
  Lifetimes lifetimes(function, explanation.steps);
  unsigned numSteps = std::max<size_t>(explanation.steps.size(), 1);
  function.walk([&](Operation *op) {
    if (!isa<memref::AllocOp>(op) && !isTemporaryView(op))
      return;
    Value memref = op->getResult(0);
    if (llvm::any_of(memref.getUsers(), isTemporaryView)) {
      explanation.arenaBytes = Size::of(memref).getConstant();
      return;
    }
    unsigned first = std::min(lifetimes.getStart(op), numSteps - 1);
    unsigned end = lifetimes.getEnd(memref);
    auto view = dyn_cast<memref::ViewOp>(op);
    explanation.buffers.push_back(
        {op->hasAttr(kResultAttrName)  ? Buffer::Result
         : end == Lifetimes::kReturned ? Buffer::Either
                                       : Buffer::Temporary,
         Size::of(memref), getLine(op->getLoc()), first,
         std::clamp(end, first + 1, numSteps) - 1, !!view,
         view ? getConstantIntValue(view.getByteShift()) : std::nullopt});
  });

  std::vector<Size> changes(numSteps + 1);
  for (const Buffer &buffer : explanation.buffers) {
    if (buffer.role == Buffer::Result)
      continue;
    changes[buffer.firstStep] += buffer.size;
    changes[buffer.lastStep + 1] += buffer.size * -1;
  }
  Size live;
  for (const Size &change : changes)
    if ((live += change).estimate() > explanation.peak.estimate())
      explanation.peak = live;
}

/// Values that one line gives for one cause are listed once.
static void findWaits(func::FuncOp function, Explanation &explanation) {
  function.walk([&](memref::LoadOp load) {
    auto cause = load->getAttrOfType<StringAttr>(kWaitAttrName);
    Explanation::Wait wait{getLine(load.getLoc()),
                           cause ? cause.str() : "--host-control is given",
                           !!load->getParentOfType<LoopLikeOpInterface>()};
    if (explanation.waits.empty() || explanation.waits.back() != wait)
      explanation.waits.push_back(wait);
  });
}

static void findBoundaries(func::FuncOp function, Explanation &explanation) {
  function.walk([&](FusionOp fusion) {
    auto reasons = fusion->getAttrOfType<ArrayAttr>(kKeptApartAttrName);
    if (!reasons)
      return;
    for (auto [element, reason] :
         llvm::zip_equal(fusion.getBody()->getArguments(),
                         reasons.getAsValueRange<StringAttr>()))
      if (!reason.empty() && !element.use_empty())
        explanation.boundaries.push_back(
            {getLine(element.getLoc()), getLine(element.user_begin()->getLoc()),
             reason.str()});
  });
}

/// If the text locates ops in other files, as a front end's does, returns it
/// parsed again with each op at its own line, since those lines are quoted.
static OwningOpRef<ModuleOp> locateInText(ModuleOp module,
                                          llvm::MemoryBufferRef program) {
  StringRef path = program.getBufferIdentifier();
  WalkResult search = module.walk([&](Operation *op) {
    auto position = op->getLoc()->findInstanceOf<FileLineColLoc>();
    return position && position.getFilename() == path ? WalkResult::advance()
                                                      : WalkResult::interrupt();
  });
  if (!search.wasInterrupted() || isBytecode(program))
    return nullptr;

  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(program), {});
  MLIRContext *context = module.getContext();
  Block block;
  AsmParserState state;
  if (failed(parseAsmSourceFile(sources, &block, context, &state)))
    return nullptr;
  for (const AsmParserState::OperationDefinition &def : state.getOpDefs()) {
    auto [line, column] = sources.getLineAndColumn(def.loc.Start);
    def.op->setLoc(FileLineColLoc::get(context, path, line, column));
  }
  return mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(
      &block, context, module.getLoc());
}

FailureOr<Explanation> tool::explain(ModuleOp module,
                                     llvm::MemoryBufferRef program,
                                     const CompileOptions &options) {
  Explanation explanation;
  StringRef path = program.getBufferIdentifier();
  explanation.path =
      llvm::json::isUTF8(path) ? path.str() : llvm::json::fixUTF8(path);
  explanation.arch = options.arch;
  explanation.source = readLines(program);
  OwningOpRef<ModuleOp> relocated = locateInText(module, program);
  if (relocated)
    module = *relocated;

  auto inspect = [&](Stage stage, function_ref<void(func::FuncOp)> read) {
    OwnedModule copy = module.clone();
    if (failed(runStages(*copy, stage, options)))
      return false;
    read(*copy->getOps<func::FuncOp>().begin());
    return true;
  };
  auto readInput = [&](func::FuncOp function) {
    explanation.entry = function.getName();
    outline(function.getBody(), 0, explanation.controlBefore);
  };
  auto readFused = [&](func::FuncOp function) {
    findBoundaries(function, explanation);
  };
  auto readBufferized = [&](func::FuncOp function) {
    outline(function.getBody(), 0, explanation.controlAfter);
    findCopies(function, explanation);
  };
  auto readMapped = [&](func::FuncOp function) {
    findBuffers(function, explanation);
    findWaits(function, explanation);
  };
  if (!inspect(Stage::Input, readInput) || !inspect(Stage::Fuse, readFused) ||
      !inspect(Stage::Bufferize, readBufferized) ||
      !inspect(Stage::Map, readMapped) ||
      failed(runStages(module, Stage::Target, options)))
    return failure();
  FailureOr<Artifact> artifact = emitArtifact(module, options);
  if (failed(artifact))
    return failure();

  llvm::StringMap<unsigned> kernelLines;
  for (const Explanation::Step &step : explanation.steps)
    kernelLines.try_emplace(step.name, step.line);
  for (const KernelReport &report : artifact->kernels)
    explanation.kernels.push_back({report, kernelLines.lookup(report.name)});
  return explanation;
}
