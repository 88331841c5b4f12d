//===- Lexer.h - The tokens of PTX ----------------------------------------===//

#ifndef RADDLE_SIMULATOR_PTX_LEXER_H
#define RADDLE_SIMULATOR_PTX_LEXER_H

#include "simulator/Support.h"

#include <cuda.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace raddle::sim {

/// A stream of tokens with one of lookahead. An opcode with its modifiers is
/// one word; directives, which start with a dot, end at the next dot.
class Lexer {
public:
  enum class Kind : uint8_t { Word, Directive, Number, String, Sign, End };

  explicit Lexer(std::string_view text) : rest(text) { take(); }

  Kind kind() const { return tokenKind; }
  std::string_view peek() const { return token; }
  unsigned line() const { return tokenLine; }

  std::string_view take();
  std::string_view take(Kind wanted, std::string_view description);
  /// Takes a string, and undoes its quotes and escapes.
  std::string takeString();
  bool accept(std::string_view wanted);
  void expect(std::string_view wanted);
  /// Takes tokens up to and including `last`.
  void skipPast(std::string_view last);
  /// Takes the tokens that are left on line `number`.
  void skipLine(unsigned number);

  template <typename... Parts>
  [[noreturn]] void fail(const Parts &...parts) const {
    throw Fault(CUDA_ERROR_INVALID_PTX, "PTX line ", tokenLine, ": ", parts...);
  }

private:
  void skipBlanks();
  size_t measureToken();

  std::string_view rest, token;
  Kind tokenKind = Kind::Sign;
  unsigned tokenLine = 1;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_PTX_LEXER_H
