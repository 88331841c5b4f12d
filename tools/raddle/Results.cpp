//===- Results.cpp - Showing and comparing results ------------------------===//

#include "tools/raddle/Results.h"

#include "tools/raddle/Command.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Format.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

using namespace mlir;
using namespace raddle::reference;

namespace raddle::tool {

static std::string formatNumber(const char *format, double value) {
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format(format, value);
  return text;
}

static std::string formatElement(const Array &array, int64_t offset) {
  Type type = array.getElementType();
  Bits bits = array.load(offset);
  if (isa<FloatType>(type)) {
    double value = FloatFormat(type).toDouble(bits);
    return std::isnan(value)
               ? "nan"
               : formatNumber(type.isF64() ? "%.15g" : "%g", value);
  }
  if (type.isInteger(1))
    return bits ? "true" : "false";
  if (type.isUnsignedInteger())
    return std::to_string(bits);
  return std::to_string(IntFormat(type).toSigned(bits));
}

void printResult(raw_ostream &os, size_t number, Type type,
                 const Array &array) {
  os << "result " << number << ": ";
  if (!isa<ShapedType>(type)) {
    os << type << " = " << formatElement(array, 0) << "\n";
    return;
  }
  constexpr int64_t kMaxWhole = 16;
  constexpr int64_t kEach = 4;
  os << RankedTensorType::get(array.getShape(), array.getElementType())
     << " = [";
  int64_t count = array.getNumElements();
  for (int64_t i = 0; i < count; ++i) {
    if (count > kMaxWhole && i == kEach) {
      os << ", ...";
      i = count - kEach;
    }
    os << (i ? ", " : "") << formatElement(array, i);
  }
  os << "]\n";
}

double getDefaultTolerance(Operation *program) {
  double tolerance = 0;
  program->walk([&](Operation *op) {
    for (Type type : op->getResultTypes()) {
      Type element = getElementTypeOrSelf(type);
      tolerance = std::max(tolerance, element.isBF16()  ? 4e-2
                                      : element.isF16() ? 5e-3
                                      : element.isF32() ? 1e-4
                                                        : 1e-10);
    }
  });
  return tolerance;
}

/// The root mean square of the finite elements of an array of floats.
static double getScale(const Array &array) {
  FloatFormat format(array.getElementType());
  long double sum = 0; // The square of a double may overflow one.
  int64_t finite = 0;
  for (int64_t i = 0, count = array.getNumElements(); i < count; ++i) {
    long double value = format.toDouble(array.load(i));
    if (std::isfinite(value)) {
      sum += value * value;
      ++finite;
    }
  }
  return finite ? static_cast<double>(std::sqrt(sum / finite)) : 0;
}

static double getRelativeError(double got, double wanted, double scale) {
  if (got == wanted || (std::isnan(got) && std::isnan(wanted)))
    return 0;
  double error = std::abs(got - wanted) / (std::abs(wanted) + scale);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

LogicalResult verifyResult(raw_ostream &os, size_t number, const Array &got,
                           const Array &wanted, double tolerance) {
  Type type = wanted.getElementType();
  auto differs = [&] {
    return fail(type.getContext())
           << "result " << number << " differs from the reference";
  };
  if (got.getShape() != wanted.getShape())
    return differs() << ": its shape is " << formatExtents(got.getShape())
                     << ", not " << formatExtents(wanted.getShape());

  bool isFloat = isa<FloatType>(type);
  FloatFormat format(type);
  double scale = isFloat ? getScale(wanted) : 0;
  double largest = 0;
  int64_t count = wanted.getNumElements();
  int64_t numWrong = 0;
  std::string first;
  Extents point(wanted.getRank(), 0);
  for (int64_t i = 0; i < count; ++i, advance(point, wanted.getShape())) {
    Bits a = got.load(i);
    Bits b = wanted.load(i);
    double error = isFloat ? getRelativeError(format.toDouble(a),
                                              format.toDouble(b), scale)
                           : 0;
    largest = std::max(largest, error);
    if ((isFloat ? error > tolerance : a != b) && numWrong++ == 0)
      first = "at " + formatExtents(point) + " it is " + formatElement(got, i) +
              ", not " + formatElement(wanted, i);
  }

  std::string errors = " (largest relative error " +
                       formatNumber("%.2g", largest) + ", tolerance " +
                       formatNumber("%g", tolerance) + ")";
  if (numWrong)
    return differs() << " in " << numWrong << " of " << count << " elements; "
                     << first << (isFloat ? errors : "");
  os << "result " << number << " agrees with the reference"
     << (isFloat ? errors : " exactly") << "\n";
  return success();
}

} // namespace raddle::tool
