//===- raddle.h - The C API of the Raddle runtime ---------------*- C -*-===//
//
// Runs what `raddle compile` made. Open a device and an artifact, load the one
// onto the other to get a program, and call the program's entries with device
// pointers. docs/runtime.md walks through it.
//
// Every function may be called from any thread, and objects may be released in
// any order, as each keeps alive what it needs. Names and layouts in this file
// never change. A struct that begins with `size` may grow at its end: zero it,
// and set `size` to its sizeof.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_RUNTIME_RADDLE_H
#define RADDLE_RUNTIME_RADDLE_H

// NOLINTBEGIN(modernize-*,performance-enum-size): this header is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

/// A fallible function returns null, or an error that the caller must release.
typedef struct RaddleError RaddleError;

typedef enum RaddleErrorCode {
  RADDLE_ERROR_INVALID_ARGUMENT = 1,
  /// No driver, one that is too old, or no such GPU.
  RADDLE_ERROR_NO_DEVICE = 2,
  /// Unreadable, damaged, of a later format, or not for this GPU.
  RADDLE_ERROR_BAD_ARTIFACT = 3,
  RADDLE_ERROR_OUT_OF_MEMORY = 4,
  /// An assertion, shape check or bounds check of the program failed. The
  /// message reads "FILE:LINE:COLUMN: text".
  RADDLE_ERROR_CHECK_FAILED = 5,
  /// The driver failed. The message has the step, the driver's function and its
  /// error name, and says if that error lasts until the process restarts.
  RADDLE_ERROR_DRIVER = 6,
  /// An external function is not registered, or failed.
  RADDLE_ERROR_EXTERNAL = 7,
} RaddleErrorCode;

RaddleErrorCode raddleErrorCode(const RaddleError *error);
const char *raddleErrorMessage(const RaddleError *error);
void raddleErrorRelease(RaddleError *error);

//===----------------------------------------------------------------------===//
// Devices and memory
//===----------------------------------------------------------------------===//

/// A GPU's primary context, and a pool of its memory.
typedef struct RaddleDevice RaddleDevice;

/// The same type as CUstream and cudaStream_t. Null is the default stream.
typedef struct CUstream_st *RaddleStream;

/// Opens GPU number `ordinal` through the driver library at the path `driver`.
/// Null means the system's libcuda.so.1.
RaddleError *raddleDeviceOpen(const char *driver, int ordinal,
                              RaddleDevice **device);

/// Memory that was not freed goes when the device and its last program do,
/// after a wait for the whole device.
void raddleDeviceRelease(RaddleDevice *device);

const char *raddleDeviceName(const RaddleDevice *device);

/// The compute capability as one number: 80 for an A100, 90 for an H100.
int raddleDeviceArch(const RaddleDevice *device);

/// Takes device memory from the pool, for work queued on `stream` from now on.
RaddleError *raddleAllocate(RaddleDevice *device, size_t bytes,
                            RaddleStream stream, void **data);

/// Gives memory back to the pool, without waiting. Work that still uses it must
/// be on `stream`, or ordered before what is queued there next. Null is fine.
RaddleError *raddleFree(RaddleDevice *device, void *data, RaddleStream stream);

/// Each copies in the order of `stream`, and then does what raddleWait does.
RaddleError *raddleCopyToDevice(RaddleDevice *device, void *to,
                                const void *from, size_t bytes,
                                RaddleStream stream);
RaddleError *raddleCopyToHost(RaddleDevice *device, void *to, const void *from,
                              size_t bytes, RaddleStream stream);

/// Waits for `stream`, and reports a check that failed in a kernel there.
RaddleError *raddleWait(RaddleDevice *device, RaddleStream stream);

/// Makes what is queued on `later` from now on wait for what is on `earlier`
/// now. The host does not wait.
RaddleError *raddleOrderStreams(RaddleDevice *device, RaddleStream earlier,
                                RaddleStream later);

//===----------------------------------------------------------------------===//
// Types and values
//===----------------------------------------------------------------------===//

/// Signless integers are the I types. `index` is I64, and I1 takes one byte.
typedef enum RaddleElementType {
  RADDLE_I1 = 1,
  RADDLE_I8 = 2,
  RADDLE_I16 = 3,
  RADDLE_I32 = 4,
  RADDLE_I64 = 5,
  RADDLE_U8 = 6,
  RADDLE_U16 = 7,
  RADDLE_U32 = 8,
  RADDLE_U64 = 9,
  RADDLE_F16 = 10,
  RADDLE_BF16 = 11,
  RADDLE_F32 = 12,
  RADDLE_F64 = 13,
} RaddleElementType;

/// Such as "f32" and 4; null and 0 for a number that is no type.
const char *raddleElementName(RaddleElementType element);
size_t raddleElementBytes(RaddleElementType element);

enum {
  /// The rank of a scalar. A tensor of rank 0 is on the device; a scalar is
  /// not.
  RADDLE_SCALAR = -1,
  /// An extent that is known only at run time.
  RADDLE_DYNAMIC = -1,
  RADDLE_MAX_RANK = 16,
};

/// One argument or result of a signature. Later versions may append fields.
typedef struct RaddleType {
  RaddleElementType element;
  int32_t rank;
  const int64_t *shape;
  /// Nonzero for an argument that the call may overwrite, and may return.
  int32_t writable;
} RaddleType;

/// Flags of a value.
enum {
  /// The call allocated this result. The caller frees `data`: with raddleFree,
  /// or through the call's allocator if it had one.
  RADDLE_VALUE_OWNED = 1,
};

