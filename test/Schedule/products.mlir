// RUN: raddle-opt %s --split-input-file --raddle-fuse --raddle-bufferize --raddle-schedule | FileCheck %s

// CHECK-LABEL: func @tensor_cores
// CHECK: nvgpu.device_async_copy
// CHECK: nvvm.cp.async.wait.group 2
// CHECK-NEXT: gpu.barrier
// CHECK: nvgpu.ldmatrix {{.*}} transpose = false
// CHECK: nvgpu.ldmatrix {{.*}} transpose = true
// CHECK: nvvm.mma.sync
// CHECK: raddle.name = "product"
module attributes {raddle.target = "sm_80"} {
func.func @tensor_cores(%a: tensor<256x256xf16>, %b: tensor<256x256xf16>, %c: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<256x256xf16>, tensor<256x256xf16>) outs(%c : tensor<256x256xf32>) -> tensor<256x256xf32>
  return %r : tensor<256x256xf32>
}
}

// -----

// CHECK-LABEL: func @full_precision
// CHECK-NOT: nvvm.mma.sync
// CHECK: math.fma
// CHECK-NOT: nvvm.mma.sync
// CHECK: raddle.name = "product"
func.func @full_precision(%a: tensor<256x256xf32>, %b: tensor<256x256xf32>, %c: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<256x256xf32>, tensor<256x256xf32>) outs(%c : tensor<256x256xf32>) -> tensor<256x256xf32>
  return %r : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: func @tf32_on_request
// CHECK: nvvm.convert.float.to.tf32
// CHECK: nvvm.mma.sync
module attributes {raddle.tf32} {
func.func @tf32_on_request(%a: tensor<256x256xf32>, %b: tensor<256x256xf32>, %c: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<256x256xf32>, tensor<256x256xf32>) outs(%c : tensor<256x256xf32>) -> tensor<256x256xf32>
  return %r : tensor<256x256xf32>
}
}

// -----

// Each block of a cluster loads half of the right tile's 64 lines. A stage is
// released once the next one's products have started.
// CHECK-LABEL: func @warpgroups
// CHECK: raddle.multiprocessors
// CHECK: raddle.tensor_map {{.*}} box(128, 64)
// CHECK: raddle.tensor_map {{.*}} box(32, 64)
// CHECK: raddle.tensor_map {{.*}} box(16, 64) writes
// CHECK: nvvm.setmaxregister {{ *}}increase 232
// CHECK-COUNT-4: wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16
// CHECK: wgmma.wait_group.sync.aligned 1;
// CHECK: nvvm.mbarrier.arrive
// CHECK: nvvm.stmatrix
// CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta
// CHECK: nvvm.setmaxregister {{ *}}decrease 40
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} multicast_mask
// CHECK: nvvm.cluster_dim = array<i32: 2, 1, 1>
func.func @warpgroups(%a: tensor<8192x8192xf16>, %b: tensor<8192x8192xf16>, %c: tensor<8192x8192xf16>) -> tensor<8192x8192xf16> {
  %r = linalg.matmul ins(%a, %b : tensor<8192x8192xf16>, tensor<8192x8192xf16>) outs(%c : tensor<8192x8192xf16>) -> tensor<8192x8192xf16>
  return %r : tensor<8192x8192xf16>
}

// -----

// CHECK-LABEL: func @rows_that_bulk_copies_cannot_address
// CHECK-NOT: raddle.tensor_map
// CHECK: nvvm.mma.sync
func.func @rows_that_bulk_copies_cannot_address(%a: tensor<256x100xf16>, %b: tensor<100x256xf16>, %c: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<256x100xf16>, tensor<100x256xf16>) outs(%c : tensor<256x256xf32>) -> tensor<256x256xf32>
  return %r : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: func @long_k
// CHECK: raddle.name = "product"
// CHECK: raddle.name = "product_merge"
func.func @long_k(%a: tensor<128x65536xf16>, %b: tensor<65536x128xf16>, %c: tensor<128x128xf32>) -> tensor<128x128xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<128x65536xf16>, tensor<65536x128xf16>) outs(%c : tensor<128x128xf32>) -> tensor<128x128xf32>
  return %r : tensor<128x128xf32>
}
