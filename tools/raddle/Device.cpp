//===- Device.cpp - Runs an artifact on host arrays -----------------------===//

#include "tools/raddle/Device.h"

#include "simulator/raddle_sim.h"
#include "tools/raddle/Command.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

#include <cstring>
#include <vector>

using namespace mlir;
using namespace raddle::reference;

namespace raddle::tool {

/// Turns an error of the runtime, if there is one, into a diagnostic.
static LogicalResult check(MLIRContext *context, RaddleError *error) {
  if (!error)
    return success();
  std::string message = raddleErrorMessage(error);
  bool isLocated = raddleErrorCode(error) == RADDLE_ERROR_CHECK_FAILED;
  raddleErrorRelease(error);

  SmallVector<StringRef> parts;
  unsigned line = 0;
  unsigned column = 0;
  if (!isLocated ||
      !llvm::Regex(":([0-9]+):([0-9]+): ").match(message, &parts) ||
      parts[1].getAsInteger(10, line) || parts[2].getAsInteger(10, column))
    return fail(context) << message;
  auto [file, text] = StringRef(message).split(parts[0]);
  return emitError(FileLineColLoc::get(context, file, line, column)) << text;
}

static Type convertType(MLIRContext *context, const RaddleType &type) {
  bool isUnsigned = type.element >= RADDLE_U8 && type.element <= RADDLE_U64;
  Type element =
      isUnsigned
          ? IntegerType::get(context, 8 * raddleElementBytes(type.element),
                             IntegerType::Unsigned)
          : parseType(raddleElementName(type.element), context);
  if (type.rank == RADDLE_SCALAR)
    return element;
  Extents shape(ArrayRef(type.shape, type.rank));
  llvm::replace(shape, int64_t{RADDLE_DYNAMIC}, ShapedType::kDynamic);
  return RankedTensorType::get(shape, element);
}

FailureOr<Callee> Callee::open(MLIRContext *context, StringRef bytes,
                               StringRef name) {
  RaddleArtifact *opened = nullptr;
  if (failed(check(context, raddleArtifactOpenBytes(bytes.data(), bytes.size(),
                                                    &opened))))
    return failure();
  std::shared_ptr<RaddleArtifact> artifact(opened, raddleArtifactRelease);
  auto convert = [&](const RaddleType *const *types, size_t count) {
    return llvm::map_to_vector(
        ArrayRef(types, count),
        [&](const RaddleType *t) { return convertType(context, *t); });
  };
  for (size_t i = 0; const RaddleEntry *entry = raddleArtifactEntry(opened, i);
       ++i) {
    if (name.empty() || name == entry->name)
      return Callee{artifact, i,
                    FunctionType::get(
                        context, convert(entry->arguments, entry->numArguments),
                        convert(entry->results, entry->numResults))};
  }
  return fail(context) << "the artifact has no entry '" << name << "'";
}

/// sm_90 code runs on Hopper alone; sm_80 code on all from Ampere on.
static std::string getTargetName(int capability) {
  return capability == 90 ? "sm_90" : "sm_80";
}

SmallVector<std::string> Callee::getArchs() const {
  SmallVector<std::string> names;
  while (int capability = raddleArtifactArchAt(artifact.get(), names.size()))
    names.push_back(getTargetName(capability));
  return names;
}

std::string Device::getArch() const {
  return getTargetName(raddleDeviceArch(device.get()));
}

std::optional<Device> Device::findGpu() {
  RaddleDevice *device = nullptr;
  if (RaddleError *error = raddleDeviceOpen(nullptr, 0, &device)) {
    raddleErrorRelease(error);
    return std::nullopt;
  }
  return Device(device);
}

FailureOr<Device> Device::openGpu(MLIRContext *context) {
  RaddleDevice *device = nullptr;
  if (failed(check(context, raddleDeviceOpen(nullptr, 0, &device))))
    return failure();
  return Device(device);
}

template <typename Function>
static Function *findFunction(llvm::sys::DynamicLibrary library,
                              const char *name) {
  return reinterpret_cast<Function *>(library.getAddressOfSymbol(name));
}
#define SIMULATOR_FUNCTION(library, name)                                      \
  findFunction<decltype(name)>(library, #name)

FailureOr<Device> Device::openSimulator(MLIRContext *context,
                                        const std::string &arch) {
  SmallString<128> path(llvm::sys::fs::getMainExecutable("raddle", nullptr));
  llvm::sys::path::remove_filename(path);
  llvm::sys::path::append(path, "..", "lib", "libraddle_sim.so");
  std::string why;
  auto library = llvm::sys::DynamicLibrary::getLibrary(path.c_str(), &why);
  if (!library.isValid())
    return fail(context) << "cannot load the simulator: " << why;
  if (SIMULATOR_FUNCTION(library, raddleSimSetArch)(arch.c_str()) != 0)
    return fail(context) << "the simulator cannot pose as " << arch;

  RaddleDevice *opened = nullptr;
  if (failed(check(context, raddleDeviceOpen(path.c_str(), 0, &opened))))
    return failure();
  Device device(opened);
  device.simulator = library;
  return device;
}

static llvm::json::Object toJson(const RaddleStatistics &statistics) {
  return llvm::json::Object{{"launches", statistics.launches},
                            {"threads", statistics.threads},
                            {"host_syncs", statistics.hostSyncs},
                            {"transfer_bytes", statistics.transferBytes},
                            {"copy_bytes", statistics.copyBytes},
                            {"temp_bytes", statistics.tempBytes}};
}

static void addCounters(llvm::json::Object &json,
                        const RaddleSimCounters &counters) {
  json["footprint_bytes"] = counters.footprintBytes;
  json["sector_bytes"] = counters.sectorBytes;
  json["coalescing"] = counters.coalescing;
  json["access_bytes"] = counters.accessBytes;
  json["bank_conflicts"] = counters.bankConflicts;
  json["mma_flops"] = counters.mmaFlops;
  json["wgmma_flops"] = counters.wgmmaFlops;
  json["tma_bytes"] = counters.tmaBytes;
  json["warp_instructions"] = counters.warpInstructions;
}

LogicalResult Binding::place(const RaddleType &type, const Array &array,
                             RaddleValue &value) {
  value.element = type.element;
  value.rank = type.rank;
  llvm::copy(array.getShape(), value.shape);
  ArrayRef<char> bytes = array.getBytes();
  if (type.rank == RADDLE_SCALAR) {
    std::memcpy(&value.i64, bytes.data(), bytes.size());
    return success();
  }
  MLIRContext *context = callee.type.getContext();
  if (failed(check(context, raddleAllocate(device.get(), bytes.size(), nullptr,
                                           &value.data))))
    return failure();
  memory.emplace_back(value.data, [device = device](void *data) {
    if (RaddleError *error = raddleFree(device.get(), data, nullptr))
      raddleErrorRelease(error);
  });
  return check(context,
               raddleCopyToDevice(device.get(), value.data, bytes.data(),
                                  bytes.size(), nullptr));
}

static FailureOr<Array> download(RaddleDevice *device, Type type,
                                 const RaddleValue &value) {
  MLIRContext *context = type.getContext();
  llvm::Expected<Array> array =
      Array::allocate(getElementTypeOrSelf(type),
                      ArrayRef(value.shape, std::max(value.rank, 0)));
  if (!array)
    return fail(context) << llvm::toString(array.takeError());
  MutableArrayRef<char> bytes = array->getBytes();
  if (value.rank == RADDLE_SCALAR)
    std::memcpy(bytes.data(), &value.i64, bytes.size());
  else if (failed(
               check(context, raddleCopyToHost(device, bytes.data(), value.data,
                                               bytes.size(), nullptr))))
    return failure();
  return *array;
}

FailureOr<Binding> Device::bind(const Callee &callee, ArrayRef<Array> arguments,
                                uint32_t loadFlags, ArrayRef<Array> blanks) {
  RaddleProgram *loaded = nullptr;
  if (failed(check(callee.type.getContext(),
                   raddleProgramLoad(device.get(), callee.artifact.get(),
                                     loadFlags, &loaded))))
    return failure();
  Binding binding(callee, arguments);
  binding.device = device;
  binding.simulator = simulator;
  binding.program.reset(loaded, raddleProgramRelease);

  const RaddleEntry *entry =
      raddleArtifactEntry(callee.artifact.get(), callee.number);
  binding.inputs.resize(entry->numArguments);
  binding.outputs.resize(entry->numResults);
  for (auto [i, argument] : llvm::enumerate(arguments))
    if (failed(
            binding.place(*entry->arguments[i], argument, binding.inputs[i])))
      return failure();
  for (auto [i, blank] : llvm::enumerate(blanks))
    if (entry->results[i]->rank != RADDLE_SCALAR &&
        failed(binding.place(*entry->results[i], blank, binding.outputs[i])))
      return failure();
  return binding;
}

LogicalResult Binding::restoreArguments() {
  const RaddleEntry *entry =
      raddleArtifactEntry(callee.artifact.get(), callee.number);
  for (auto [i, argument] : llvm::enumerate(arguments)) {
    ArrayRef<char> bytes = argument.getBytes();
    if (entry->arguments[i]->writable &&
        failed(check(callee.type.getContext(),
                     raddleCopyToDevice(device.get(), inputs[i].data,
                                        bytes.data(), bytes.size(), nullptr))))
      return failure();
  }
  return success();
}

// Results that a call allocates go with the device.
LogicalResult Binding::invoke(const RaddleCallOptions &options) {
  for (RaddleValue &output : outputs)
    if (output.rank == RADDLE_SCALAR)
      output = {};
  return check(callee.type.getContext(),
               raddleCall(program.get(), callee.number, inputs.data(),
                          inputs.size(), outputs.data(), outputs.size(),
                          &options));
}

LogicalResult Binding::queue() {
  RaddleCallOptions options{};
  options.size = sizeof(options);
  return invoke(options);
}

FailureOr<Outcome> Binding::call() {
  RaddleStatistics statistics{};
  statistics.size = sizeof(statistics);
  RaddleCallOptions options{};
  options.size = sizeof(options);
  options.flags = RADDLE_CALL_WAIT;
  options.statistics = &statistics;
  if (simulator.isValid())
    SIMULATOR_FUNCTION(simulator, raddleSimResetCounters)();
  if (failed(invoke(options)))
    return failure();

  Outcome outcome{{}, toJson(statistics)};
  if (simulator.isValid()) {
    RaddleSimCounters counters{};
    SIMULATOR_FUNCTION(simulator, raddleSimReadCounters)(&counters);
    addCounters(outcome.statistics, counters);
  }
  for (auto [type, value] :
       llvm::zip_equal(callee.type.getResults(), outputs)) {
    FailureOr<Array> result = download(device.get(), type, value);
    if (failed(result))
      return failure();
    outcome.results.push_back(*result);
  }
  return outcome;
}

} // namespace raddle::tool
