//===- Stack.cpp - Room for deep recursion --------------------------------===//

#include "pipeline/Limits/Stack.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/ProgramStack.h"

#include <pthread.h>

/// A new thread gets this much more than was asked for, so that a call further
/// down which asks for the same stays on it.
static constexpr size_t kSpareBytes = 4 << 20;

static size_t getBytesLeft() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes))
    return 0;
  void *lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  size_t left = llvm::getStackPointer() - reinterpret_cast<uintptr_t>(lowest);
  // A fiber's stack is elsewhere.
  return left <= size ? left : 0;
}

llvm::Error raddle::runWithStack(size_t bytes,
                                 llvm::function_ref<void()> body) {
  if (getBytesLeft() >= bytes) {
    body();
    return llvm::Error::success();
  }
  auto start = [](void *body) -> void * {
    (*static_cast<llvm::function_ref<void()> *>(body))();
    return nullptr;
  };
  // llvm::thread would end the process where this fails.
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes + kSpareBytes);
  pthread_t thread;
  int error = pthread_create(&thread, &attributes, start, &body);
  pthread_attr_destroy(&attributes);
  if (error)
    return llvm::createStringError(llvm::formatv(
        "cannot start a thread with {0} MiB of stack: {1}; raise the limit on "
        "address space (ulimit -v) or on threads",
        bytes >> 20, std::generic_category().message(error)));
  pthread_join(thread, nullptr);
  return llvm::Error::success();
}
