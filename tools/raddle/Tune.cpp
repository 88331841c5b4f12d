//===- Tune.cpp - raddle tune ---------------------------------------------===//
//
// A trial is the whole program with one decision changed, so that a schedule is
// measured on the data and with the neighbours that it really has. Equal
// fusions change together. A trial that wins is the base of the next, and one
// that brings new decisions to light adds their candidates to the queue.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Input/Entry.h"
#include "reference/Interpreter.h"
#include "tools/raddle/Arguments.h"
#include "tools/raddle/Command.h"
#include "tools/raddle/Outputs.h"
#include "tools/raddle/Results.h"
#include "tools/raddle/Trial.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/WithColor.h"
#include "llvm/Support/xxhash.h"

#include <deque>
#include <set>

using namespace mlir;
using namespace raddle::reference;

namespace raddle::tool {
namespace {

constexpr StringLiteral kSimulator = "simulator";

/// One line of a terminal, below what is printed.
class ProgressBar {
public:
  ProgressBar(size_t done, size_t total) {
    constexpr size_t kWidth = 32;
    size_t full = kWidth * done / total;
    if (llvm::errs().is_displayed())
      llvm::errs() << llvm::formatv(
          "[{0}{1}] {2}/{3}\r", std::string(full, '#'),
          std::string(kWidth - full, '.'), done, total);
  }
  ProgressBar(const ProgressBar &) = delete;
  ~ProgressBar() {
    if (llvm::errs().is_displayed())
      llvm::errs() << "\x1b[K";
  }
};

void printHeading(const Offer &offer) {
  if (auto place = offer.loc->findInstanceOf<FileLineColLoc>())
    llvm::outs() << place.getFilename().strref() << ':' << place.getLine()
                 << ": ";
  llvm::outs() << offer.shapes << '\n';
}

void printCandidates(const Trial &trial) {
  for (const Offer &offer : trial.offers) {
    printHeading(offer);
    for (const Decision &decision : offer.decisions)
      for (const Parameters &candidate : decision.candidates)
        llvm::outs() << "  " << toString(decision.name, candidate) << '\n';
  }
}

/// A candidate that is still to be tried.
struct Step {
  std::string key, decision;
  Parameters parameters;
  /// The fusion's choices under which it was first offered.
  Choices base;
};

class Search {
public:
  /// Without a `stopwatch`, `device` is the simulator.
  Search(ModuleOp module, CompileOptions options, Device &device,
         Stopwatch *stopwatch, ArrayRef<Array> arguments, double tolerance)
      : module(module), options(std::move(options)), device(device),
        stopwatch(stopwatch), arguments(arguments), tolerance(tolerance) {}

  /// Results must be like `reference`, or else like those of `first`.
  FailureOr<Trial> run(Trial first,
                       std::optional<SmallVector<Array>> reference);

private:
  void enqueue(const Trial &trial);
  FailureOr<SmallVector<Array>> call(Trial &trial);
  LogicalResult check(ArrayRef<Array> results);
  FailureOr<std::string> attempt(const Step &step);

  ModuleOp module;
  CompileOptions options;
  Device &device;
  Stopwatch *stopwatch;
  ArrayRef<Array> arguments;
  double tolerance;

