//===- raddle_sim.h - Control API of the PTX simulator ------------*- C -*-===//
//
// What libraddle_sim.so exports besides the CUDA driver API. A program that
// opens the library at run time finds these with dlsym, and takes their types
// from here: `decltype(&raddleSimReadCounters)`.
//
// Every setting starts from an environment variable, named below, so that a
// program that knows only the driver API can be steered too. What sets
// something, or reads the counters, first runs all the work that is queued.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_RADDLE_SIM_H
#define RADDLE_SIMULATOR_RADDLE_SIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Totals since the last raddleSimResetCounters. docs/simulator.md defines
/// each.
typedef struct RaddleSimCounters {
  // What the driver was asked to do.
  uint64_t launches;
  uint64_t threads;       ///< Grid x block of the largest launch.
  uint64_t hostSyncs;     ///< Synchronizes, blocking copies and queries.
  uint64_t transferBytes; ///< Copies between the host and the device.
  uint64_t mappedBytes;   ///< Kernels' accesses to mapped host memory.
  uint64_t copyBytes;     ///< Copies from device to device.
  uint64_t peakBytes;     ///< Peak growth of allocated device memory.

  // What the kernels did.
  uint64_t footprintBytes;
  double coalescing;    ///< 1 if there was no global access.
  double accessBytes;   ///< 0 if there was no global access.
  double bankConflicts; ///< 0 if there was no shared access.
  uint64_t mmaFlops;
  uint64_t wgmmaFlops;
  uint64_t tmaBytes;
  uint64_t warpInstructions;
  uint64_t sectorBytes;
} RaddleSimCounters;

/// What the driver's users hold, and have yet to give back.
typedef struct RaddleSimObjects {
  uint64_t deviceBytes; ///< The modules' variables included.
  uint64_t deviceAllocations;
  uint64_t hostAllocations;
  uint64_t modules;
  uint64_t streams;
  uint64_t events;
  uint64_t graphs; ///< The bodies of conditionals included.
  uint64_t executables;
  uint64_t contextRetains;
  uint64_t contextPushes; ///< Of the thread that asks.
} RaddleSimObjects;

/// Poses as "sm_80", "sm_86" or "sm_90" from now on. Returns 0, or 1 for any
/// other name. RADDLE_SIM_ARCH; the default is sm_90.
int raddleSimSetArch(const char *name);

/// Seeds the garbage in fresh memory and the order of warps and blocks.
/// RADDLE_SIM_SEED; the default is 0.
void raddleSimSetSeed(uint64_t seed);

/// With 0, races, missing waits and missing fences go unreported, and
/// kernels run faster. Bounds, alignment, barriers and launch limits are always
/// checked. RADDLE_SIM_CHECKS; the default is 1.
void raddleSimSetChecks(int enabled);

/// Poses as an older driver, such as 12000, which has no conditional nodes.
/// RADDLE_SIM_DRIVER; the default is the version of cuda.h.
void raddleSimSetDriverVersion(int version);

/// With 1, work is checked and queued but never run, so that the host's side of
/// a call can be timed.
void raddleSimSetDryRun(int enabled);

/// Gives the device so much memory; 0 is the amount of the GPU that it poses
/// as. RADDLE_SIM_MEMORY; the default is 0.
void raddleSimSetMemory(uint64_t bytes);

/// Makes the `nth` driver call from now, counted from 1 over all threads, do
/// nothing and return the CUresult `result`; 0 is none. A result that stands
/// for a kernel's fault sticks as one does. This runs no queued work.
/// RADDLE_SIM_FAIL_CALL, with CUDA_ERROR_UNKNOWN.
void raddleSimFailCall(uint64_t nth, int result);

void raddleSimReadObjects(RaddleSimObjects *objects);

void raddleSimResetCounters(void);
void raddleSimReadCounters(RaddleSimCounters *counters);

/// How many calls of the driver there have been since the process began, and
/// the time that the host spent in them. Their own runs of kernels are
/// included.
void raddleSimReadDriverUse(uint64_t *calls, uint64_t *nanoseconds);

/// Why the last kernel faulted, or why the last launch or module was refused:
/// one line, or "" if nothing has gone wrong. The line is also written to
/// stderr when it happens. The text is valid until this thread's next call.
const char *raddleSimLastFault(void);

/// Forgets the last fault. After a kernel faults, every call that works in the
/// context fails until this is called, except those that give something back.
void raddleSimClearFault(void);

#ifdef __cplusplus
}
#endif

#endif // RADDLE_SIMULATOR_RADDLE_SIM_H
