//===- TuningRecord.cpp - Schedules that measurement chose ----------------===//

#include "pipeline/Schedule/TuningRecord.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;
using namespace raddle;

static constexpr StringLiteral kFormat = "raddle-tuning";

std::string raddle::toString(StringRef decision, const Parameters &parameters) {
  std::string text = decision.str();
  for (const auto &[name, value] : parameters)
    text += formatv(" {0}={1}", name, value);
  return text;
}

bool Offer::has(StringRef decision, const Parameters &parameters) const {
  return any_of(decisions, [&](const Decision &offered) {
    return offered.name == decision &&
           is_contained(offered.candidates, parameters);
  });
}

namespace raddle {
static bool fromJSON(const json::Value &value, TuningRecord::Entry &entry,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  if (!fields || !fields.map("choices", entry.choices) ||
      !fields.mapOptional("shapes", entry.shapes) ||
      !fields.mapOptional("target", entry.target) ||
      !fields.mapOptional("device", entry.device))
    return false;
  if (none_of(entry.choices, [](const auto &choice) {
        return choice.first.empty() || choice.second.contains("");
      }))
    return true;
  path.field("choices").report("a name is empty");
  return false;
}
} // namespace raddle

/// The JSON parser recurses, and a record is five levels deep.
static bool nestsTooDeeply(StringRef text) {
  int64_t depth = 0;
  bool inString = false;
  for (size_t at = 0; at < text.size() && depth <= 64; ++at) {
    char c = text[at];
    if (c == '"')
      inString = !inString;
    else if (inString)
      at += c == '\\';
    else
      depth += (c == '{' || c == '[') - (c == '}' || c == ']');
  }
  return depth > 64;
}

/// LLVM's conversion of a real to an integer lets 2^63 through, and overflows.
static bool hasHugeNumber(const json::Value &value) {
  if (const json::Object *object = value.getAsObject())
    return any_of(make_second_range(*object), hasHugeNumber);
  return value.getAsNumber() >= 0x1p63;
}

Expected<TuningRecord> TuningRecord::parse(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  if (!text.ltrim().starts_with("{") || nestsTooDeeply(text))
    return createStringError(
        "is not a tuning record, which is a JSON object in UTF-8");
  auto damaged = [](Error error) {
    return createStringError("is damaged: " + llvm::toString(std::move(error)));
  };
  Expected<json::Value> value = json::parse(text);
  if (!value)
    return damaged(value.takeError());
  if (value->getAsObject()->getString("format") != kFormat)
    return createStringError(
        R"(is not a tuning record: its "format" is not ")" + kFormat + "\"");
  if (hasHugeNumber(*value))
    return damaged(createStringError("a number is too large"));

  json::Path::Root root("record");
  json::ObjectMapper fields(*value, root);
  int64_t version = 0;
  if (!fields.map("version", version))
    return damaged(root.getError());
  if (version < 1 || version > kVersion)
    return createStringError(
        formatv("has version {0}, but this Raddle reads version {1}; use a "
                "newer Raddle, or tune into a new file",
                version, kVersion));
  TuningRecord record;
  if (!fields.map("fusions", record.fusions))
    return damaged(root.getError());
  return record;
}

Expected<TuningRecord> TuningRecord::read(StringRef path) {
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return createStringError("cannot read '" + path +
                             "': " + file.getError().message());
  Expected<TuningRecord> record = parse((*file)->getBuffer());
  if (!record)
    return createStringError("'" + path + "' " +
                             llvm::toString(record.takeError()));
  return record;
}

std::string TuningRecord::print() const {
  json::Object entries;
  for (const auto &[key, entry] : fusions) {
    json::Object choices;
    for (const auto &[decision, parameters] : entry.choices) {
      json::Object values;
      for (const auto &[name, value] : parameters)
        values[name] = value;
      choices[decision] = std::move(values);
    }
    entries[key] = json::Object{{"choices", std::move(choices)},
                                {"shapes", entry.shapes},
                                {"target", entry.target},
                                {"device", entry.device}};
  }
  return formatv("{0:2}\n",
                 json::Value(json::Object{{"format", kFormat},
                                          {"version", kVersion},
                                          {"fusions", std::move(entries)}}));
}
