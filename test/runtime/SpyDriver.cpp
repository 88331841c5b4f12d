//===- SpyDriver.cpp - A driver that watches and fails calls --------------===//

#include "test/runtime/SpyDriver.h"

#include "runtime/Driver.h"

#include <dlfcn.h>

std::function<CUresult(const std::string &)> spy::interfere;

void *spy::findInSimulator(const char *symbol) {
  static void *simulator = dlopen(RADDLE_SIMULATOR, RTLD_NOW | RTLD_LOCAL);
  return dlsym(simulator, symbol);
}

template <const char *Symbol, typename... Arguments>
static CUresult forward(Arguments... arguments) {
  if (spy::interfere) {
    std::string name = Symbol;
    if (CUresult result = spy::interfere(name.substr(0, name.find('_'))))
      return result;
  }
  static void *function = spy::findInSimulator(Symbol);
  return reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...);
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
