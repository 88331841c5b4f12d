//===- Trial.cpp - One way to schedule a program, tried -------------------===//

#include "tools/raddle/Trial.h"

#include "dialects/GpuTarget.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace raddle::tool {

static constexpr size_t kWarmUps = 2, kMinRounds = 7, kMaxRounds = 41;
/// No round starts once the GPU has worked this long, and there are enough.
static constexpr double kSecondsForRace = 0.2;

FailureOr<Trial> Trial::compile(ModuleOp module, CompileOptions options,
                                TuningRecord record) {
  Trial trial;
  llvm::StringSet<> keys;
  Tuning tuning{std::move(record), [&](Offer offer) {
                  if (!offer.decisions.empty() && keys.insert(offer.key).second)
                    trial.offers.push_back(std::move(offer));
                }};
  options.trial = &tuning;
  FailureOr<Artifact> artifact = raddle::compile(module, options);
  if (failed(artifact))
    return failure();
  trial.bytes = std::move(artifact->bytes);

  for (const Offer &offer : trial.offers) {
    Choices &choices = trial.record.fusions[offer.key].choices;
    choices = tuning.record.fusions[offer.key].choices;
    std::erase_if(choices, [&](const auto &choice) {
      return !offer.has(choice.first, choice.second);
    });
  }
  return trial;
}

FailureOr<Verdict> race(Stopwatch &stopwatch, Trial &challenger, Trial &best) {
  std::array<SmallVector<double>, 2> times;
  double total = 0;
  size_t wins = 0, rounds = 0;
  for (size_t i = 0;
       rounds < (total < kSecondsForRace ? kMaxRounds : kMinRounds); ++i) {
    std::array<double, 2> seconds{};
    for (size_t turn : {i % 2, 1 - i % 2}) {
      Binding &binding = *(turn ? best : challenger).binding;
      if (failed(binding.restoreArguments()))
        return failure();
      FailureOr<double> time = stopwatch.time([&] { return binding.queue(); });
      if (failed(time))
        return failure();
      total += seconds[turn] = *time;
    }
    if (i < kWarmUps)
      continue;
    ++rounds;
    wins += seconds[0] < seconds[1];
    for (auto [all, one] : llvm::zip_equal(times, seconds))
      all.push_back(one);
  }
  for (SmallVector<double> &all : times)
    llvm::sort(all);
  // Between equals, chance gives a lead of this size about once in a hundred.
  bool isClear = 2.0 * wins - rounds > 2.4 * std::sqrt(rounds);
  return Verdict{times[0][rounds / 2], times[1][rounds / 2], isClear};
}

/// Round figures for a data-centre GPU, in microseconds. Counts know nothing of
/// latency or of overlap, so this is much cruder than a measurement.
static double weigh(const llvm::json::Object &counts, double multiprocessors) {
  auto get = [&](StringRef key) { return counts.getNumber(key).value_or(0); };
  double work = get("sector_bytes") / 4e4 + get("warp_instructions") / 7e3 +
                (get("mma_flops") - get("wgmma_flops") / 3) / 4e6;
  double busy = std::clamp(get("threads") / 256, 1.0, multiprocessors);
  return 3 * get("launches") + get("footprint_bytes") / 3e6 + work / busy;
}

Verdict compareCounts(const Trial &challenger, const Trial &best,
                      StringRef arch) {
  double multiprocessors = GpuTarget::lookup(arch)->multiprocessors;
  double theirs = weigh(challenger.statistics, multiprocessors);
  double ours = weigh(best.statistics, multiprocessors);
  return {theirs, ours, theirs < 0.99 * ours};
}

} // namespace raddle::tool
