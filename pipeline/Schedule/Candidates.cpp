//===- Candidates.cpp - A schedule's parameters as data -------------------===//

#include "pipeline/Schedule/Candidates.h"

#include "dialects/GpuTarget.h"
#include "pipeline/Analysis/Foralls.h"
#include "llvm/Support/SHA256.h"

using namespace mlir;
using namespace raddle;

static constexpr StringLiteral kScheduleAttrName = "raddle.schedule";
/// While a tuned fusion is scheduled: `{decision = candidate}` for each
/// candidate that was offered.
static constexpr StringLiteral kOffersAttrName = "raddle.offers";

static DictionaryAttr toAttr(Builder &builder, const Parameters &parameters) {
  NamedAttrList entries;
  for (const auto &[name, value] : parameters)
    entries.append(name, builder.getI64IntegerAttr(value));
  return entries.getDictionary(builder.getContext());
}

size_t raddle::choose(FusionOp fusion, StringRef decision,
                      ArrayRef<Parameters> candidates) {
  auto schedule = fusion->getAttrOfType<DictionaryAttr>(kScheduleAttrName);
  if (!schedule)
    return 0;
  Builder builder(fusion);
  SmallVector<Attribute> offers;
  if (auto earlier = fusion->getAttrOfType<ArrayAttr>(kOffersAttrName))
    llvm::append_range(offers, earlier);

  size_t chosen = 0;
  for (auto [i, candidate] : llvm::enumerate(candidates)) {
    DictionaryAttr parameters = toAttr(builder, candidate);
    if (parameters == schedule.get(decision))
      chosen = i;
    offers.push_back(builder.getDictionaryAttr({{decision, parameters}}));
  }
  fusion->setAttr(kOffersAttrName, builder.getArrayAttr(offers));
  return chosen;
}

static std::vector<Decision> getDecisions(FusionOp fusion) {
  std::vector<Decision> decisions;
  auto offers = fusion->getAttrOfType<ArrayAttr>(kOffersAttrName);
  if (!offers)
    return decisions;
  for (Attribute attr : llvm::SetVector<Attribute>(llvm::from_range, offers)) {
    NamedAttribute offer = *cast<DictionaryAttr>(attr).begin();
    auto decision = llvm::find_if(decisions, [&](const Decision &known) {
      return known.name == offer.getName().strref();
    });
    if (decision == decisions.end())
      decision = decisions.insert(decision, {offer.getName().str(), {}});
    Parameters &candidate = decision->candidates.emplace_back();
    for (NamedAttribute entry : cast<DictionaryAttr>(offer.getValue()))
      candidate[entry.getName().str()] =
          cast<IntegerAttr>(entry.getValue()).getInt();
  }
  return decisions;
}

/// Digests what a schedule depends on: the target, the team, the types, and the
/// ops with their dataflow. Names, locations and the values of float constants
/// are left out.
static std::string getKey(FusionOp fusion) {
  std::string text;
  llvm::raw_string_ostream os(text);
  Level level = getLevelAround(fusion);
  os << GpuTarget::of(fusion).name << ' ' << static_cast<int>(level) << ' '
     << (level == Level::Block ? getBlockSize(fusion) : 0);

  if (fusion->getParentOfType<ModuleOp>()->hasAttr(kTf32AttrName))
    os << " tf32";

  DenseMap<Value, unsigned> numbers;
  auto print = [&](Value value) {
    os << " %" << numbers.try_emplace(value, numbers.size()).first->second
       << ':' << value.getType();
    if (IntegerAttr constant; matchPattern(value, m_Constant(&constant)))
      os << '=' << constant;
  };
  fusion->walk<WalkOrder::PreOrder>([&](Operation *op) {
    os << '\n' << op->getName() << (op->hasAttr(kTf32AttrName) ? " tf32" : "");
    if (op != fusion && !op->hasTrait<OpTrait::ConstantLike>())
      if (Attribute properties = op->getPropertiesAsAttribute())
        os << properties;
    llvm::for_each(op->getOperands(), print);
    llvm::for_each(op->getResults(), print);
    for (Region &region : op->getRegions())
      if (!region.empty())
        llvm::for_each(region.getArguments(), print);
  });
  return llvm::toHex(
      ArrayRef(llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)).data(),
               16),
      /*LowerCase=*/true);
}

/// Returns such as "16x64xf16, 64x?xf16 -> 16x?xf32".
static std::string summarize(FusionOp fusion) {
  std::string text;
  llvm::raw_string_ostream os(text);
  auto print = [&](Value operand) {
    auto type = cast<ShapedType>(operand.getType());
    for (int64_t extent : type.getShape())
      os << (ShapedType::isDynamic(extent) ? "?" : std::to_string(extent))
         << 'x';
    os << type.getElementType();
  };
  llvm::interleaveComma(fusion.getInputs(), os, print);
  os << " -> ";
  llvm::interleaveComma(fusion.getOutputs(), os, print);
  return text;
}

void raddle::scheduleAsTuned(FusionOp fusion, const Tuning &tuning,
                             function_ref<void()> emit) {
  if (tuning.record.fusions.empty() && !tuning.listener)
    return emit();

  std::string key = getKey(fusion);
  Choices choices;
  if (auto found = tuning.record.fusions.find(key);
      found != tuning.record.fusions.end())
    choices = found->second.choices;
  Builder builder(fusion);
  NamedAttrList schedule;
  for (const auto &[decision, parameters] : choices)
    schedule.append(decision, toAttr(builder, parameters));
  fusion->setAttr(kScheduleAttrName,
                  schedule.getDictionary(fusion.getContext()));
  emit();

  Offer offer{key, fusion.getLoc(), summarize(fusion), getDecisions(fusion)};
  if (tuning.listener)
    return tuning.listener(std::move(offer));
  for (const auto &[decision, parameters] : choices)
    if (!offer.has(decision, parameters))
      emitWarning(fusion.getLoc())
          << "the tuning record asks for '" << toString(decision, parameters)
          << "', which this compiler does not offer here; it takes the cost "
             "model's pick until the program is tuned again";
}
