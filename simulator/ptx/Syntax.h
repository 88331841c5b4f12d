//===- Syntax.h - A parsed PTX module -------------------------------------===//
//
// The parser resolves every name; it knows the meaning of no instruction.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_PTX_SYNTAX_H
#define RADDLE_SIMULATOR_PTX_SYNTAX_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace raddle::sim {

enum class Space : uint8_t {
  Generic,
  Global,
  Const,
  Shared, ///< The block's own, or that of another block of its cluster.
  Local,
  Param,
};

// clang-format off
enum class Type : uint8_t {
  B8, B16, B32, B64,
  U8, U16, U32, U64,
  S8, S16, S32, S64,
  U16x2, S16x2,
  F16, F16x2, BF16, BF16x2, TF32, F32, F64,
  Pred,
};
// clang-format on

/// The type that `name`, without its dot, stands for.
std::optional<Type> typeNamed(std::string_view name);
unsigned bytesOf(Type type);
inline bool isInteger(Type type) { return type <= Type::S64; }
inline bool isSigned(Type type) { return type >= Type::S8 && isInteger(type); }

struct Operand {
  enum class Kind : uint8_t {
    Register, ///< `value` indexes Function::registers.
    Variable, ///< `value` indexes Syntax::variables; `offset` is added.
    Label,    ///< `value` indexes Function::labels.
    Name,     ///< A special register or a function.
    Integer,
    Float32, ///< `value` holds the bits.
    Float64,
    Sink,    ///< _
    List,    ///< {a, b} or (a, b) or a|b
    Address, ///< [elements + offset]
  };
  Kind kind = Kind::Sink;
  bool negated = false;
  uint64_t value = 0;
  int64_t offset = 0;
  std::string name;
  std::vector<Operand> elements;
};

/// The bits of a number, when it is read as a `type`.
uint64_t literalBits(const Operand &literal, Type type);

/// Where an instruction stands in the PTX and, by `.loc`, in its source.
struct Location {
  unsigned ptxLine = 0, file = 0, line = 0, column = 0;
};

struct Statement {
  std::string opcode; ///< With its modifiers: "ld.global.f32".
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  Location location;
};

struct Label {
  size_t statement = 0;
  std::vector<Operand> branchTargets;
};

struct Variable {
  /// A place in the initializer that holds the address of a variable.
  struct Pointer {
    size_t at, bytes;
    bool isGeneric;
    Operand target;
  };
  std::string name;
  Space space = Space::Global;
  uint64_t size = 0, alignment = 1;
  bool isExtern = false;
  std::vector<std::byte> initializer;
  std::vector<Pointer> pointers;
};

using Dim3 = std::array<uint32_t, 3>;
inline uint64_t volume(const Dim3 &dim) {
  return uint64_t{dim[0]} * dim[1] * dim[2];
}

/// What a kernel's directives ask of its launches.
struct LaunchBounds {
  std::optional<Dim3> maxThreads, requiredThreads, requiredCluster;
  unsigned maxRegisters = 0;
};

struct Function {
  std::string name;
  bool isKernel = false;
  LaunchBounds bounds;
  std::vector<size_t> results, parameters; ///< Into Syntax::variables.
  std::vector<Type> registers;
  std::vector<Label> labels;
  std::vector<Statement> statements;
};

struct Syntax {
  unsigned version = 0; ///< In tenths.
  std::string target;
  std::vector<Variable> variables;
  std::map<std::string, Function> functions; ///< Those that have a body.
  std::map<unsigned, std::string> files;
};

/// Throws a Fault that names the line, if `text` is no PTX.
Syntax parsePtx(std::string_view text);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_PTX_SYNTAX_H
