//===- Native.cpp - The module raddle._native -----------------------------===//

#include "python/native/Native.h"

using namespace raddle;
using namespace raddle::python;

void python::raise(RaddleErrorCode code, const std::string &message) {
  nb::object error =
      nb::module_::import_("raddle._errors")
          .attr("from_runtime")(int(code),
                                nb::bytes(message.data(), message.size()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  nb::raise_python_error();
}

void python::check(RaddleError *error) { Device().check(error); }

nb::tuple python::toTuple(std::span<const int64_t> numbers) {
  nb::list list;
  for (int64_t number : numbers)
    list.append(number);
  return nb::tuple(list);
}

NB_MODULE(_native, module) {
  // Devices stay open until the process ends.
  nb::set_leak_warnings(false);
  bindArtifact(module);
  bindCompiler(module);
  bindDevice(module);
  bindDlpack(module);
  bindProgram(module);
}
