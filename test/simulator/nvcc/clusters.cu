// Kernels for clusters, multicast, named barriers, setmaxnreg and movmatrix. NVIDIA's tools
// choose their instructions, so a misreading of the ISA in the simulator fails here. After an edit:
//
//   nvcc -std=c++17 -DNDEBUG -arch=sm_90a -ptx clusters.cu

#include <cooperative_groups.h>
#include <cuda.h>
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

// Two warpgroups take turns at one running value. Each waits at its own named barrier, and only
// arrives at the other's.
extern "C" __global__ void relay(const unsigned *in, unsigned *out) {
  __shared__ unsigned values[2][kGroup];
  const unsigned group = threadIdx.x / kGroup, thread = threadIdx.x % kGroup;
  const auto handOver = [&] { asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory"); };
  if (group == 1) {
    values[1][thread] = blockIdx.x;
    handOver();
  }
  for (unsigned row = group; row < kWords / kGroup; row += 2) {
    asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
    values[group][thread] = 2 * values[1 - group][(thread + 33) % kGroup] + in[row * kGroup + thread];
    if (row + 1 < kWords / kGroup)
      handOver();
  }
  if (group == 1)
    out[blockIdx.x * kGroup + thread] = values[1][thread];
}

// Takes the words as a square. Each of two blocks multicasts half of it by a tensor map that
// swizzles, and each block of the grid shows an eighth of its shared memory.
extern "C" __global__ void __cluster_dims__(2, 1, 1)
    boxes(const __grid_constant__ CUtensorMap map, unsigned *out) {
  __shared__ alignas(1024) unsigned square[kWords];
  __shared__ uint64_t full;
  const auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&full, 1);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
  __syncthreads();
  ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  ptx::barrier_cluster_wait();
  if (threadIdx.x == 0) {
    const int corner[] = {0, static_cast<int>(cluster.block_rank()) * 16};
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full,
                                   sizeof square);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, square + corner[1] * 32, &map,
                              corner, &full, uint16_t{3});
  }
  wait(&full, 0);
  out[blockIdx.x * kGroup + threadIdx.x] = square[blockIdx.x * kGroup + threadIdx.x];
  cluster.sync();
}

// Each warp has an 8 x 8 matrix of half words.
extern "C" __global__ void transpose(const unsigned *in, unsigned *out) {
  const unsigned at = blockIdx.x * kGroup + threadIdx.x;
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[at]) : "r"(in[at]));
}
