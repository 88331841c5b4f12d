//===- TensorMaps.cpp - Encodes tensor maps, by the rules of cuda.h -------===//

#include "simulator/Support.h"
#include "simulator/driver/Device.h"
#include "simulator/machine/TensorMap.h"

#include <cuda.h>

#include <cstdint>
#include <cstring>

using namespace raddle::sim;

static unsigned elementBytes(CUtensorMapDataType type) {
  switch (type) {
  case CU_TENSOR_MAP_DATA_TYPE_UINT8:
    return 1;
  case CU_TENSOR_MAP_DATA_TYPE_UINT16:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
  case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
    return 2;
  case CU_TENSOR_MAP_DATA_TYPE_UINT32:
  case CU_TENSOR_MAP_DATA_TYPE_INT32:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
    return 4;
  case CU_TENSOR_MAP_DATA_TYPE_UINT64:
  case CU_TENSOR_MAP_DATA_TYPE_INT64:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
    return 8;
  default:
    throw Fault(CUDA_ERROR_NOT_SUPPORTED, "tensor map: data type ", type,
                " is not simulated");
  }
}

template <typename... Parts>
static void check(bool holds, const Parts &...parts) {
  require(holds, "tensor map: ", parts...);
}

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank,
    void *address, const cuuint64_t *extents, const cuuint64_t *strides,
    const cuuint32_t *box, const cuuint32_t *steps,
    CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return inContext([&](Device &device) {
    if (device.arch->version < 90)
      throw Fault(CUDA_ERROR_NOT_SUPPORTED, device.arch->name,
                  " has no tensor maps");
    if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
        fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
      throw Fault(CUDA_ERROR_NOT_SUPPORTED,
                  "tensor map: interleaving and NaN fill are not simulated");
    check(encoded && extents && box && steps && (strides || rank == 1),
          "an argument is null");
    check(reinterpret_cast<uintptr_t>(encoded) % TensorMap::kAlignment == 0,
          "the map is not aligned to 64 bytes");
    check(rank >= 1 && rank <= TensorMap::kMaxRank, "the rank ", rank,
          " is not from 1 to 5");
    check(swizzle <= CU_TENSOR_MAP_SWIZZLE_128B, "unknown swizzle ", swizzle);
    check(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
          "unknown L2 promotion ", promotion);

    TensorMap map;
    map.rank = rank;
    map.elementBytes = elementBytes(type);
    map.swizzleBytes = 16 << swizzle;
    map.address = reinterpret_cast<uint64_t>(address);
    check(map.address % 16 == 0, "the tensor is not aligned to 16 bytes");
    for (unsigned axis = 0; axis < rank; ++axis) {
      check(extents[axis] >= 1 && extents[axis] <= uint64_t{1} << 32,
            "the extent ", extents[axis], " is not from 1 to 2^32");
      check(!axis ||
                (strides[axis - 1] % 16 == 0 && !(strides[axis - 1] >> 40)),
            "a stride is no multiple of 16 below 2^40");
      check(box[axis] >= 1 && box[axis] <= 256, "the box extent ", box[axis],
            " is not from 1 to 256");
      check(steps[axis] >= 1 && steps[axis] <= 8, "the element stride ",
            steps[axis], " is not from 1 to 8");
      map.extents[axis] = extents[axis];
      map.strides[axis] = axis ? strides[axis - 1] : map.elementBytes;
      map.steps[axis] = axis ? steps[axis] : 1;
      map.box[axis] = ceilDiv(box[axis], map.steps[axis]);
    }
    const unsigned rowBytes = box[0] * map.elementBytes;
    check(rowBytes % 16 == 0, "a row of the box has ", rowBytes,
          " bytes, which is no multiple of 16");
    check(!swizzle || rowBytes <= map.swizzleBytes, "a row of the box has ",
          rowBytes, " bytes, more than the swizzle spans");
    if (swizzle && rowBytes < map.swizzleBytes)
      throw Fault(
          CUDA_ERROR_NOT_SUPPORTED,
          "tensor map: a box narrower than its swizzle is not simulated");
    *encoded = {};
    std::memcpy(encoded, &map, sizeof map);
  });
}
