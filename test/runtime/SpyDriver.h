//===- SpyDriver.h - A driver that watches and fails calls ------*- C++ -*-===//
//
// The spy passes every call of the runtime on to the simulator, unless it is
// told to fail it. Tests link to it, and name it as the driver.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_TEST_RUNTIME_SPYDRIVER_H
#define RADDLE_TEST_RUNTIME_SPYDRIVER_H

#include <cuda.h>
#include <functional>
#include <string>

namespace spy {

/// Asked before each call, with its name without a version. A result other than
/// success is returned instead.
extern std::function<CUresult(const std::string &function)> interfere;

/// Returns the simulator's own function.
void *findInSimulator(const char *symbol);

} // namespace spy

#endif // RADDLE_TEST_RUNTIME_SPYDRIVER_H
