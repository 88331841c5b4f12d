//===- Prescan.cpp - Text that the parser must not be given ---------------===//

#include "pipeline/Input/Prescan.h"

#include "pipeline/Limits/Limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace llvm;
using namespace raddle;

namespace {
struct OpenBracket {
  char kind;
  unsigned depth;
  /// Since the last comma.
  unsigned operators = 0;
};
} // namespace

/// Skips a comment, a string, or a sign with an angle that is no bracket.
static bool skipInert(StringRef &text) {
  if (text.consume_front("//")) {
    text = text.substr(text.find_first_of("\r\n"));
    return true;
  }
  if (text.consume_front("\"")) {
    // Weights are strings of gigabytes, which strcspn passes quickly.
    while (!text.empty()) {
      size_t plain = std::strcspn(text.data(), "\"\\\n");
      char stop = text.data()[plain];
      text = text.substr(plain + (stop == '\\' ? 2 : 1));
      if (stop == '"' || stop == '\n')
        break;
    }
    return true;
  }
  return text.consume_front("->") || text.consume_front("<=") ||
         text.consume_front(">=");
}

static bool startsWithOperator(StringRef text) {
  return is_contained({'+', '-', '*'}, text.front()) ||
         text.starts_with("mod") || text.starts_with("div");
}

std::optional<TextFault> raddle::prescan(StringRef text) {
  auto refuse = [&](std::string message) {
    return TextFault{SMLoc::getFromPointer(text.data()), std::move(message)};
  };
  SmallVector<OpenBracket> open = {{'\0', 0}};
  // A dialect may take any character between the angles of its own types.
  unsigned angles = 0;
  while (!text.empty()) {
    if (skipInert(text))
      continue;
    OpenBracket &inner = open.back();
    char next = text.front();
    if (is_contained({'(', '[', '{', '<'}, next)) {
      // The generic form opens a region with two brackets.
      unsigned depth = inner.depth + !(inner.kind == '(' && next == '{');
      if (depth > limits::kNesting)
        return refuse(
            formatv("regions and brackets are nested more than {0} deep",
                    limits::kNesting));
      open.push_back({next, depth});
      angles += next == '<';
    } else if (is_contained({')', ']', '}', '>'}, next) && open.size() > 1) {
      angles -= open.pop_back_val().kind == '<';
    } else if (next == ',') {
      inner.operators = 0;
    } else if (is_contained({'(', '['}, inner.kind) &&
               startsWithOperator(text) &&
               ++inner.operators > limits::kOperators) {
      return refuse(formatv("an expression has more than {0} operators",
                            limits::kOperators));
    } else if (!isASCII(next) && angles == 0) {
      return refuse("only strings and comments may hold characters beyond "
                    "ASCII; put the name of a symbol in quotes, as @\"name\"");
    }
    text = text.drop_front();
  }
  return std::nullopt;
}
