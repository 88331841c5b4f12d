//===- Lexer.cpp - The tokens of PTX --------------------------------------===//

#include "simulator/ptx/Lexer.h"

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>

namespace raddle::sim {

static bool isDigit(char c) { return c >= '0' && c <= '9'; }

static bool isNameCharacter(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         c == '_' || c == '$' || c == '%';
}

void Lexer::skipBlanks() {
  while (!rest.empty()) {
    size_t length = 1;
    if (rest.starts_with("//")) {
      length = std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      length = rest.find("*/", 2);
      if (length == std::string_view::npos)
        fail("a comment does not end");
      length += 2;
    } else if (rest[0] != ' ' && (rest[0] < '\t' || rest[0] > '\r')) {
      return;
    }
    tokenLine += std::ranges::count(rest.substr(0, length), '\n');
    rest.remove_prefix(length);
  }
}

size_t Lexer::measureToken() {
  auto at = [&](size_t index) { return index < rest.size() ? rest[index] : 0; };
  size_t end = 1;
  if (rest.empty()) {
    tokenKind = Kind::End;
    return 0;
  }
  if (rest[0] == '"') {
    tokenKind = Kind::String;
    for (; at(end) != '"'; end += at(end) == '\\' ? 2 : 1)
      if (end >= rest.size())
        fail("a string does not end");
    return end + 1;
  }
  if (rest[0] == '.') {
    tokenKind = Kind::Directive;
    while (isNameCharacter(at(end)))
      ++end;
    return end;
  }
  if (!isNameCharacter(rest[0])) {
    tokenKind = Kind::Sign;
    return 1;
  }
  tokenKind = isDigit(rest[0]) ? Kind::Number : Kind::Word;
  for (bool dotted = false;; ++end) {
    const char c = at(end);
    dotted |= c == '.';
    const bool isExponentSign = tokenKind == Kind::Number && dotted &&
                                (c == '+' || c == '-') &&
                                (at(end - 1) == 'e' || at(end - 1) == 'E');
    if (c == ':' && at(end + 1) == ':')
      ++end;
    else if (!isNameCharacter(c) && c != '.' && !isExponentSign)
      return end;
  }
}

std::string_view Lexer::take() {
  if (tokenKind == Kind::End)
    fail("the text ends too soon");
  const std::string_view taken = token;
  skipBlanks();
  token = rest.substr(0, measureToken());
  rest.remove_prefix(token.size());
  return taken;
}

std::string_view Lexer::take(Kind wanted, std::string_view description) {
  if (tokenKind != wanted)
    fail("expected ", description, ", found '", token, "'");
  return take();
}

std::string Lexer::takeString() {
  const std::string_view quoted = take(Kind::String, "a string");
  std::string text;
  for (const char *at = quoted.begin() + 1; at < quoted.end() - 1; ++at) {
    unsigned code = static_cast<unsigned char>(*at);
    if (*at == '\\') {
      code = static_cast<unsigned char>(*++at);
      const char *limit = std::min(at + 3, quoted.end());
      at = std::max(at, std::from_chars(at, limit, code, 8).ptr - 1);
    }
    text += static_cast<char>(code);
  }
  return text;
}

bool Lexer::accept(std::string_view wanted) {
  if (token != wanted)
    return false;
  take();
  return true;
}

void Lexer::expect(std::string_view wanted) {
  if (!accept(wanted))
    fail("expected '", wanted, "', found '", token, "'");
}

void Lexer::skipPast(std::string_view last) {
  while (!accept(last))
    take();
}

void Lexer::skipLine(unsigned number) {
  while (tokenKind != Kind::End && tokenLine == number)
    take();
}

} // namespace raddle::sim
