//===- Program.cpp - Calls ------------------------------------------------===//

#include "python/native/Values.h"

#include <algorithm>
#include <exception>

using namespace raddle;
using namespace raddle::python;

namespace {
/// Lets a call, which runs without the GIL, use an allocator in Python.
struct AllocatorBridge {
  template <typename Body>
  static void enter(void *user, Body body) {
    auto &self = *static_cast<AllocatorBridge *>(user);
    nb::gil_scoped_acquire gil;
    try {
      body(self.object);
    } catch (...) {
      if (!self.failure)
        self.failure = std::current_exception();
    }
  }

  static void *allocate(void *user, size_t bytes, RaddleStream stream) {
    Address address = 0;
    enter(user, [&](nb::handle object) {
      address =
          nb::cast<Address>(object.attr("allocate")(bytes, toAddress(stream)));
    });
    return toPointer(address);
  }

  static void free(void *user, void *data, RaddleStream stream) {
    enter(user, [&](nb::handle object) {
      object.attr("free")(toAddress(data), toAddress(stream));
    });
  }

  nb::handle object;
  /// The first exception that it raised.
  std::exception_ptr failure = nullptr;
};

class Program {
public:
  Program(const Device &device, const Artifact &artifact)
      : device(device), entry(*raddleArtifactEntry(artifact.handle.get(), 0)) {
    device.check(withoutGil([&] {
      return raddleProgramLoad(device.handle.get(), artifact.handle.get(), 0,
                               &handle);
    }));
  }
  Program(const Program &) = delete;
  ~Program() {
    withoutGil([&] { raddleProgramRelease(handle); });
  }

  int getArch() const { return raddleProgramArch(handle); }

  nb::tuple call(const nb::sequence &arguments, Address stream,
                 nb::handle allocator, nb::handle out, bool wait) const;

private:
  RaddleValue read(nb::handle object, const RaddleType &type, const char *role,
                   size_t index) const;
  /// Returns the writable argument that `result` is, or a view of it.
  nb::object findArgument(const RaddleValue &result,
                          const nb::sequence &arguments,
                          std::span<const RaddleValue> values) const;

  Device device;
  const RaddleEntry &entry;
  RaddleProgram *handle = nullptr;
};
} // namespace

RaddleValue Program::read(nb::handle object, const RaddleType &type,
                          const char *role, size_t index) const {
  if (std::optional<RaddleValue> value = toValue(object, type))
    return *value;
  std::string wanted =
      type.rank == RADDLE_SCALAR
          ? std::string("a number that fits ") + raddleElementName(type.element)
          : "a raddle.Array or (pointer, shape), of rank 16 at most";
  raise(RADDLE_ERROR_INVALID_ARGUMENT,
        role + std::to_string(index) + " of @" + entry.name + " must be " +
            wanted + ", but is " + nb::repr(object).c_str());
}

nb::object Program::findArgument(const RaddleValue &result,
                                 const nb::sequence &arguments,
                                 std::span<const RaddleValue> values) const {
  auto view = std::make_unique<Buffer>(device, result.data, nullptr);
  view->shape = toTuple(getShape(result));
  view->base = nb::none();
  // Several may have the same address, if they are empty.
  for (size_t index = 0; index < values.size(); ++index) {
    const RaddleValue &value = values[index];
    if (!entry.arguments[index]->writable || value.data != result.data)
      continue;
    if (value.element == result.element &&
        std::ranges::equal(getShape(value), getShape(result)))
      return arguments[index];
    view->base = arguments[index];
  }
  return nb::cast(view.release(), nb::rv_policy::take_ownership);
}

nb::tuple Program::call(const nb::sequence &arguments, Address stream,
                        nb::handle allocator, nb::handle out, bool wait) const {
  // The runtime reports a wrong number of either.
  std::vector<RaddleValue> inputs(nb::len(arguments));
  std::vector<RaddleValue> outputs(out.is_none() ? entry.numResults
                                                 : nb::len(out));
  if (inputs.size() == entry.numArguments &&
      outputs.size() == entry.numResults) {
    for (size_t index = 0; index < inputs.size(); ++index)
      inputs[index] =
          read(arguments[index], *entry.arguments[index], "argument ", index);
    for (size_t index = 0; !out.is_none() && index < outputs.size(); ++index)
      if (nb::object given = out[index]; !given.is_none())
        outputs[index] = read(given, *entry.results[index], "result ", index);
  }

  AllocatorBridge bridge{allocator};
  RaddleAllocator hooks{&bridge, AllocatorBridge::allocate,
                        AllocatorBridge::free};
  RaddleStatistics statistics{};
  statistics.size = sizeof(statistics);
  RaddleCallOptions options{};
  options.size = sizeof(options);
  options.flags = wait ? RADDLE_CALL_WAIT : 0;
  options.stream = toStream(stream);
  options.allocator = allocator.is_none() ? nullptr : &hooks;
  options.statistics = &statistics;
  RaddleError *error = withoutGil([&] {
    return raddleCall(handle, 0, inputs.data(), inputs.size(), outputs.data(),
                      outputs.size(), &options);
  });

  nb::list results;
  for (size_t index = 0; !error && index < outputs.size(); ++index) {
    const RaddleValue &value = outputs[index];
    if (value.rank == RADDLE_SCALAR) {
      results.append(getScalar(value));
    } else if (value.flags & RADDLE_VALUE_OWNED) {
      auto *buffer = new Buffer(device, value.data, options.stream);
      buffer->shape = toTuple(getShape(value));
      if (options.allocator)
        buffer->allocator = nb::borrow(allocator);
      results.append(nb::cast(buffer, nb::rv_policy::take_ownership));
    } else if (!out.is_none() && !out[index].is_none()) {
      results.append(out[index]);
    } else {
      results.append(findArgument(value, arguments, inputs));
    }
  }
  if (bridge.failure) {
    raddleErrorRelease(error);
    std::rethrow_exception(bridge.failure);
  }
  device.check(error);
  return nb::make_tuple(results, statistics);
}

void python::bindProgram(nb::module_ &module) {
  nb::class_<RaddleStatistics>(module, "Statistics")
      .def_ro("launches", &RaddleStatistics::launches)
      .def_ro("threads", &RaddleStatistics::threads)
      .def_ro("host_syncs", &RaddleStatistics::hostSyncs)
      .def_ro("transfer_bytes", &RaddleStatistics::transferBytes)
      .def_ro("copy_bytes", &RaddleStatistics::copyBytes)
      .def_ro("temp_bytes", &RaddleStatistics::tempBytes)
      .def("__repr__", [](const RaddleStatistics &all) {
        return nb::str("Statistics(launches={}, threads={}, host_syncs={}, "
                       "transfer_bytes={}, copy_bytes={}, temp_bytes={})")
            .format(all.launches, all.threads, all.hostSyncs, all.transferBytes,
                    all.copyBytes, all.tempBytes);
      });
  nb::class_<Program>(module, "Program")
      .def(nb::init<const Device &, const Artifact &>())
      .def_prop_ro("arch", &Program::getArch)
      .def("call", &Program::call, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg());
}
