//===- Parser.cpp - From PTX text to Syntax -------------------------------===//
//
// Recursive descent. Registers and variables are declared before their uses and
// are resolved at once; labels may follow theirs, and wait for the end of the
// braces that hold them.
//
// The Syntax is in proportion to the text: of the registers that `%r<count>`
// declares, only those that are named get a number.
//
//===----------------------------------------------------------------------===//

#include "simulator/Support.h"
#include "simulator/ptx/Lexer.h"
#include "simulator/ptx/Syntax.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

namespace raddle::sim {

/// Name and size, in the order of Type.
constexpr std::array<std::pair<std::string_view, unsigned>, 22> kTypes{{
    {"b8", 1},    {"b16", 2},  {"b32", 4},    {"b64", 8},   {"u8", 1},
    {"u16", 2},   {"u32", 4},  {"u64", 8},    {"s8", 1},    {"s16", 2},
    {"s32", 4},   {"s64", 8},  {"u16x2", 4},  {"s16x2", 4}, {"f16", 2},
    {"f16x2", 4}, {"bf16", 2}, {"bf16x2", 4}, {"tf32", 4},  {"f32", 4},
    {"f64", 8},   {"pred", 4},
}};

std::optional<Type> typeNamed(std::string_view name) {
  for (size_t index = 0; index < kTypes.size(); ++index)
    if (kTypes[index].first == name)
      return static_cast<Type>(index);
  return std::nullopt;
}

unsigned bytesOf(Type type) { return kTypes[static_cast<size_t>(type)].second; }

namespace {

using Token = Lexer::Kind;
using Kind = Operand::Kind;

constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 32;
/// Far above what any launch may have, and low enough that volume() is exact.
constexpr uint64_t kMaxBound = 1 << 20;
constexpr unsigned kMaxNesting = 64;
constexpr size_t kMaxOpcodeLength = 256;

/// The names that one pair of braces declares.
struct Scope {
  struct Registers {
    Type type;
    uint64_t count;
    std::unordered_map<uint64_t, size_t> named; ///< Into Function::registers.
  };
  std::unordered_map<std::string_view, Operand> names;
  std::unordered_map<std::string_view, Registers> ranges; ///< %r<count>
  std::unordered_map<std::string_view, size_t> labels;
};

class Parser {
public:
  explicit Parser(std::string_view text) : tokens(text), scopes(1) {}
  Syntax parseModule();

private:
  /// Counts a pair of brackets for as long as it lives.
  class Nested {
  public:
    explicit Nested(Parser &parser) : depth(++parser.depth) {
      if (depth > kMaxNesting)
        parser.tokens.fail("brackets nest more than ", kMaxNesting, " deep");
    }
    ~Nested() { --depth; }

  private:
    unsigned &depth;
  };

  std::optional<Space> acceptSpace();
  Type parseType();
  uint64_t parseInteger();
  Operand parseNumber();
  Dim3 parseDim3();
  size_t parseVariable(Space space, bool isExtern);
  void parseInitializer(Variable &variable, Type type);
  void parseFunction(bool isKernel);
  std::vector<size_t> parseParameters();
  void parseLaunchBounds();
  void parseBraces();
  void parseBodyDirective();
  void parseRegisters();
  void parseLabel(std::string_view name);
  void parseStatement();
  std::vector<Operand> parseOperands(std::string_view closer);
  Operand parseOperand();
  Operand parseName();
  Operand lookUp(std::string_view name);
  void resolveLabels(std::span<Operand> operands);

