// RUN: raddle-opt %s --raddle-find-externals | FileCheck %s --check-prefix=FOUND
// RUN: raddle-opt %s --raddle-find-externals --raddle-wrap-externals | FileCheck %s --check-prefix=WRAPPED
// RUN: raddle-opt %s --raddle-input --raddle-fuse --raddle-bufferize --raddle-unwrap-externals | FileCheck %s

// FOUND-NOT: @sort
// FOUND: raddle.external_call "radix_sort"(%{{.*}}, %arg1 : tensor<?xf32>, index) -> tensor<?xf32>

// WRAPPED: %[[EMPTY:.*]] = tensor.empty(%arg1)
// WRAPPED: raddle.fusion ins(%{{.*}}) outs(%[[EMPTY]] : tensor<?xf32>)
// WRAPPED-NOT: may_overwrite
// WRAPPED: raddle.external_call

// The strided slice is copied, and the result is written where it is.
// CHECK: %[[SLICE:.*]] = memref.subview
// CHECK: %[[RESULT:.*]] = memref.alloc
// CHECK: %[[DENSE:.*]] = memref.alloc
// CHECK-NEXT: memref.copy %[[SLICE]], %[[DENSE]]
// CHECK-NEXT: raddle.external_call "radix_sort"(%[[DENSE]], %arg1 : {{.*}}) outs(%[[RESULT]] :
// CHECK-NEXT: memref.dealloc %[[DENSE]]
// CHECK-NEXT: return %[[RESULT]]
func.func private @sort(tensor<?xf32>, index) -> tensor<?xf32>
    attributes {raddle.external = "radix_sort"}

func.func @main(%x: tensor<100xf32>, %n: index) -> tensor<?xf32> {
  %odd = tensor.extract_slice %x[1] [%n] [2] : tensor<100xf32> to tensor<?xf32>
  %sorted = func.call @sort(%odd, %n) : (tensor<?xf32>, index) -> tensor<?xf32>
  return %sorted : tensor<?xf32>
}
