//===- Npy.cpp - NumPy's .npy files ---------------------------------------===//
//
// A file is a magic string, a version, the length of a header, the header (a
// Python dict with the keys descr, fortran_order and shape) and the elements.
//
//===----------------------------------------------------------------------===//

#include "tools/raddle/Npy.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Regex.h"

#include <algorithm>
#include <bit>
#include <optional>

using namespace mlir;
using namespace raddle::reference;

namespace raddle::tool {

static_assert(std::endian::native == std::endian::little);

namespace {

struct Dtype {
  StringLiteral code;
  StringLiteral name;
  StringLiteral mlirName;
};

struct Header {
  std::string descr;
  bool isFortranOrder;
  Extents shape;
};

} // namespace

static constexpr StringLiteral kMagic = "\x93NUMPY";
/// NumPy's own limits. Only the header of an array of records is ever longer.
static constexpr size_t kMaxHeaderBytes = 10000, kMaxRank = 64;

/// NumPy has no bfloat16, and saves the one of ml_dtypes as two raw bytes.
static constexpr Dtype kDtypes[] = {
    {"b1", "bool", "i1"},      {"i1", "int8", "i8"},
    {"i2", "int16", "i16"},    {"i4", "int32", "i32"},
    {"i8", "int64", "i64"},    {"u1", "uint8", "ui8"},
    {"u2", "uint16", "ui16"},  {"u4", "uint32", "ui32"},
    {"u8", "uint64", "ui64"},  {"f2", "float16", "f16"},
    {"f4", "float32", "f32"},  {"f8", "float64", "f64"},
    {"V2", "bfloat16", "bf16"}};

static const Dtype *findDtype(StringLiteral Dtype::*key, StringRef value) {
  const Dtype *found =
      llvm::find_if(kDtypes, [&](const Dtype &d) { return d.*key == value; });
  return found == std::end(kDtypes) ? nullptr : found;
}

static const Dtype *findDtype(Type type) {
  if (type.isIndex() || type.isSignedInteger())
    type = IntegerType::get(type.getContext(), getWidth(type));
  return findDtype(&Dtype::mlirName, llvm::formatv("{0}", type).str());
}

StringRef getNumpyName(Type elementType) {
  const Dtype *dtype = findDtype(elementType);
  return dtype ? StringRef(dtype->name) : "";
}

/// The text of the group in `pattern`, which is matched after `key` in a dict.
static std::optional<StringRef> findValue(StringRef dict, StringRef key,
                                          StringRef pattern) {
  SmallVector<StringRef> groups;
  if (!llvm::Regex(("['\"]" + key + "['\"] *: *" + pattern).str())
           .match(dict, &groups))
    return std::nullopt;
  return groups[1];
}

/// Takes everything before the elements off `bytes`.
static llvm::Expected<Header> consumeHeader(StringRef &bytes) {
  if (bytes.starts_with("PK"))
    return llvm::createStringError(
        "it is a zip archive, such as .npz; save each array with numpy.save");
  if (!bytes.consume_front(kMagic))
    return llvm::createStringError(
        "it is not a .npy file; save the array with numpy.save");
  auto damaged = [] {
    return llvm::createStringError("its .npy header is damaged or cut short");
  };
  if (bytes.size() < 6)
    return damaged();
  unsigned version = bytes.bytes_begin()[0];
  if (version < 1 || version > 3)
    return llvm::createStringError("it is in version %u of the .npy format, "
                                   "and only 1 to 3 are known",
                                   version);
  size_t length = version == 1
                      ? llvm::support::endian::read16le(bytes.data() + 2)
                      : llvm::support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(version == 1 ? 4 : 6);
  if (bytes.size() < length)
    return damaged();
  StringRef dict = bytes.take_front(std::min(length, kMaxHeaderBytes));
  bytes = bytes.drop_front(length);

  if (findValue(dict, "descr", "(\\[)"))
    return llvm::createStringError("it holds records; save one field of them");
  auto descr = findValue(dict, "descr", "['\"]([^'\"]+)['\"]");
  auto order = findValue(dict, "fortran_order", "(True|False)");
  auto shape = findValue(dict, "shape", "\\(([^)]*)\\)");
  if (!descr || !order || !shape)
    return damaged();
  Header header{descr->str(), order == "True", {}};
  SmallVector<StringRef> extents;
  llvm::SplitString(*shape, extents, " ,L"); // Python 2 wrote 3L.
  if (extents.size() > kMaxRank)
    return damaged();
  for (StringRef text : extents) {
    if (text.getAsInteger(10, header.shape.emplace_back()) ||
        header.shape.back() < 0)
      return damaged();
  }
  return header;
}

llvm::Expected<Array> parseNpy(StringRef bytes, MLIRContext *context) {
  llvm::Expected<Header> header = consumeHeader(bytes);
  if (!header)
    return header.takeError();
  StringRef code = StringRef(header->descr).ltrim("<>|=");
  if (code.starts_with("O"))
    return llvm::createStringError(
        "it holds pickled Python objects; save an array of numbers");
  const Dtype *dtype = findDtype(&Dtype::code, code);
  if (!dtype)
    return llvm::createStringError("its elements have the type '" +
                                   header->descr +
                                   "', which is no bool, integer or real of up "
                                   "to 64 bits");

  Type type = parseType(dtype->mlirName, context);
  unsigned elementBytes = getElementBytes(type);
  uint64_t size = elementBytes;
  for (int64_t extent : header->shape)
    size = llvm::SaturatingMultiply<uint64_t>(size, extent);
  if (bytes.size() < size)
    return llvm::createStringError("it is cut short: the shape " +
                                   formatExtents(header->shape) + " needs " +
                                   Twine(size) + " bytes, and there are " +
                                   Twine(bytes.size()));
  llvm::Expected<Array> array = Array::allocate(type, header->shape);
  if (!array)
    return array;

  MutableArrayRef<char> data = array->getBytes();
  llvm::copy(bytes.take_front(size), data.begin());
  if (header->descr.starts_with(">")) {
    for (char *at = data.begin(); at != data.end(); at += elementBytes)
      std::reverse(at, at + elementBytes);
  }
  if (type.isInteger(1))
    llvm::transform(data, data.begin(), [](char byte) { return byte != 0; });
  if (!header->isFortranOrder)
    return array;
  Array reversed = array->reshape(Extents(llvm::reverse(header->shape)));
  return array
      ->view(0, header->shape, Extents(llvm::reverse(reversed.getStrides())))
      .clone();
}

std::string formatNpy(const Array &array) {
  std::string dict = llvm::formatv(
      "{{'descr': '{0}{1}', 'fortran_order': False, 'shape': ({2:$[, ]}{3}), }",
      getElementBytes(array.getElementType()) == 1 ? '|' : '<',
      findDtype(array.getElementType())->code,
      llvm::iterator_range(array.getShape()), array.getRank() == 1 ? "," : "");
  // The elements start at a multiple of 64 bytes, after a newline.
  size_t start = kMagic.size() + 4;
  dict.resize(llvm::alignTo(start + dict.size() + 1, 64) - start, ' ');
  dict.back() = '\n';

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(dict.size()),
           static_cast<char>(dict.size() >> 8)};
  file += dict;
  file.append(array.getBytes().begin(), array.getBytes().end());
  return file;
}

} // namespace raddle::tool
