//===- Values.cpp - Python's objects as the runtime's values --------------===//

#include "python/native/Values.h"

#include <bit>
#include <cmath>
#include <cstring>

using namespace raddle;
using namespace raddle::python;

namespace {
struct Bfloat {
  /// Rounds to nearest even, once.
  explicit Bfloat(double value) {
    constexpr int kDigits = 8, kLeastExponent = -126;
    if (std::isfinite(value) && value != 0) {
      int step = std::max(std::ilogb(value), kLeastExponent) - kDigits + 1;
      value = std::ldexp(std::nearbyint(std::ldexp(value, -step)), step);
    }
    bits = std::bit_cast<uint32_t>(float(value)) >> 16;
  }
  explicit operator double() const {
    return std::bit_cast<float>(uint32_t(bits) << 16);
  }

  uint16_t bits;
};
} // namespace

/// Calls `body` with a zero of the element's type and of Python's type for it.
template <typename Body>
static auto withTypes(RaddleElementType element, Body body) {
  auto integer = [&](auto zero) { return body(zero, zero); };
  switch (element) {
  case RADDLE_I1:
    return body(uint8_t(), false);
  case RADDLE_I8:
    return integer(int8_t());
  case RADDLE_I16:
    return integer(int16_t());
  case RADDLE_I32:
    return integer(int32_t());
  case RADDLE_I64:
    return integer(int64_t());
  case RADDLE_U8:
    return integer(uint8_t());
  case RADDLE_U16:
    return integer(uint16_t());
  case RADDLE_U32:
    return integer(uint32_t());
  case RADDLE_U64:
    return integer(uint64_t());
  case RADDLE_F16:
    return body(_Float16(), 0.0);
  case RADDLE_BF16:
    return body(Bfloat(0), 0.0);
  case RADDLE_F32:
    return body(0.0F, 0.0);
  case RADDLE_F64:
    break;
  }
  return body(0.0, 0.0);
}

static bool readScalar(nb::handle object, RaddleValue &value) {
  // NumPy's truth values, unlike its numbers, do not convert by themselves.
  auto isRankZero = [&] {
    return nb::getattr(object, "ndim", nb::none()).equal(nb::int_(0));
  };
  return withTypes(value.element, [&]<typename Stored>(Stored, auto number) {
    if (!nb::try_cast(object, number) &&
        !(nb::hasattr(object, "item") && isRankZero() &&
          nb::try_cast(object.attr("item")(), number)))
      return false;
    Stored stored(number);
    std::memcpy(&value.i64, &stored, sizeof(stored));
    return true;
  });
}

nb::object python::getScalar(const RaddleValue &value) {
  return withTypes(value.element, [&]<typename Number>(auto stored, Number) {
    std::memcpy(&stored, &value.i64, sizeof(stored));
    return nb::cast(static_cast<Number>(stored));
  });
}

static RaddleElementType findElement(const char *name) {
  auto element = RADDLE_I1;
  while (raddleElementName(element) &&
         std::strcmp(raddleElementName(element), name))
    element = RaddleElementType(element + 1);
  return element;
}

static bool readTensor(nb::handle object, RaddleValue &value) {
  nb::object pointer, shape;
  if (nb::isinstance<nb::tuple>(object) && nb::len(object) == 2) {
    pointer = object[0];
    shape = object[1];
  } else if (nb::hasattr(object, "pointer")) {
    pointer = object.attr("pointer");
    shape = object.attr("shape");
    value.element = findElement(nb::str(object.attr("dtype")).c_str());
  }
  Address address = 0;
  if (!pointer || !nb::try_cast(pointer, address))
    return false;
  value.data = toPointer(address);
  value.rank = 0;
  for (nb::handle extent : shape)
    if (value.rank == RADDLE_MAX_RANK ||
        !nb::try_cast(extent, value.shape[value.rank++]))
      return false;
  return true;
}

std::optional<RaddleValue> python::toValue(nb::handle object,
                                           const RaddleType &type) {
  RaddleValue value{};
  value.element = type.element;
  value.rank = type.rank;
  if ((type.rank == RADDLE_SCALAR ? readScalar : readTensor)(object, value))
    return value;
  return std::nullopt;
}
