//===- Externals.h - The user's own kernels ---------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_EXTERNALS_H
#define RADDLE_RUNTIME_EXTERNALS_H

#include "runtime/Error.h"

#include <map>
#include <mutex>

namespace raddle::runtime {

struct External {
  RaddleExternal function = nullptr;
  void *user = nullptr;
};

/// The external functions of one device, by name.
class Externals {
public:
  void set(const char *name, External external);
  Error find(const char *name, External &external);

private:
  std::mutex mutex;
  std::map<std::string, External> byName;
};

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_EXTERNALS_H
