//===- Native.h - What the files of raddle._native share --------*- C++ -*-===//
//
// raddle._native is a thin layer over the C API and the compiler's library.
// python/raddle/_native.pyi documents it, and the package builds on it.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PYTHON_NATIVE_NATIVE_H
#define RADDLE_PYTHON_NATIVE_NATIVE_H

#include "runtime/raddle.h"

#include <nanobind/nanobind.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace raddle::python {

namespace nb = nanobind;

/// Python holds device pointers and streams as integers.
using Address = uintptr_t;

inline void *toPointer(Address address) {
  return reinterpret_cast<void *>(address);
}
inline Address toAddress(const void *pointer) {
  return reinterpret_cast<Address>(pointer);
}
inline RaddleStream toStream(Address address) {
  return static_cast<RaddleStream>(toPointer(address));
}

/// Raises the exception of raddle._errors that stands for `code`.
[[noreturn]] void raise(RaddleErrorCode code, const std::string &message);

/// Raises and releases `error`, if there is one.
void check(RaddleError *error);

/// Returns what `body` does, and lets other threads run meanwhile.
template <typename Body>
auto withoutGil(Body body) {
  nb::gil_scoped_release release;
  return body();
}

nb::tuple toTuple(std::span<const int64_t> numbers);

struct Artifact {
  static Artifact open(std::string_view bytes);

  std::shared_ptr<RaddleArtifact> handle;
};

struct Device {
  /// As python::check, and adds what the simulator has to say.
  void check(RaddleError *error) const;

  std::shared_ptr<RaddleDevice> handle;
  /// Its library, or null on a GPU.
  void *simulator = nullptr;
};

/// Device memory, which is freed with this object.
struct Buffer {
  Buffer(Device device, void *data, RaddleStream stream)
      : device(std::move(device)), data(data), stream(stream) {}
  Buffer(const Buffer &) = delete;
  ~Buffer();

  Device device;
  void *data;
  RaddleStream stream;
  /// The other streams that may be using it.
  std::vector<RaddleStream> users;
  /// A result's.
  nb::tuple shape;
  /// The caller's, if the memory is not from the pool.
  nb::object allocator;
  /// The argument that it is a view of. It is then not freed.
  nb::object base;
};

void registerExternal(const Device &device, const char *name,
                      nb::handle function);

/// Raises what an external function raised in this thread's call, if any did.
void raiseExternalFailure();

void bindArtifact(nb::module_ &module);
void bindCompiler(nb::module_ &module);
void bindDevice(nb::module_ &module);
void bindDlpack(nb::module_ &module);
void bindProgram(nb::module_ &module);

} // namespace raddle::python

#endif // RADDLE_PYTHON_NATIVE_NATIVE_H
