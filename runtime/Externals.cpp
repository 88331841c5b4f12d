//===- Externals.cpp - The user's own kernels -----------------------------===//

#include "runtime/Externals.h"

#include "runtime/Device.h"

using namespace raddle::runtime;

void Externals::set(const char *name, External external) {
  std::scoped_lock lock(mutex);
  byName[name] = external;
}

Error Externals::find(const char *name, External &external) {
  std::scoped_lock lock(mutex);
  auto found = byName.find(name);
  if (found == byName.end() || !found->second.function)
    return makeError(RADDLE_ERROR_EXTERNAL,
                     "the program calls the external function '", name,
                     "', which is not registered with the device");
  external = found->second;
  return {};
}

void raddleDeviceRegister(RaddleDevice *device, const char *name,
                          RaddleExternal function, void *user) {
  (*device)->externals.set(name, {function, user});
}
