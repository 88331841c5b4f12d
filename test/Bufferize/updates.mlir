// RUN: raddle-opt %s --raddle-fuse --raddle-verify-buffers --raddle-bufferize --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=memref.copy --implicit-check-not=memref.alloc

!whole = tensor<16xf32>
!part = tensor<4xf32>

// CHECK-LABEL: func @computed_in_its_window
// CHECK-SAME:    %[[T:[^:]*]]: memref<16xf32> {bufferization.writable = true}
// The window is checked before the fusion writes it.
// CHECK:      cf.assert
// CHECK:      %[[W:.*]] = memref.subview %[[T]]
// CHECK-NEXT: raddle.fusion {{.*}} outs(%[[W]]
// CHECK:      return %[[T]]
func.func @computed_in_its_window(%t: !whole {bufferization.writable = true}, %x: !part, %at: index) -> !whole {
  %new = arith.negf %x : !part
  %r = tensor.insert_slice %new into %t[%at] [4] [1] : !part into !whole
  return %r : !whole
}

// The copy comes first, so that the new part needs no buffer.
// CHECK-LABEL: func @read_only_argument
// CHECK:      %[[R:.*]] = memref.alloc() {{.*}}raddle.result = 0
// CHECK-NEXT: memref.copy %arg0, %[[R]] {{.*}}"read-only"
// CHECK:      raddle.fusion
func.func @read_only_argument(%t: !whole, %x: !part) -> !whole {
  %new = arith.negf %x : !part
  %r = tensor.insert_slice %new into %t[4] [4] [1] : !part into !whole
  return %r : !whole
}

// CHECK-LABEL: func @old_value_is_returned
// CHECK:      memref.alloc
// CHECK-NEXT: memref.copy {{.*}}"read-later", read = loc({{.*}}:[[@LINE+3]]:3), write = loc({{.*}}:[[@LINE+2]]:8)
func.func @old_value_is_returned(%t: !whole {bufferization.writable = true}, %f: f32, %at: index) -> (!whole, !whole) {
  %r = tensor.insert %f into %t[%at] : !whole
  return %t, %r : !whole, !whole
}

// The write ends at 7 at most, and the read starts at 8.
// CHECK-LABEL: func @windows_apart
// CHECK: memref.alloc() {{.*}} : memref<4xf32>
func.func @windows_apart(%t: !whole {bufferization.writable = true}, %f: f32, %i: index) -> (!whole, !part) {
  %c7 = arith.constant 7 : index
  %at = arith.minui %i, %c7 : index
  %r = tensor.insert %f into %t[%at] : !whole
  %old = tensor.extract_slice %t[8] [4] [1] : !whole to !part
  %negated = arith.negf %old : !part
  return %r, %negated : !whole, !part
}

// One further, and the slice has to be saved, but not the tensor.
// CHECK-LABEL: func @windows_touch
// CHECK:      memref.alloc() {{.*}} : memref<4xf32>
// CHECK-NEXT: memref.copy {{.*}}"saved-slice"
// CHECK-NEXT: memref.store
func.func @windows_touch(%t: !whole {bufferization.writable = true}, %f: f32, %i: index) -> (!whole, !part) {
  %c8 = arith.constant 8 : index
  %at = arith.minui %i, %c8 : index
  %r = tensor.insert %f into %t[%at] : !whole
  %old = tensor.extract_slice %t[8] [4] [1] : !whole to !part
  %negated = arith.negf %old : !part
  return %r, %negated : !whole, !part
}

// CHECK-LABEL: func @even_and_odd
// CHECK: memref.copy {{.*}}"inserted"
func.func @even_and_odd(%t: !whole {bufferization.writable = true}) -> !whole {
  %even = tensor.extract_slice %t[0] [8] [2] : !whole to tensor<8xf32>
  %r = tensor.insert_slice %even into %t[1] [8] [2] : tensor<8xf32> into !whole
  return %r : !whole
}

// CHECK-LABEL: func @shifted_onto_itself
// CHECK: %[[B:.*]] = memref.alloc
// CHECK: memref.copy {{.*}}"overlap"
// CHECK: memref.copy %[[B]], {{.*}}"inserted"
// CHECK: memref.dealloc %[[B]]
func.func @shifted_onto_itself(%t: !whole {bufferization.writable = true}) -> !whole {
  %head = tensor.extract_slice %t[0] [4] [1] : !whole to !part
  %r = tensor.insert_slice %head into %t[1] [4] [1] : !part into !whole
  return %r : !whole
}

// CHECK-LABEL: func @element_is_read_first
// CHECK: memref.load
// CHECK: memref.store
func.func @element_is_read_first(%t: !whole {bufferization.writable = true}, %f: f32, %i: index, %j: index) -> (!whole, f32) {
  %r = tensor.insert %f into %t[%i] : !whole
  %old = tensor.extract %t[%j] : !whole
  return %r, %old : !whole, f32
}

// CHECK-LABEL: func @parts_computed_first
// CHECK: memref.alloc() {{.*}} : memref<8xf32>
func.func @parts_computed_first(%x: !part, %y: !part) -> tensor<8xf32> {
  %a = arith.negf %x : !part
  %b = math.absf %y : !part
  %empty = tensor.empty() : tensor<8xf32>
  %half = tensor.insert_slice %a into %empty[0] [4] [1] : !part into tensor<8xf32>
  %r = tensor.insert_slice %b into %half[4] [4] [1] : !part into tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: func @results_own_their_buffers
// CHECK: memref.alloc() {{.*}}raddle.result = 0
// CHECK: memref.alloc() {{.*}}raddle.result = 1
// CHECK: memref.copy {{.*}}"returned"
// CHECK: memref.alloc() {{.*}}raddle.result = 2
// CHECK: memref.copy %arg0, {{.*}}"returned"
func.func @results_own_their_buffers(%x: !part) -> (!part, !part, !part) {
  %a = arith.negf %x : !part
  return %a, %a, %x : !part, !part, !part
}

// CHECK-LABEL: func @returns_its_own_memref
// CHECK: %[[OWN:.*]] = memref.alloc() {raddle.result = 0
// CHECK: %[[TWIN:.*]] = memref.alloc()
// CHECK: memref.copy %[[OWN]], %[[TWIN]] {{.*}}"returned"
// CHECK: return %[[OWN]], %[[TWIN]]
func.func @returns_its_own_memref(%f: f32) -> (tensor<f32>, tensor<f32>) {
  %buffer = memref.alloc() : memref<f32>
  memref.store %f, %buffer[] : memref<f32>
  %r = bufferization.to_tensor %buffer restrict : memref<f32> to tensor<f32>
  memref.dealloc %buffer : memref<f32>
  return %r, %r : tensor<f32>, tensor<f32>
}
