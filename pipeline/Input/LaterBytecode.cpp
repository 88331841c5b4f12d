//===- LaterBytecode.cpp - What later versions of MLIR write --------------===//
//
// MLIR 22 writes an affine map into bytecode as text. Later versions encode it,
// under the same version of the format, so 22 cannot read their linalg. Each
// part of the encoding is a varint:
//
//   map:        23, dimensions * 4 + form, and by the form:
//     0         nothing: the identity
//     1         a position for each dimension: a permutation
//     2         a count, and so many positions
//     3         symbols, a count, and so many expressions
//   expression: 0 position | 1 symbol | 2 signed constant | 3 to 7, and then
//               two expressions: +, *, mod, floordiv, ceildiv
//
//===----------------------------------------------------------------------===//

#include "pipeline/Input/LaterBytecode.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

static constexpr uint64_t kAffineMapCode = 23;
/// A damaged count must not take all memory, nor a damaged tree the stack.
static constexpr uint64_t kLimit = 10'000;

namespace {
class MapReader {
public:
  explicit MapReader(DialectBytecodeReader &reader)
      : reader(reader), context(reader.getContext()) {}

  /// Each returns null after a diagnostic.
  AffineMap readMap();

private:
  AffineExpr readDimension();
  AffineExpr readExpression(uint64_t depth);

  bool readBelow(uint64_t limit, uint64_t &number) {
    if (failed(reader.readVarInt(number)))
      return false;
    if (number >= limit)
      reader.emitError("an affine map is damaged");
    return number < limit;
  }

  DialectBytecodeReader &reader;
  MLIRContext *context;
  uint64_t dimensions = 0, symbols = 0;
};
} // namespace

AffineExpr MapReader::readDimension() {
  uint64_t position = 0;
  return readBelow(dimensions, position) ? getAffineDimExpr(position, context)
                                         : nullptr;
}

AffineExpr MapReader::readExpression(uint64_t depth) {
  static constexpr AffineExprKind kKinds[] = {
      AffineExprKind::DimId,    AffineExprKind::SymbolId,
      AffineExprKind::Constant, AffineExprKind::Add,
      AffineExprKind::Mul,      AffineExprKind::Mod,
      AffineExprKind::FloorDiv, AffineExprKind::CeilDiv};
  uint64_t code = 0;
  if (!readBelow(depth < kLimit ? std::size(kKinds) : 0, code))
    return nullptr;
  switch (AffineExprKind kind = kKinds[code]) {
  case AffineExprKind::DimId:
    return readDimension();
  case AffineExprKind::SymbolId:
    return readBelow(symbols, code) ? getAffineSymbolExpr(code, context)
                                    : nullptr;
  case AffineExprKind::Constant: {
    int64_t value = 0;
    return succeeded(reader.readSignedVarInt(value))
               ? getAffineConstantExpr(value, context)
               : nullptr;
  }
  default:
    AffineExpr lhs = readExpression(depth + 1);
    AffineExpr rhs = lhs ? readExpression(depth + 1) : nullptr;
    return rhs ? getAffineBinaryOpExpr(kind, lhs, rhs) : nullptr;
  }
}

AffineMap MapReader::readMap() {
  enum Form { Identity, Permutation, Projection, General };
  uint64_t header = 0;
  if (!readBelow(4 * kLimit, header))
    return {};
  auto form = Form(header % 4);
  uint64_t count = dimensions = header / 4;
  if (form == Identity)
    return AffineMap::getMultiDimIdentityMap(dimensions, context);
  if ((form == General && !readBelow(kLimit, symbols)) ||
      (form != Permutation && !readBelow(kLimit, count)))
    return {};
  SmallVector<AffineExpr> results(count);
  for (AffineExpr &result : results)
    if (!(result = form == General ? readExpression(0) : readDimension()))
      return {};
  return AffineMap::get(dimensions, symbols, results, context);
}

namespace {
/// Later versions give the unsigned casts a flag, `nneg`. It only promises that
/// the operand is not negative, so it is left unread.
struct IgnoredFlag : BytecodeOpInterface::FallbackModel<IgnoredFlag> {
  static LogicalResult readProperties(DialectBytecodeReader &,
                                      OperationState &) {
    return success();
  }
  void writeProperties(Operation *, DialectBytecodeWriter &) const {}
};
} // namespace

void raddle::acceptLaterBytecode(ParserConfig &config) {
  DialectRegistry registry;
  registry.addExtension(+[](MLIRContext *context, arith::ArithDialect *) {
    arith::ExtUIOp::attachInterface<IgnoredFlag>(*context);
    arith::IndexCastUIOp::attachInterface<IgnoredFlag>(*context);
    arith::UIToFPOp::attachInterface<IgnoredFlag>(*context);
  });
  config.getContext()->appendDialectRegistry(registry);

  // An attribute that is left null goes to its dialect's own reader.
  config.getBytecodeReaderConfig().attachAttributeCallback(
      [](DialectBytecodeReader &reader, StringRef dialect,
         Attribute &attribute) {
        uint64_t code = 0;
        if (dialect != "builtin" || failed(reader.readVarInt(code)) ||
            code != kAffineMapCode)
          return success();
        AffineMap map = MapReader(reader).readMap();
        if (map)
          attribute = AffineMapAttr::get(map);
        return success(bool(map));
      });
}