  Lexer tokens;
  Syntax syntax;
  std::vector<Scope> scopes;
  Function function;
  Location location;
  unsigned depth = 0;
};

} // namespace

static Operand makeOperand(Kind kind, uint64_t value = 0) {
  Operand operand;
  operand.kind = kind;
  operand.value = value;
  return operand;
}

template <typename T, typename... Base>
static bool parseWhole(std::string_view text, T &value, Base... base) {
  auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end();
}

Syntax Parser::parseModule() {
  tokens.expect(".version");
  const std::string_view version = tokens.take(Token::Number, "a version");
  if (version.size() < 3 || version[version.size() - 2] != '.' ||
      !parseWhole(concat(version.substr(0, version.size() - 2), version.back()),
                  syntax.version))
    tokens.fail("'", version, "' is no version");
  tokens.expect(".target");
  syntax.target = tokens.take(Token::Word, "a target");
  while (tokens.accept(","))
    tokens.take();
  tokens.expect(".address_size");
  tokens.expect("64");

  while (tokens.kind() != Token::End) {
    const unsigned line = tokens.line();
    const bool isExtern = tokens.accept(".extern");
    for (const char *linkage : {".visible", ".weak", ".common"})
      tokens.accept(linkage);
    if (tokens.accept(".file")) {
      std::string &name = syntax.files[parseInteger()];
      name = tokens.takeString();
      if (tokens.kind() == Token::String) // The first was a directory.
        name += "/" + tokens.takeString();
      tokens.skipLine(line);
    } else if (tokens.accept(".section")) {
      tokens.skipPast("}");
    } else if (tokens.accept(".pragma")) {
      tokens.skipPast(";");
    } else if (tokens.peek() == ".entry" || tokens.peek() == ".func") {
      parseFunction(tokens.take() == ".entry");
    } else if (auto space = acceptSpace()) {
      parseVariable(*space, isExtern);
      tokens.expect(";");
    } else {
      tokens.fail("expected a function or a variable, found '", tokens.peek(),
                  "'");
    }
  }
  return std::move(syntax);
}

std::optional<Space> Parser::acceptSpace() {
  for (auto [name, space] : {std::pair{".global", Space::Global},
                             {".const", Space::Const},
                             {".shared", Space::Shared},
                             {".local", Space::Local},
                             {".param", Space::Param}})
    if (tokens.accept(name))
      return space;
  return std::nullopt;
}

Type Parser::parseType() {
  const std::string_view name = tokens.take(Token::Directive, "a type");
  const std::optional<Type> type = typeNamed(name.substr(1));
  if (!type)
    tokens.fail("unknown type '", name, "'");
  return *type;
}

uint64_t Parser::parseInteger() {
  const Operand number = parseNumber();
  if (number.kind != Kind::Integer)
    tokens.fail("expected an integer");
  return number.value;
}

Operand Parser::parseNumber() {
  const bool negative = tokens.accept("-");
  const std::string_view whole = tokens.take(Token::Number, "a number");
  std::string_view text = whole;
  if (text.ends_with('U'))
    text.remove_suffix(1);
  const int prefix = text.size() > 2 && text[0] == '0' ? text[1] | 0x20 : 0;

  Operand number = makeOperand(Kind::Integer);
  bool valid = false;
  if (prefix == 'f' || prefix == 'd' || prefix == 'x' || prefix == 'b') {
    if (prefix == 'f' || prefix == 'd')
      number.kind = prefix == 'f' ? Kind::Float32 : Kind::Float64;
    valid = parseWhole(text.substr(2), number.value, prefix == 'b' ? 2 : 16) &&
            (number.kind == Kind::Integer ||
             text.size() == (prefix == 'f' ? 2 + 8 : 2 + 16));
  } else if (text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    valid = parseWhole(text, value);
    number = makeOperand(Kind::Float64, std::bit_cast<uint64_t>(value));
  } else {
    valid = parseWhole(text, number.value, text[0] == '0' ? 8 : 10);
  }
  if (!valid)
    tokens.fail("'", whole, "' is no number");

  if (negative && number.kind == Kind::Integer)
    number.value = -number.value;
  else if (negative)
    number.value ^= uint64_t{1} << (number.kind == Kind::Float32 ? 31 : 63);
  return number;
}

Dim3 Parser::parseDim3() {
  Dim3 dim{1, 1, 1};
  for (uint32_t &extent : dim) {
    const uint64_t bound = parseInteger();
    if (bound < 1 || bound > kMaxBound)
      tokens.fail("no launch can have an extent of ", bound);
    extent = bound;
    if (!tokens.accept(","))
      break;
  }
  return dim;
}

size_t Parser::parseVariable(Space space, bool isExtern) {
  Variable variable;
  variable.space = space;
  variable.isExtern = isExtern;
  if (tokens.accept(".align"))
    variable.alignment = parseInteger();
  if (!std::has_single_bit(variable.alignment) ||
      variable.alignment >= kMaxVariableBytes)
    tokens.fail("an alignment must be a power of two that fits in 32 bits");
  const Type type = parseType();
  variable.size = bytesOf(type);
  variable.alignment = std::max(variable.alignment, variable.size);
  if (tokens.accept(".ptr")) {
    acceptSpace();
    if (tokens.accept(".align"))
      parseInteger();
  }
  const std::string_view name = tokens.take(Token::Word, "a name");
  variable.name = name;
  while (tokens.accept("[")) {
    const uint64_t count = tokens.peek() == "]" ? 0 : parseInteger();
    if (count >= kMaxVariableBytes ||
        (variable.size *= count) >= kMaxVariableBytes)
      tokens.fail("'", name, "' is too large");
    tokens.expect("]");
  }

  const size_t index = syntax.variables.size();
  scopes.back().names[name] = makeOperand(Kind::Variable, index);
  if (tokens.accept("="))
    parseInitializer(variable, type);
  variable.size = std::max(variable.size, variable.initializer.size());
  syntax.variables.push_back(std::move(variable));
  return index;
}

void Parser::parseInitializer(Variable &variable, Type type) {
  if (tokens.accept("{")) {
    const Nested nested(*this);
    do
      parseInitializer(variable, type);
    while (tokens.accept(","));
    tokens.expect("}");
    return;
  }
  uint64_t bits = 0;
  if (tokens.kind() == Token::Word) {
    const bool generic = tokens.accept("generic") && tokens.accept("(");
    Operand target = parseName();
    if (generic)
      tokens.expect(")");
    if (tokens.accept("+"))
      target.offset += static_cast<int64_t>(parseInteger());
    if (target.kind != Kind::Variable)
      tokens.fail("an initializer can point only to a variable");
    variable.pointers.push_back(
        {variable.initializer.size(), bytesOf(type), generic, target});
  } else {
    bits = literalBits(parseNumber(), type);
  }
  const auto bytes = std::as_bytes(std::span(&bits, 1)).first(bytesOf(type));
  variable.initializer.insert(variable.initializer.end(), bytes.begin(),
                              bytes.end());
}

uint64_t literalBits(const Operand &literal, Type type) {
  if (type == Type::Pred)
    return literal.value ? ~uint64_t{0} : 0;
  if (literal.kind == Kind::Float64 && type == Type::F32)
    return std::bit_cast<uint32_t>(
        static_cast<float>(std::bit_cast<double>(literal.value)));
  if (literal.kind == Kind::Float32 && type == Type::F64)
    return std::bit_cast<uint64_t>(static_cast<double>(
        std::bit_cast<float>(static_cast<uint32_t>(literal.value))));
  return literal.value;
}

void Parser::parseFunction(bool isKernel) {
  function = {};
  location = {};
  function.isKernel = isKernel;
  scopes.emplace_back();
  function.results = parseParameters();
  const std::string name(tokens.take(Token::Word, "a function's name"));
  function.name = name;
  function.parameters = parseParameters();
  parseLaunchBounds();
  if (!tokens.accept(";")) {
    parseBraces();
    if (!syntax.functions.emplace(name, std::move(function)).second)
      tokens.fail("'", name, "' is defined twice");
  }
  scopes.pop_back();
}

std::vector<size_t> Parser::parseParameters() {
  std::vector<size_t> parameters;
  if (!tokens.accept("("))
    return parameters;
  while (!tokens.accept(")")) {
    if (!parameters.empty())
      tokens.expect(",");
    tokens.expect(".param");
    parameters.push_back(parseVariable(Space::Param, /*isExtern=*/false));
  }
  return parameters;
}

void Parser::parseLaunchBounds() {
  while (tokens.kind() == Token::Directive) {
    if (tokens.accept(".maxntid"))
      function.bounds.maxThreads = parseDim3();
    else if (tokens.accept(".reqntid"))
      function.bounds.requiredThreads = parseDim3();
    else if (tokens.accept(".reqnctapercluster"))
      function.bounds.requiredCluster = parseDim3();
    else if (tokens.accept(".maxnreg"))
      function.bounds.maxRegisters = parseInteger();
    else if (tokens.accept(".minnctapersm") || tokens.accept(".maxclusterrank"))
      parseInteger();
    else if (tokens.accept(".pragma"))
      tokens.skipPast(";");
    else if (!tokens.accept(".noreturn") && !tokens.accept(".explicitcluster"))
      tokens.fail("unknown directive '", tokens.peek(), "'");
  }
}

void Parser::parseBraces() {
  const Nested nested(*this);
  const size_t firstStatement = function.statements.size();
  const size_t firstLabel = function.labels.size();
  tokens.expect("{");
  scopes.emplace_back();
  while (!tokens.accept("}")) {
    if (tokens.peek() == "{")
      parseBraces();
    else if (tokens.kind() == Token::Directive)
      parseBodyDirective();
    else if (!tokens.accept(";"))
      parseStatement();
  }
  for (Statement &statement :
       std::span(function.statements).subspan(firstStatement))
    resolveLabels(statement.operands);
  for (Label &label : std::span(function.labels).subspan(firstLabel))
    resolveLabels(label.branchTargets);
  scopes.pop_back();
}

void Parser::resolveLabels(std::span<Operand> operands) {
  const auto &labels = scopes.back().labels;
  for (Operand &operand : operands)
    if (operand.kind == Kind::Name)
      if (auto found = labels.find(operand.name); found != labels.end())
        operand = makeOperand(Kind::Label, found->second);
}

void Parser::parseBodyDirective() {
  const unsigned line = tokens.line();
  if (tokens.accept(".loc")) {
    location.file = parseInteger();
    location.line = parseInteger();
    location.column = parseInteger();
    tokens.skipLine(line);
  } else if (tokens.accept(".pragma")) {
    tokens.skipPast(";");
  } else if (tokens.accept(".reg")) {
    parseRegisters();
  } else if (auto space = acceptSpace()) {
    parseVariable(*space, /*isExtern=*/false);
    tokens.expect(";");
  } else {
    tokens.fail("unknown directive '", tokens.peek(), "'");
  }
}

void Parser::parseRegisters() {
  const Type type = parseType();
  do {
    const std::string_view name = tokens.take(Token::Word, "a register");
    if (tokens.accept("<")) {
      scopes.back().ranges[name] = {type, parseInteger(), {}};
      tokens.expect(">");
    } else {
      scopes.back().names[name] =
          makeOperand(Kind::Register, function.registers.size());
      function.registers.push_back(type);
    }
  } while (tokens.accept(","));
  tokens.expect(";");
}

void Parser::parseLabel(std::string_view name) {
  if (!scopes.back().labels.emplace(name, function.labels.size()).second)
    tokens.fail("the label '", name, "' is defined twice");
  Label &label = function.labels.emplace_back();
  label.statement = function.statements.size();
  if (tokens.accept(".branchtargets"))
    label.branchTargets = parseOperands(";");
}

void Parser::parseStatement() {
  Statement statement;
  statement.location = location;
  statement.location.ptxLine = tokens.line();
  if (tokens.accept("@"))
    statement.guard = parseOperand();
  const std::string_view word = tokens.take(Token::Word, "an instruction");
  if (!statement.guard && tokens.accept(":")) {
    parseLabel(word);
    return;
  }
  if (word.size() > kMaxOpcodeLength)
    tokens.fail("no instruction has ", word.size(), " characters");
  statement.opcode = word;
  statement.operands = parseOperands(";");
  function.statements.push_back(std::move(statement));
}

std::vector<Operand> Parser::parseOperands(std::string_view closer) {
  const Nested nested(*this);
  std::vector<Operand> operands;
  while (!tokens.accept(closer)) {
    if (!operands.empty())
      tokens.expect(",");
    Operand operand = parseOperand();
    if (tokens.accept("|")) {
      Operand pair = makeOperand(Kind::List);
      pair.elements = {std::move(operand), parseOperand()};
      operand = std::move(pair);
    }
    operands.push_back(std::move(operand));
  }
  return operands;
}

Operand Parser::parseOperand() {
  if (tokens.peek() == "{" || tokens.peek() == "(") {
    Operand list = makeOperand(Kind::List);
    list.elements = parseOperands(tokens.take() == "{" ? "}" : ")");
    return list;
  }
  if (tokens.accept("[")) {
    Operand address = makeOperand(Kind::Address);
    address.elements = parseOperands("]");
    if (address.elements.empty())
      tokens.fail("an address is empty");
    address.offset = std::exchange(address.elements[0].offset, 0);
    return address;
  }
  if (tokens.kind() == Token::Number || tokens.peek() == "-")
    return parseNumber();
  const bool negated = tokens.accept("!");
  Operand operand = parseName();
  operand.negated = negated;
  return operand;
}

Operand Parser::parseName() {
  Operand operand = lookUp(tokens.take(Token::Word, "an operand"));
  if (tokens.accept("+") || tokens.peek() == "-")
    operand.offset = static_cast<int64_t>(parseInteger());
  return operand;
}

Operand Parser::lookUp(std::string_view name) {
  if (name == "_")
    return makeOperand(Kind::Sink);
  if (name == "WARP_SZ")
    return makeOperand(Kind::Integer, kWarpSize);
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  uint64_t number = 0;
  const bool isNumbered = parseWhole(name.substr(digits), number);
  for (Scope &scope : std::views::reverse(scopes)) {
    if (auto found = scope.names.find(name); found != scope.names.end())
      return found->second;
    auto range = scope.ranges.find(name.substr(0, digits));
    if (!isNumbered || range == scope.ranges.end() ||
        number >= range->second.count)
      continue;
    const auto [place, isNew] =
        range->second.named.try_emplace(number, function.registers.size());
    if (isNew)
      function.registers.push_back(range->second.type);
    return makeOperand(Kind::Register, place->second);
  }
  Operand unresolved = makeOperand(Kind::Name);
  unresolved.name = name;
  return unresolved;
}

Syntax parsePtx(std::string_view text) { return Parser(text).parseModule(); }

} // namespace raddle::sim