  SmallVector<Array> wanted;
  Trial best;
  /// By fusion.
  std::map<std::string, std::deque<Step>> queues;
  std::set<std::tuple<std::string, std::string, Parameters>> seen;
  std::set<uint64_t> artifacts;
};

void Search::enqueue(const Trial &trial) {
  for (const Offer &offer : trial.offers)
    for (const Decision &decision : offer.decisions)
      for (const Parameters &candidate : decision.candidates)
        if (seen.emplace(offer.key, decision.name, candidate).second)
          queues[offer.key].push_back(
              {offer.key, decision.name, candidate,
               trial.record.fusions.at(offer.key).choices});
}

FailureOr<SmallVector<Array>> Search::call(Trial &trial) {
  MLIRContext *context = module.getContext();
  // Memory from the pool would still hold the right results of the last trial.
  SmallVector<Array> blanks;
  for (const Array &result : wanted) {
    llvm::Expected<Array> blank =
        Array::allocate(result.getElementType(), result.getShape());
    if (!blank)
      return fail(context) << llvm::toString(blank.takeError());
    blanks.push_back(*blank);
  }
  FailureOr<Callee> callee = Callee::open(context, trial.bytes, "");
  if (failed(callee) || !(trial.binding = device.bind(*callee, arguments,
                                                      /*loadFlags=*/0, blanks)))
    return failure();
  FailureOr<Outcome> outcome = trial.binding->call();
  if (failed(outcome))
    return failure();
  trial.statistics = std::move(outcome->statistics);
  return std::move(outcome->results);
}

LogicalResult Search::check(ArrayRef<Array> results) {
  for (auto [i, got, want] : llvm::enumerate(results, wanted))
    if (failed(verifyResult(llvm::nulls(), i, got, want, tolerance)))
      return failure();
  return success();
}

/// Returns what came of it, in a few words.
FailureOr<std::string> Search::attempt(const Step &step) {
  TuningRecord record = best.record;
  Choices &choices = record.fusions[step.key].choices;
  if (llvm::none_of(best.offers, [&](const Offer &offer) {
        return offer.key == step.key &&
               offer.has(step.decision, step.parameters);
      }))
    choices = step.base;
  choices[step.decision] = step.parameters;
  FailureOr<Trial> trial = Trial::compile(module, options, std::move(record));
  if (failed(trial))
    return failure();
  enqueue(*trial);
  if (!artifacts.insert(llvm::xxh3_64bits(trial->bytes)).second)
    return std::string("same code as before");

  FailureOr<SmallVector<Array>> results = call(*trial);
  if (failed(results))
    return failure();
  std::string difference;
  if (ScopedDiagnosticHandler keep(
          module.getContext(),
          [&](Diagnostic &error) { difference = error.str(); });
      failed(check(*results)))
    return "rejected: " + difference;

  FailureOr<Verdict> verdict = stopwatch
                                   ? race(*stopwatch, *trial, best)
                                   : compareCounts(*trial, best, options.arch);
  if (failed(verdict))
    return failure();
  std::string text =
      stopwatch ? llvm::formatv("{0:f1} us against {1:f1}",
                                verdict->challenger * 1e6, verdict->best * 1e6)
                      .str()
                : llvm::formatv("{0:f2} of the best's weighted counts",
                                verdict->challenger / verdict->best)
                      .str();
  if (!verdict->wins)
    return text;
  best = std::move(*trial);
  return text + ", now the best";
}

FailureOr<Trial> Search::run(Trial first,
                             std::optional<SmallVector<Array>> reference) {
  best = std::move(first);
  if (!reference && !(reference = call(best)))
    return failure();
  wanted = std::move(*reference);
  FailureOr<SmallVector<Array>> results = call(best);
  if (failed(results) || failed(check(*results)))
    return failure();
  artifacts.insert(llvm::xxh3_64bits(best.bytes));
  enqueue(best);

  size_t done = 0;
  for (const Offer &offer : std::vector(best.offers)) {
    printHeading(offer);
    for (std::deque<Step> &queue = queues[offer.key]; !queue.empty();
         queue.pop_front()) {
      llvm::outs().flush();
      std::string name =
          toString(queue.front().decision, queue.front().parameters);
      FailureOr<std::string> outcome =
          (ProgressBar(done++, seen.size()), attempt(queue.front()));
      if (failed(outcome))
        return fail(module.getContext())
               << "that was while trying '" << name << "'";
      llvm::outs() << "  " << name << ": " << *outcome << '\n';
    }
  }
  return std::move(best);
}

enum class Place { Auto, Cuda, Simulator };

class TuneCommand : public Command {
public:
  TuneCommand()
      : Command("tune", "Measure schedules, and record the fastest") {}

private:
  std::string findMisuse() const override {
    if (list ? !output.empty() : output.empty() || output == "-")
      return "give either the record to write, as -o FILE, or --list";
    if (tuning.getNumOccurrences())
      return "tune takes no --tuning; it adds to the record that -o names";
    if (llvm::any_of(extents, [](int64_t extent) { return extent < 0; }))
      return "--extent cannot be negative";
    if (!(tolerance >= 0))
      return "--tolerance needs a number that is not negative";
    return "";
  }

  /// Returns the record that is to be added to. Fails if that would destroy
  /// anything, or cannot be done.
  FailureOr<TuningRecord> readRecord(MLIRContext *context) const {
    std::filesystem::path file = std::filesystem::path(".") / output.getValue();
    if (std::error_code error = llvm::sys::fs::access(
            file.parent_path().string(), llvm::sys::fs::AccessMode::Write))
      return fail(context) << "cannot write '" << output
                           << "': " << error.message();
    if (uint64_t size = 0;
        !llvm::sys::fs::is_directory(output) &&
        (llvm::sys::fs::file_size(output, size) || size == 0))
      return TuningRecord();
    llvm::Expected<TuningRecord> record = TuningRecord::read(output);
    if (!record)
      return fail(context) << llvm::toString(record.takeError());
    return std::move(*record);
  }

