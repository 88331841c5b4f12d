//===- Externals.cpp - External functions in Python -----------------------===//

#include "python/native/Values.h"

#include <utility>

using namespace raddle;
using namespace raddle::python;

/// What a function raised, on its way through the runtime to the caller.
static thread_local std::exception_ptr failure;

static nb::object toPython(const RaddleValue &value) {
  if (value.rank == RADDLE_SCALAR)
    return getScalar(value);
  return nb::make_tuple(toAddress(value.data), toTuple(getShape(value)),
                        raddleElementName(value.element));
}

static const char *callPython(void *function, RaddleStream stream,
                              const RaddleValue *arguments, size_t numArguments,
                              const RaddleValue *results, size_t numResults) {
  nb::gil_scoped_acquire gil;
  try {
    nb::list values;
    for (std::span some :
         {std::span(arguments, numArguments), std::span(results, numResults)})
      for (const RaddleValue &value : some)
        values.append(toPython(value));
    nb::handle(static_cast<PyObject *>(function))(toAddress(stream), values);
    return nullptr;
  } catch (...) {
    failure = std::current_exception();
    return "it raised an exception";
  }
}

void python::registerExternal(const Device &device, const char *name,
                              nb::handle function) {
  // Nothing tells when the last program that calls it is gone.
  raddleDeviceRegister(device.handle.get(), name, callPython,
                       function.inc_ref().ptr());
}

void python::raiseExternalFailure() {
  if (failure)
    std::rethrow_exception(std::exchange(failure, nullptr));
}
