//===- call_from_c.c - Runs a compiled program through the C API ----------===//
//
// CMakeLists.txt in this folder builds it, and saxpy.so. With no GPU, name the
// simulator:
//
//     ./call_from_c saxpy.so [PREFIX/lib/libraddle_sim.so]
//
//===----------------------------------------------------------------------===//

#include <raddle.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCount = 4 };

static void check(RaddleError *error) {
  if (!error)
    return;
  fprintf(stderr, "error: %s\n", raddleErrorMessage(error));
  raddleErrorRelease(error);
  exit(1);
}

static RaddleValue upload(RaddleDevice *device, const float *elements) {
  RaddleValue tensor = {.element = RADDLE_F32, .rank = 1, .shape = {kCount}};
  size_t bytes = kCount * sizeof(float);
  check(raddleAllocate(device, bytes, NULL, &tensor.data));
  check(raddleCopyToDevice(device, tensor.data, elements, bytes, NULL));
  return tensor;
}

int main(int argc, char **argv) {
  if (argc != 2 && argc != 3) {
    fprintf(stderr, "usage: %s ARTIFACT [DRIVER]\n", argv[0]);
    return 2;
  }
  RaddleArtifact *artifact;
  RaddleDevice *device;
  RaddleProgram *program;
  check(raddleArtifactOpen(argv[1], &artifact));
  check(raddleDeviceOpen(argv[2], 0, &device));
  check(raddleProgramLoad(device, artifact, 0, &program));

  RaddleValue arguments[] = {
      {.element = RADDLE_F32, .rank = RADDLE_SCALAR, .f32 = 2},
      upload(device, (float[kCount]){1, 2, 3, 4}),
      upload(device, (float[kCount]){10, 20, 30, 40})};
  RaddleValue result = {0};
  // This queues the kernels on the default stream. The copy waits for them.
  check(raddleCall(program, 0, arguments, 3, &result, 1, NULL));
  float sums[kCount];
  check(raddleCopyToHost(device, sums, result.data, sizeof(sums), NULL));
  printf("%g %g %g %g\n", sums[0], sums[1], sums[2], sums[3]);

  if (result.flags & RADDLE_VALUE_OWNED)
    check(raddleFree(device, result.data, NULL));
  check(raddleFree(device, arguments[1].data, NULL));
  check(raddleFree(device, arguments[2].data, NULL));
  raddleProgramRelease(program);
  raddleDeviceRelease(device);
  raddleArtifactRelease(artifact);
  return 0;
}
