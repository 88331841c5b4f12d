//===- SpyDriver.cpp - A driver that watches and fails calls --------------===//

#include "test/runtime/SpyDriver.h"

#include "runtime/Driver.h"

#include <dlfcn.h>
#include <map>
#include <mutex>

static std::mutex mutex;
static std::map<std::string, int> counts;

std::function<CUresult(const std::string &)> spy::interfere;

int spy::count(const std::string &function) {
  std::scoped_lock lock(mutex);
  return counts[function];
}

void *spy::findInSimulator(const char *symbol) {
  static void *simulator = dlopen(RADDLE_SIMULATOR, RTLD_NOW | RTLD_LOCAL);
  return dlsym(simulator, symbol);
}

template <const char *Symbol, typename... Arguments>
static CUresult forward(Arguments... arguments) {
  std::string name = Symbol;
  name = name.substr(0, name.find('_'));
  if (spy::interfere)
    if (CUresult result = spy::interfere(name))
      return result;
  CUresult result = reinterpret_cast<CUresult (*)(Arguments...)>(
      spy::findInSimulator(Symbol))(arguments...);
  std::scoped_lock lock(mutex);
  counts[name] += result == CUDA_SUCCESS;
  return result;
}

// An indirect function can be defined without spelling out its parameters.
#define RADDLE_QUOTE(name) #name
#define RADDLE_FORWARD(name)                                                   \
  static constexpr char name##Symbol[] = RADDLE_QUOTE(name);                   \
  extern "C" decltype(&name) name##Resolver() {                                \
    return forward<name##Symbol>;                                              \
  }                                                                            \
  extern "C" decltype(name) name __attribute__((ifunc(#name "Resolver")));
RADDLE_DRIVER_FUNCTIONS(RADDLE_FORWARD)
RADDLE_GRAPH_FUNCTIONS(RADDLE_FORWARD)
