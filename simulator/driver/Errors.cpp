//===- Errors.cpp - The names of the results that the simulator gives -----===//

#include <cuda.h>

#include <algorithm>
#include <array>

namespace {
struct Error {
  CUresult code;
  const char *name, *meaning;
};
} // namespace

#define ERROR(code, meaning)                                                   \
  Error { code, #code, meaning }
constexpr std::array kErrors{
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "an argument is invalid"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "there is no such device"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "no valid context is current"),
    ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "the code is for another device"),
    ERROR(CUDA_ERROR_INVALID_PTX, "the PTX was refused"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "a handle is invalid"),
    ERROR(CUDA_ERROR_NOT_FOUND, "there is no such name"),
    ERROR(CUDA_ERROR_ILLEGAL_STATE, "a resource is not in the state for this"),
    ERROR(CUDA_ERROR_NOT_READY, "the work has not been waited for"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a capture forbids this"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has failed"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
          "the legacy stream would wait for a capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
          "another thread began the capture"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel accessed an illegal address"),
    ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "a block needs too much"),
    ERROR(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a kernel misused an instruction"),
    ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel's access was misaligned"),
    ERROR(CUDA_ERROR_INVALID_PC, "a kernel jumped nowhere"),
    ERROR(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
    ERROR(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
          "the blocks do not all fit on the device at once"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "the simulator does not support this"),
    ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the cluster's size is invalid"),
    ERROR(CUDA_ERROR_UNKNOWN, "the call was made to fail"),
};
#undef ERROR

static CUresult lookUp(CUresult code, const char *Error::*field,
                       const char **text) {
  if (!text)
    return CUDA_ERROR_INVALID_VALUE;
  const auto *found = std::ranges::find(kErrors, code, &Error::code);
  *text = found == kErrors.end() ? nullptr : found->*field;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
  return lookUp(code, &Error::name, name);
}

CUresult cuGetErrorString(CUresult code, const char **meaning) {
  return lookUp(code, &Error::meaning, meaning);
}
