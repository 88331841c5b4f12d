//===- Dlpack.cpp - Opening and making DLPack capsules --------------------===//

#include "python/native/Native.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

using namespace raddle;
using namespace raddle::python;

namespace {
/// Keeps the producer's array alive.
struct View {
  explicit View(const nb::capsule &capsule) {
    // A refused capsule stays unconsumed.
    nb::ndarray<> writable;
    isWritable = nb::try_cast(capsule, writable, /*convert=*/false);
    if (isWritable)
      array = nb::ndarray<nb::ro>(writable);
    else
      array = nb::cast<nb::ndarray<nb::ro>>(capsule, /*convert=*/false);
  }

  nb::ndarray<nb::ro> array;
  bool isWritable;
};
} // namespace

static nb::ndarray<nb::array_api> share(Address data,
                                        const std::vector<size_t> &shape,
                                        std::pair<uint8_t, uint8_t> type,
                                        std::pair<int, int> device,
                                        nb::handle owner) {
  return {toPointer(data), shape.size(),
          shape.data(),    owner,
          nullptr,         nb::dlpack::dtype{type.first, type.second, 1},
          device.first,    device.second};
}

void python::bindDlpack(nb::module_ &module) {
  nb::class_<View>(module, "View")
      .def(nb::init<const nb::capsule &>())
      .def_ro("writable", &View::isWritable)
      .def_prop_ro(
          "pointer",
          [](const View &view) { return toAddress(view.array.data()); })
      .def_prop_ro("shape",
                   [](const View &view) {
                     return toTuple(
                         {view.array.shape_ptr(), view.array.ndim()});
                   })
      .def_prop_ro("strides",
                   [](const View &view) {
                     return toTuple(
                         {view.array.stride_ptr(), view.array.ndim()});
                   })
      .def_prop_ro("type", [](const View &view) {
        nb::dlpack::dtype type = view.array.dtype();
        return nb::make_tuple(type.code, type.bits, type.lanes);
      });
  module.def("share", share, nb::rv_policy::reference);
}
