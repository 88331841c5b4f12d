//===- external_sort.c - A program that calls a function of yours ---------===//
//
// external/median.mlir leaves its sorting to this file. A real one would launch
// a kernel on the stream, such as CUB's; this one needs no CUDA toolkit.
// CMakeLists.txt in this folder builds it, and median.so.
//
//     ./external_sort median.so [PREFIX/lib/libraddle_sim.so]
//
//===----------------------------------------------------------------------===//

#include <raddle.h>
#include <stdio.h>
#include <stdlib.h>

static void check(RaddleError *error) {
  if (!error)
    return;
  fprintf(stderr, "error: %s\n", raddleErrorMessage(error));
  raddleErrorRelease(error);
  exit(1);
}

static int compare(const void *left, const void *right) {
  float a = *(const float *)left, b = *(const float *)right;
  return (a > b) - (a < b);
}

static const char *sort(void *device, RaddleStream stream,
                        const RaddleValue *arguments, size_t numArguments,
                        const RaddleValue *results, size_t numResults) {
  size_t count = arguments[0].shape[0], bytes = count * sizeof(float);
  float *values = malloc(bytes);
  if (!values)
    return "there is no memory to sort in";
  check(raddleCopyToHost(device, values, arguments[0].data, bytes, stream));
  qsort(values, count, sizeof(float), compare);
  check(raddleCopyToDevice(device, results[0].data, values, bytes, stream));
  free(values);
  return NULL;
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
  raddleDeviceRegister(device, "sort", sort, device);
  check(raddleProgramLoad(device, artifact, 0, &program));

  const float values[] = {4, -9, 1, -3, 7};
  RaddleValue x = {.element = RADDLE_F32, .rank = 1, .shape = {5}},
              median = {0};
  check(raddleAllocate(device, sizeof(values), NULL, &x.data));
  check(raddleCopyToDevice(device, x.data, values, sizeof(values), NULL));
  check(raddleCall(program, 0, &x, 1, &median, 1, NULL));
  printf("%g\n", median.f32);

  raddleProgramRelease(program);
  raddleDeviceRelease(device);
  raddleArtifactRelease(artifact);
  return 0;
}
