// What a program leaves undefined fails the call, at the line that is at fault.
// DEFINE: %{fail} = not raddle run %s --device reference --random-inputs --entry

// RUN: %{fail} assert --input 0 2>&1 | FileCheck %s --check-prefix ASSERT
func.func @assert(%holds: i1) {
  // ASSERT: failures.mlir:[[@LINE+1]]:3: error: the user's own words
  cf.assert %holds, "the user's own words"
  return
}

// RUN: %{fail} unreachable 2>&1 | FileCheck %s --check-prefix UNREACHABLE
func.func @unreachable() {
  // UNREACHABLE: :[[@LINE+1]]:3: error: reached code that is marked unreachable
  ub.unreachable
}

// RUN: %{fail} divide --input 0 2>&1 | FileCheck %s --check-prefix DIVIDE
func.func @divide(%x: i32) -> i32 {
  // DIVIDE: :[[@LINE+1]]:8: error: integer division by zero
  %y = arith.remui %x, %x : i32
  return %y : i32
}

// RUN: %{fail} extract --input -1 2>&1 | FileCheck %s --check-prefix EXTRACT
func.func @extract(%i: index, %x: tensor<4xf32>) -> f32 {
  // EXTRACT: :[[@LINE+1]]:8: error: the index [-1] is out of bounds for the shape [4]
  %y = tensor.extract %x[%i] : tensor<4xf32>
  return %y : f32
}

// RUN: %{fail} slice --extent 5 2>&1 | FileCheck %s --check-prefix SLICE
func.func @slice(%x: tensor<?xf32>) -> tensor<3xf32> {
  // SLICE: :[[@LINE+1]]:8: error: the slice [1] [3] [2] is out of bounds for the shape [5]
  %y = tensor.extract_slice %x[1] [3] [2] : tensor<?xf32> to tensor<3xf32>
  return %y : tensor<3xf32>
}

// RUN: %{fail} shapes --extent 5,6 2>&1 | FileCheck %s --check-prefix SHAPES
!vector = tensor<?xf32>
func.func @shapes(%x: !vector, %y: !vector) -> !vector {
  // SHAPES: :[[@LINE+1]]:8: error: the operands' shapes do not agree: {{.*}} 5 and 6
  %z = linalg.exp ins(%x : !vector) outs(%y : !vector) -> !vector
  return %z : !vector
}

// RUN: %{fail} window --extent 5,3,4 2>&1 | FileCheck %s --check-prefix WINDOW
func.func @window(%x: !vector, %w: !vector, %y: !vector) -> !vector {
  // WINDOW: :[[@LINE+1]]:8: error: the index [5] is out of bounds for the shape [5]
  %z = linalg.conv_1d ins(%x, %w : !vector, !vector) outs(%y : !vector) -> !vector
  return %z : !vector
}

// RUN: %{fail} cast --extent 5 2>&1 | FileCheck %s --check-prefix CAST
func.func @cast(%x: !vector) -> tensor<4xf32> {
  // CAST: :[[@LINE+1]]:8: error: the shape [5] does not agree with the type 'tensor<4xf32>'
  %y = tensor.cast %x : !vector to tensor<4xf32>
  return %y : tensor<4xf32>
}

// RUN: %{fail} allocate --input -2 2>&1 | FileCheck %s --check-prefix NEGATIVE
// RUN: %{fail} allocate --input 4611686018427387904 2>&1 | FileCheck %s --check-prefix HUGE
func.func @allocate(%n: index) -> !vector {
  // NEGATIVE: :[[@LINE+2]]:8: error: the shape [-2] has a negative extent
  // HUGE: :[[@LINE+1]]:8: error: out of memory
  %y = tensor.empty(%n) : !vector
  return %y : !vector
}

// RUN: %{fail} recursive 2>&1 | FileCheck %s --check-prefix RECURSIVE
func.func @recursive() {
  // RECURSIVE: :[[@LINE+1]]:3: error: this call is recursive
  call @recursive() : () -> ()
  return
}

// RUN: %{fail} foreign 2>&1 | FileCheck %s --check-prefix FOREIGN
func.func @foreign() {
  // FOREIGN: :[[@LINE+1]]:3: error: the reference interpreter cannot run 'gpu.barrier'
  gpu.barrier
  // FOREIGN: :[[@LINE+1]]:8: error: {{.*}} 'arith.constant' on the type i128
  %x = arith.constant 1 : i128
  return
}
