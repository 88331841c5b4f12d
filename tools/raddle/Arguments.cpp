//===- Arguments.cpp - The arguments of a call ----------------------------===//

#include "tools/raddle/Arguments.h"

#include "tools/raddle/Command.h"
#include "tools/raddle/Npy.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <optional>
#include <random>

using namespace mlir;
using namespace raddle::reference;

namespace raddle::tool {

static constexpr int64_t kDefaultExtent = 128;

namespace {
class RandomArguments {
public:
  RandomArguments(uint64_t seed, ArrayRef<int64_t> extents)
      : engine(seed), extents(extents) {}

  FailureOr<Array> draw(Type type);

private:
  std::mt19937_64 engine;
  ArrayRef<int64_t> extents;
};
} // namespace

static ArrayRef<int64_t> getShapeOrNone(Type type) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.getShape() : ArrayRef<int64_t>();
}

/// The bits that `text` spells, if it is a value of `type`.
static std::optional<Bits> parseScalar(StringRef text, Type type) {
  if (isa<FloatType>(type)) {
    double value = 0;
    if (llvm::to_float(text, value))
      return FloatFormat(type).round(value);
    return std::nullopt;
  }
  if (type.isInteger(1) || type.isUnsignedInteger()) {
    Bits value = 0;
    if (llvm::to_integer(text, value, 10) &&
        llvm::isUIntN(getWidth(type), value))
      return value;
    return std::nullopt;
  }
  int64_t value = 0;
  if (llvm::to_integer(text, value, 10) && llvm::isIntN(getWidth(type), value))
    return IntFormat(type).wrap(value);
  return std::nullopt;
}

static FailureOr<Array> readArgument(size_t number, Type type,
                                     StringRef input) {
  auto refuse = [&] {
    return fail(type.getContext()) << "argument " << number << " is " << type
                                   << ", but '" << input << "' ";
  };
  if (double ignored = 0; !input.empty() && !isa<ShapedType>(type) &&
                          llvm::to_float(input, ignored)) {
    std::optional<Bits> bits = parseScalar(input, type);
    if (!bits)
      return refuse() << "is no value of that type";
    Array scalar = llvm::cantFail(Array::allocate(type, {}));
    scalar.store(0, *bits);
    return scalar;
  }

  auto file = llvm::MemoryBuffer::getFile(input, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  llvm::Expected<Array> array =
      file ? parseNpy((*file)->getBuffer(), type.getContext())
           : llvm::errorCodeToError(file.getError());
  if (!array)
    return fail(type.getContext())
           << "cannot read '" << input
           << "': " << llvm::toString(array.takeError());
  Type elementType = getElementTypeOrSelf(type);
  StringRef wanted = getNumpyName(elementType);
  StringRef found = getNumpyName(array->getElementType());
  if (wanted != found)
    return refuse() << "holds " << found << "; convert it with .astype("
                    << (elementType.isBF16() ? "ml_dtypes." : "numpy.")
                    << wanted << ")";
  if (failed(verifyCompatibleShape(getShapeOrNone(type), array->getShape())))
    return refuse() << "has the shape " << formatExtents(array->getShape());
  return array->bitcast(elementType);
}

FailureOr<Array> RandomArguments::draw(Type type) {
  Extents shape(getShapeOrNone(type));
  for (int64_t &extent : shape) {
    if (ShapedType::isDynamic(extent))
      extent = extents.size() > 1 ? extents.consume_front() : extents.front();
  }
  Type elementType = getElementTypeOrSelf(type);
  llvm::Expected<Array> array = Array::allocate(elementType, shape);
  if (!array)
    return fail(type.getContext()) << llvm::toString(array.takeError());

  auto fill = [&](auto next) {
    for (int64_t i = 0, count = array->getNumElements(); i < count; ++i)
      array->store(i, next());
  };
  if (isa<FloatType>(elementType)) {
    std::normal_distribution normal;
    FloatFormat format(elementType);
    fill([&] { return format.round(normal(engine)); });
  } else {
    bool isBool = elementType.isInteger(1);
    std::uniform_int_distribution<Bits> uniform(isBool ? 0 : 1, isBool ? 1 : 7);
    fill([&] { return uniform(engine); });
  }
  return *array;
}

FailureOr<SmallVector<Array>> gatherArguments(FunctionType type,
                                              ArrayRef<std::string> inputs,
                                              ArrayRef<int64_t> extents,
                                              uint64_t seed) {
  RandomArguments generator(seed, extents.empty() ? kDefaultExtent : extents);
  SmallVector<Array> arguments;
  for (auto [i, argumentType] : llvm::enumerate(type.getInputs())) {
    FailureOr<Array> argument = i < inputs.size()
                                    ? readArgument(i, argumentType, inputs[i])
                                    : generator.draw(argumentType);
    if (failed(argument))
      return failure();
    arguments.push_back(*argument);
  }
  return arguments;
}

} // namespace raddle::tool
