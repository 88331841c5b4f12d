//===- Values.cpp - Checking values against a signature -------------------===//

#include "runtime/Values.h"

#include "runtime/Abi.h"

#include <algorithm>
#include <vector>

using namespace raddle::runtime;

namespace {
struct ElementInfo {
  const char *name;
  size_t bytes;
};

/// An argument or a result, numbered from 0, for messages.
struct Place {
  const char *kind;
  size_t index;
};

std::ostream &operator<<(std::ostream &os, Place place) {
  return os << place.kind << ' ' << place.index;
}

/// The memory of a tensor.
struct Span {
  uintptr_t begin, end;
  bool written;
  Place place;
};
} // namespace

static ElementInfo getInfo(RaddleElementType element) {
  static constexpr ElementInfo kElements[] = {
      {nullptr, 0}, {"i1", 1},   {"i8", 1},   {"i16", 2},  {"i32", 4},
      {"i64", 8},   {"ui8", 1},  {"ui16", 2}, {"ui32", 4}, {"ui64", 8},
      {"f16", 2},   {"bf16", 2}, {"f32", 4},  {"f64", 8}};
  size_t index = element;
  return kElements[index < std::size(kElements) ? index : 0];
}

const char *raddleElementName(RaddleElementType element) {
  return getInfo(element).name;
}

size_t raddleElementBytes(RaddleElementType element) {
  return getInfo(element).bytes;
}

std::optional<uint64_t>
raddle::runtime::countBytes(uint64_t elementBytes,
                            std::span<const int64_t> shape) {
  int64_t bytes = elementBytes;
  bool overflows = false, empty = false;
  for (int64_t extent : shape) {
    if (extent < 0 || extent > abi::kMaxExtent)
      return std::nullopt;
    empty |= extent == 0;
    overflows |= __builtin_mul_overflow(bytes, extent, &bytes);
  }
  if (overflows && !empty)
    return std::nullopt;
  return bytes;
}

uint64_t raddle::runtime::countBytes(const RaddleValue &value) {
  return *countBytes(raddleElementBytes(value.element), getShape(value));
}

std::string raddle::runtime::printShape(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t extent : shape)
    text += concat(text.empty() ? "" : "x", extent);
  return text;
}

std::string raddle::runtime::printType(const RaddleValue &value) {
  const char *element = raddleElementName(value.element);
  if (!isTensor(value))
    return element;
  return concat("tensor<", printShape(getShape(value)), value.rank ? "x" : "",
                element, ">");
}

static std::string printExpected(const RaddleType &type) {
  const char *element = raddleElementName(type.element);
  if (type.rank == RADDLE_SCALAR)
    return element;
  std::string text = "tensor<";
  for (int64_t extent : std::span(type.shape, type.rank))
    text += extent == RADDLE_DYNAMIC ? "?x" : concat(extent, "x");
  return concat(text, element, ">");
}

static Error checkValue(const RaddleEntry &entry, const RaddleType &type,
                        const RaddleValue &value, Place place) {
  auto refuse = [&](const auto &...parts) {
    return invalidArgument(place, " of @", entry.name, " ", parts...);
  };
  if (!raddleElementName(value.element) || value.rank < RADDLE_SCALAR ||
      value.rank > RADDLE_MAX_RANK || value.reserved)
    return refuse("is not a valid RaddleValue; it must be ",
                  printExpected(type));

  std::span<const int64_t> shape = getShape(value);
  if (value.element != type.element || value.rank != type.rank ||
      !std::equal(shape.begin(), shape.end(), type.shape,
                  [](int64_t given, int64_t wanted) {
                    return wanted == RADDLE_DYNAMIC || given == wanted;
                  }))
    return refuse("must be ", printExpected(type), ", but is ",
                  printType(value));

  std::optional<uint64_t> bytes =
      countBytes(raddleElementBytes(value.element), shape);
  if (!bytes)
    return refuse("has the impossible shape ", printShape(shape));
  if (isTensor(value) && *bytes && !value.data)
    return refuse("has no data");
  return {};
}

static Error checkOverlap(const RaddleEntry &entry, std::vector<Span> &spans) {
  std::ranges::sort(spans, {}, &Span::begin);
  // Of the spans so far, and of the written ones, the one that reaches
  // farthest.
  const Span *farthest = nullptr, *farthestWritten = nullptr;
  for (const Span &span : spans) {
    const Span *rival = span.written ? farthest : farthestWritten;
    if (rival && span.begin < rival->end)
      return invalidArgument(rival->place, " and ", span.place, " of @",
                             entry.name, " overlap, and ",
                             span.written ? span.place : rival->place,
                             " is written");
    if (!farthest || span.end > farthest->end)
      farthest = &span;
    if (span.written)
      farthestWritten = &span;
  }
  return {};
}

Error raddle::runtime::checkValues(const RaddleEntry &entry,
                                   std::span<const RaddleValue> arguments,
                                   std::span<const RaddleValue> results) {
  if (arguments.size() != entry.numArguments)
    return invalidArgument("@", entry.name, " takes ", entry.numArguments,
                           entry.numArguments == 1 ? " argument" : " arguments",
                           ", but was given ", arguments.size());
  if (results.size() != entry.numResults)
    return invalidArgument("@", entry.name, " has ", entry.numResults,
                           entry.numResults == 1 ? " result" : " results",
                           ", but was given room for ", results.size());

  thread_local std::vector<Span> spans;
  spans.clear();
  auto check = [&](const RaddleType &type, const RaddleValue &value,
                   Place place, bool written) {
    Error error = checkValue(entry, type, value, place);
    if (!error && isTensor(value) && countBytes(value)) {
      auto begin = reinterpret_cast<uintptr_t>(value.data);
      spans.push_back({begin, begin + countBytes(value), written, place});
    }
    return error;
  };
  for (size_t index = 0; index < arguments.size(); ++index) {
    const RaddleType &type = *entry.arguments[index];
    if (Error error =
            check(type, arguments[index], {"argument", index}, type.writable))
      return error;
  }
  for (size_t index = 0; index < results.size(); ++index) {
    const RaddleType &type = *entry.results[index];
    if (isSupplied(type, results[index]))
      if (Error error = check(type, results[index], {"result", index}, true))
        return error;
  }
  return checkOverlap(entry, spans);
}
