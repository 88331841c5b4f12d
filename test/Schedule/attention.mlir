// RUN: raddle-opt %s --split-input-file --raddle-fuse --raddle-bufferize --raddle-schedule | FileCheck %s

// In the loop, the softmax of one tile runs between the start of the second
// product of the tile before and the wait for it.
// CHECK-LABEL: func @overlapped
// CHECK: nvvm.setmaxregister increase 240
// CHECK: scf.for
// CHECK-COUNT-4: wgmma.mma_async.sync.aligned.m64n128k16
// CHECK-COUNT-8: wgmma.mma_async.sync.aligned.m64n64k16
// CHECK: wgmma.wait_group.sync.aligned 1
// CHECK: math.exp2
// CHECK: wgmma.wait_group.sync.aligned 0
// CHECK: nvvm.setmaxregister decrease 24
// CHECK: nvvm.cp.async.bulk.tensor
// CHECK: raddle.name = "attention", raddle.threads = 384
!scores = tensor<16384x4096xf32>
func.func @overlapped(%q: tensor<16384x64xf16>, %k: tensor<64x4096xf16>, %v: tensor<4096x64xf16>)
    -> tensor<16384x64xf32> {
  %no_scores = arith.constant dense<0.0> : !scores
  %no_sums = arith.constant dense<0.0> : tensor<16384x64xf32>
  %s = linalg.matmul ins(%q, %k : tensor<16384x64xf16>, tensor<64x4096xf16>)
      outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%s : !scores) -> !scores
  %w = arith.truncf %p : !scores to tensor<16384x4096xf16>
  %o = linalg.matmul ins(%w, %v : tensor<16384x4096xf16>, tensor<4096x64xf16>)
      outs(%no_sums : tensor<16384x64xf32>) -> tensor<16384x64xf32>
  return %o : tensor<16384x64xf32>
}

// -----

// One query would keep one warp busy, so 32 share its keys.
// CHECK-LABEL: func @decoding
// CHECK: scf.forall (%{{.+}}) in (32)
// CHECK:   nvvm.mma.sync
// CHECK: raddle.name = "attention_parts", raddle.threads = 32
// CHECK: raddle.name = "attention_merge"
!scores = tensor<1x4096xf32>
func.func @decoding(%q: tensor<1x64xf16>, %k: tensor<64x4096xf16>, %v: tensor<4096x64xf16>)
    -> tensor<1x64xf32> {
  %no_scores = arith.constant dense<0.0> : !scores
  %no_sums = arith.constant dense<0.0> : tensor<1x64xf32>
  %s = linalg.matmul ins(%q, %k : tensor<1x64xf16>, tensor<64x4096xf16>)
      outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%s : !scores) -> !scores
  %w = arith.truncf %p : !scores to tensor<1x4096xf16>
  %o = linalg.matmul ins(%w, %v : tensor<1x4096xf16>, tensor<4096x64xf16>)
      outs(%no_sums : tensor<1x64xf32>) -> tensor<1x64xf32>
  return %o : tensor<1x64xf32>
}