/// A scalar, or a dense row-major tensor in device memory.
typedef struct RaddleValue {
  RaddleElementType element;
  int32_t rank;
  /// A scalar is held in the union's first bytes.
  union {
    void *data;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
  };
  int64_t shape[RADDLE_MAX_RANK];
  uint64_t flags;
  /// Must be null.
  const void *reserved;
} RaddleValue;

//===----------------------------------------------------------------------===//
// Artifacts
//===----------------------------------------------------------------------===//

/// A compiled file. It is native code: open only what you trust.
typedef struct RaddleArtifact RaddleArtifact;

/// A function that can be called. Later versions may append fields.
typedef struct RaddleEntry {
  const char *name;
  size_t numArguments;
  const RaddleType *const *arguments;
  size_t numResults;
  const RaddleType *const *results;
} RaddleEntry;

/// Each takes a private copy, and needs no device.
RaddleError *raddleArtifactOpen(const char *path, RaddleArtifact **artifact);
RaddleError *raddleArtifactOpenBytes(const void *bytes, size_t size,
                                     RaddleArtifact **artifact);
void raddleArtifactRelease(RaddleArtifact *artifact);

/// The oldest GPU that it runs on, numbered as by raddleDeviceArch.
int raddleArtifactArch(const RaddleArtifact *artifact);

/// Each architecture that it was compiled for, and then 0.
int raddleArtifactArchAt(const RaddleArtifact *artifact, size_t index);

/// The whole file. Valid while the artifact is.
const void *raddleArtifactBytes(const RaddleArtifact *artifact, size_t *size);

size_t raddleArtifactNumEntries(const RaddleArtifact *artifact);

/// Null if there is no such entry. Valid while the artifact or a program that
/// was loaded from it is.
const RaddleEntry *raddleArtifactEntry(const RaddleArtifact *artifact,
                                       size_t index);

//===----------------------------------------------------------------------===//
// External functions
//===----------------------------------------------------------------------===//

/// Serves a function that a program marked `raddle.external`. It queues work on
/// `stream` that fills the results, and returns null, or else a message, which
/// is copied at once. Tensors are dense and aligned to 16 bytes.
typedef const char *(*RaddleExternal)(void *user, RaddleStream stream,
                                      const RaddleValue *arguments,
                                      size_t numArguments,
                                      const RaddleValue *results,
                                      size_t numResults);

/// Gives `function` to the programs that are loaded on `device` from now on.
void raddleDeviceRegister(RaddleDevice *device, const char *name,
                          RaddleExternal function, void *user);

//===----------------------------------------------------------------------===//
// Programs and calls
//===----------------------------------------------------------------------===//

/// An artifact's kernels and constants on one device.
typedef struct RaddleProgram RaddleProgram;

/// Flags of raddleProgramLoad.
enum {
  /// Fail if the driver refuses a cubin, instead of offering it the PTX.
  RADDLE_LOAD_CUBIN_ONLY = 1,
};

RaddleError *raddleProgramLoad(RaddleDevice *device, RaddleArtifact *artifact,
                               uint32_t flags, RaddleProgram **program);

/// Which of the artifact's architectures was loaded: the latest that fits.
int raddleProgramArch(const RaddleProgram *program);

/// If any call of it did not wait, this waits for the whole device first, which
/// CUDA forbids while any stream is being captured.
void raddleProgramRelease(RaddleProgram *program);

/// Stands in for the pool, for one call's results and temporaries. Both
/// functions work in the order of `stream`, as raddleAllocate and raddleFree
/// do. `allocate` returns memory aligned to 16 bytes, or null if it has none.
typedef struct RaddleAllocator {
  void *user;
  void *(*allocate)(void *user, size_t bytes, RaddleStream stream);
  void (*free)(void *user, void *data, RaddleStream stream);
} RaddleAllocator;

/// What one call did.
typedef struct RaddleStatistics {
  size_t size;
  uint64_t launches;
  uint64_t threads;       ///< Grid x block of the largest launch.
  uint64_t hostSyncs;     ///< Times the host waited for the device.
  uint64_t transferBytes; ///< Between the host and the device.
  uint64_t copyBytes;     ///< From buffer to buffer on the device.
  uint64_t tempBytes;     ///< Peak use beyond the arguments and results.
} RaddleStatistics;

/// Flags of a call.
enum {
  /// Return when the work is done, not when it is queued.
  RADDLE_CALL_WAIT = 1,
};

typedef struct RaddleCallOptions {
  size_t size;
  uint64_t flags;
  RaddleStream stream;
  const RaddleAllocator *allocator;
  /// Filled in, unless null.
  RaddleStatistics *statistics;
} RaddleCallOptions;

/// Calls entry number `entry`. Null `options` are all zeros.
///
/// Zero each of `results` to have the call fill it in; a tensor is then either
/// RADDLE_VALUE_OWNED or one of the writable arguments. Or describe a tensor of
/// your own there, with the result's type and shape, to have it written.
///
/// A failed call leaves `results` as they were, and holds no memory. If it did
/// not wait, a check that fails in one of its kernels is reported by a later
/// call or wait on the same stream.
RaddleError *raddleCall(RaddleProgram *program, size_t entry,
                        const RaddleValue *arguments, size_t numArguments,
                        RaddleValue *results, size_t numResults,
                        const RaddleCallOptions *options);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,performance-enum-size)

#endif // RADDLE_RUNTIME_RADDLE_H
