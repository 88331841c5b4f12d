// Kernels for clusters, multicast, named barriers and setmaxnreg. NVIDIA's headers and compiler
// choose their instructions, so a misreading of the ISA in the simulator fails here. After an edit:
//
//   nvcc -std=c++17 -DNDEBUG -arch=sm_90a -ptx clusters.cu

#include <cooperative_groups.h>
#include <cuda/ptx>

namespace ptx = cuda::ptx;

constexpr unsigned kWords = 1024, kGroup = 128;

// Counts the low bytes of the words. Each block of a cluster keeps a quarter of the bins.
extern "C" __global__ void __cluster_dims__(4, 1, 1) histogram(const unsigned *in, unsigned *out) {
  constexpr unsigned kBins = 64;
  __shared__ unsigned bins[kBins];
  const auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x < kBins)
    bins[threadIdx.x] = 0;
  cluster.sync();
  const unsigned bin = in[blockIdx.x * blockDim.x + threadIdx.x] % 256;
  atomicAdd(cluster.map_shared_rank(bins, bin / kBins) + bin % kBins, 1);
  cluster.sync();
  if (threadIdx.x < kBins)
    atomicAdd(out + cluster.block_rank() * kBins + threadIdx.x, bins[threadIdx.x]);
}

static __device__ void wait(uint64_t *mbarrier, unsigned parity) {
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, mbarrier, parity))
    ;
}

// Sums the rows of 128 words, each block in its own rotation. A producer in each of two blocks
// multicasts half of every row into a ring; a warpgroup of consumers frees a stage for both.
extern "C" __global__ void __cluster_dims__(2, 1, 1) __maxnreg__(128)
    ring(const unsigned *in, unsigned *out) {
  constexpr unsigned kStages = 2, kRows = kWords / kGroup, kHalf = kGroup / 2;
  __shared__ alignas(16) unsigned rows[kStages][kGroup];
  __shared__ uint64_t full[kStages], empty[kStages];
  const auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x < kStages) {
    ptx::mbarrier_init(full + threadIdx.x, 1);
    ptx::mbarrier_init(empty + threadIdx.x, 2);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
  cluster.sync();

  if (threadIdx.x >= kGroup) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    for (unsigned row = 0; row < kRows && threadIdx.x == kGroup; ++row) {
      const unsigned stage = row % kStages, first = cluster.block_rank() * kHalf;
      wait(empty + stage, row / kStages % 2 ^ 1);
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                     full + stage, sizeof rows[0]);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, rows[stage] + first,
                         in + row * kGroup + first, sizeof rows[0] / 2, full + stage, uint16_t{3});
    }
    __syncwarp();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
    unsigned sum = 0;
    for (unsigned row = 0; row < kRows; ++row) {
      const unsigned stage = row % kStages;
      wait(full + stage, row / kStages % 2);
      sum += rows[stage][(threadIdx.x + blockIdx.x) % kGroup];
      asm volatile("bar.sync 1, 128;" ::: "memory");
      if (threadIdx.x < 2)
        ptx::mbarrier_arrive(ptx::sem_release, ptx::scope_cluster, ptx::space_cluster,
                             cluster.map_shared_rank(empty + stage, threadIdx.x));
    }
    out[blockIdx.x * kGroup + threadIdx.x] = sum;
  }
  cluster.sync();
}