  LogicalResult writeRecord(MLIRContext *context, const Trial &best,
                            StringRef target, StringRef deviceName) const {
    // Again, as another run may have added to it meanwhile.
    FailureOr<TuningRecord> record = readRecord(context);
    if (failed(record))
      return failure();
    size_t changed = 0, kept = 0;
    for (const Offer &offer : best.offers) {
      auto [entry, isNew] = record->fusions.try_emplace(offer.key);
      if (!isNew && deviceName == kSimulator &&
          entry->second.device != kSimulator) {
        ++kept;
        continue;
      }
      entry->second = {best.record.fusions.at(offer.key).choices, offer.shapes,
                       target.str(), deviceName.str()};
      changed += !entry->second.choices.empty();
    }
    llvm::outs() << llvm::formatv("fusions with a choice: {0}; with a better "
                                  "one than the cost model's: {1}\n",
                                  best.offers.size(), changed);
    if (kept)
      llvm::outs() << "entries left as a GPU measured them: " << kept << '\n';
    Outputs files(context, path);
    files.add(output, record->print());
    return files.write();
  }

  LogicalResult execute(Session &session) override {
    MLIRContext *context = session.getContext();
    OwnedModule module = session.parse(path);
    if (!module || (!list && failed(readRecord(context))))
      return failure();
    std::optional<Device> device;
    if (place == Place::Auto)
      device = Device::findGpu();
    if (place == Place::Cuda && !(device = Device::openGpu(context)))
      return failure();
    CompileOptions options = getGivenOptions();
    if (arch.empty() && device)
      options.arch = device->getArch();

    FailureOr<Trial> first = Trial::compile(*module, options, {});
    if (failed(first))
      return failure();
    if (list) {
      printCandidates(*first);
      return Outputs(context, path).write();
    }
    FailureOr<Callee> callee = Callee::open(context, first->bytes, "");
    if (failed(callee))
      return failure();
    if (inputs.size() > callee->type.getNumInputs())
      return fail(context)
             << "--input was given more often than the program has arguments";
    FailureOr<SmallVector<Array>> arguments =
        gatherArguments(callee->type, inputs, extents, seed);
    if (failed(arguments))
      return failure();
    std::optional<SmallVector<Array>> reference;
    if (OwnedModule source = verify ? module->clone() : nullptr)
      if (!(reference = interpret(findEntry(*source, entry), *arguments)))
        return failure();

    std::optional<std::unique_ptr<Stopwatch>> stopwatch;
    if (!device) {
      llvm::WithColor::note(llvm::errs(), "raddle")
          << "this runs on the simulator, as " << options.arch
          << ", so it ranks by counts and measures no speed\n";
      if (!(device = Device::openSimulator(context, options.arch)))
        return failure();
    } else if (!(stopwatch = Stopwatch::open(context))) {
      return failure();
    }
    FailureOr<Trial> best =
        Search(*module, options, *device,
               stopwatch ? stopwatch->get() : nullptr, *arguments,
               tolerance.getNumOccurrences() ? tolerance
                                             : getDefaultTolerance(*module))
            .run(std::move(*first), std::move(reference));
    if (failed(best))
      return failure();
    return writeRecord(context, *best, options.arch,
                       stopwatch ? device->getName() : kSimulator.str());
  }

  cl::opt<std::string> output{"o", cl::sub(*this), cl::value_desc("FILE.json"),
                              cl::desc("The record to write, or to add to")};
  cl::opt<bool> list{
      "list", cl::sub(*this),
      cl::desc("Only list the candidates, the cost model's pick first")};
  cl::list<std::string> inputs{
      "input", cl::sub(*this), cl::value_desc("FILE.npy"),
      cl::desc("The next argument (default: a random one)")};
  cl::list<int64_t> extents{
      "extent", cl::sub(*this), cl::CommaSeparated, cl::value_desc("N,..."),
      cl::desc("Dynamic extents of random inputs, in turn (default: 128)")};
  cl::opt<uint64_t> seed{"seed", cl::sub(*this), cl::value_desc("N"),
                         cl::desc("The seed of random inputs (default: 0)")};
  cl::opt<Place> place{
      "device", cl::sub(*this), cl::init(Place::Auto), cl::desc("Where to run"),
      cl::values(
          clEnumValN(Place::Auto, "auto", "the GPU, or else the simulator"),
          clEnumValN(Place::Cuda, "cuda", "the GPU, which is timed"),
          clEnumValN(Place::Simulator, "sim", "the simulator, which counts"))};
  cl::opt<bool> verify{
      "verify", cl::sub(*this),
      cl::desc(
          "Compare results with the reference's, not the untuned program's")};
  cl::opt<double> tolerance{
      "tolerance", cl::sub(*this), cl::value_desc("X"),
      cl::desc(
          "The relative error that a schedule may have (default: by type)")};
};

TuneCommand tuneCommand;

} // namespace
} // namespace raddle::tool
