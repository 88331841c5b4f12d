//===- Device.cpp - Devices and their memory ------------------------------===//

#include "python/native/Native.h"
#include "simulator/raddle_sim.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <dlfcn.h>

using namespace raddle;
using namespace raddle::python;

#define SIMULATOR(library, name)                                               \
  reinterpret_cast<decltype(&name)>(dlsym(library, #name))

void Device::check(RaddleError *error) const {
  if (!error)
    return;
  RaddleErrorCode code = raddleErrorCode(error);
  std::string message = raddleErrorMessage(error);
  raddleErrorRelease(error);
  raiseExternalFailure();
  if (simulator && code == RADDLE_ERROR_DRIVER) {
    if (std::string fault = SIMULATOR(simulator, raddleSimLastFault)();
        !fault.empty())
      message += "\n" + fault;
    SIMULATOR(simulator, raddleSimClearFault)();
  }
  raise(code, message);
}

static Device open(const char *driver, int ordinal) {
  RaddleDevice *handle = nullptr;
  check(withoutGil([&] { return raddleDeviceOpen(driver, ordinal, &handle); }));
  return {{handle, raddleDeviceRelease}};
}

static Device openSimulator(const char *path, const std::string &arch) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    raise(RADDLE_ERROR_NO_DEVICE,
          std::string("cannot load the simulator: ") + dlerror());
  if (SIMULATOR(library, raddleSimSetArch)(arch.c_str()))
    raise(RADDLE_ERROR_NO_DEVICE, "the simulator cannot pose as " + arch);
  Device device = open(path, 0);
  device.simulator = library;
  return device;
}

static nb::dict readCounters(const Device &device) {
  RaddleSimCounters counters{};
  SIMULATOR(device.simulator, raddleSimReadCounters)(&counters);
  nb::dict dict;
  dict["launches"] = counters.launches;
  dict["transfer_bytes"] = counters.transferBytes;
  dict["footprint_bytes"] = counters.footprintBytes;
  dict["sector_bytes"] = counters.sectorBytes;
  dict["coalescing"] = counters.coalescing;
  dict["access_bytes"] = counters.accessBytes;
  dict["bank_conflicts"] = counters.bankConflicts;
  dict["mma_flops"] = counters.mmaFlops;
  dict["wgmma_flops"] = counters.wgmmaFlops;
  dict["tma_bytes"] = counters.tmaBytes;
  dict["warp_instructions"] = counters.warpInstructions;
  return dict;
}

/// Calls a function of the C API whose first parameter is the device.
template <typename Function, typename... Arguments>
static void call(const Device &device, Function function,
                 Arguments... arguments) {
  device.check(
      withoutGil([&] { return function(device.handle.get(), arguments...); }));
}

Buffer::~Buffer() {
  if (base)
    return;
  for (RaddleStream user : users)
    raddleErrorRelease(raddleOrderStreams(device.handle.get(), user, stream));
  if (!allocator) {
    raddleErrorRelease(raddleFree(device.handle.get(), data, stream));
    return;
  }
  // This may run while another exception is on its way.
  nb::error_scope pending;
  try {
    allocator.attr("free")(toAddress(data), toAddress(stream));
  } catch (nb::python_error &error) {
    error.discard_as_unraisable(allocator);
  }
}

void python::bindDevice(nb::module_ &module) {
  nb::class_<Buffer>(module, "Buffer")
      .def_prop_ro("pointer",
                   [](const Buffer &buffer) { return toAddress(buffer.data); })
      .def_ro("shape", &Buffer::shape)
      .def_prop_ro("base",
                   [](const Buffer &buffer) {
                     return buffer.base ? buffer.base : nb::none();
                   })
      .def("add_user", [](Buffer &buffer, Address stream) {
        if (!std::ranges::count(buffer.users, toStream(stream)))
          buffer.users.push_back(toStream(stream));
      });

  nb::class_<Device>(module, "Device")
      .def_static("open_gpu",
                  [](int ordinal) { return open(nullptr, ordinal); })
      .def_static("open_simulator", openSimulator)
      .def_prop_ro("name",
                   [](const Device &device) {
                     return raddleDeviceName(device.handle.get());
                   })
      .def_prop_ro("capability",
                   [](const Device &device) {
                     return raddleDeviceArch(device.handle.get());
                   })
      .def("allocate",
           [](const Device &device, size_t bytes, Address stream) {
             void *data = nullptr;
             call(device, raddleAllocate, bytes, toStream(stream), &data);
             return new Buffer(device, data, toStream(stream));
           })
      .def("upload",
           [](const Device &device, Address to, Address from, size_t bytes,
              Address stream) {
             call(device, raddleCopyToDevice, toPointer(to), toPointer(from),
                  bytes, toStream(stream));
           })
      .def("download",
           [](const Device &device, Address to, Address from, size_t bytes,
              Address stream) {
             call(device, raddleCopyToHost, toPointer(to), toPointer(from),
                  bytes, toStream(stream));
           })
      .def("wait",
           [](const Device &device, Address stream) {
             call(device, raddleWait, toStream(stream));
           })
      .def("order",
           [](const Device &device, Address earlier, Address later) {
             call(device, raddleOrderStreams, toStream(earlier),
                  toStream(later));
           })
      .def("register", registerExternal)
      .def("read_counters", readCounters)
      .def("reset_counters", [](const Device &device) {
        SIMULATOR(device.simulator, raddleSimResetCounters)();
      });
}
