// RUN: raddle-opt %s --split-input-file --allow-unregistered-dialect --raddle-input \
// RUN:   --verify-diagnostics=only-expected -o /dev/null

// One run reports the faults of every stage.
func.func private @external(tensor<4xf32>) -> tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> f32 {
  // expected-error @below {{call to @external, which has no body}}
  // expected-note @below {{define the function in this file}}
  %a = func.call @external(%x) : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{the unregistered op 'vendor.sort' is not in the input language}}
  %b = "vendor.sort"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{the op 'gpu.barrier' is not in the input language}}
  gpu.barrier
  %m = memref.alloc() : memref<4xf32>
  // expected-error @below {{without 'restrict'}}
  %t = bufferization.to_tensor %m : memref<4xf32> to tensor<4xf32>
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<4xf32>
  // expected-error @below {{index 4 is out of bounds for axis 0}}
  %v = tensor.extract %b[%n] : tensor<4xf32>
  return %v : f32
}

// -----

func.func @types(
    // expected-error @below {{has no rank}}
    %unranked: tensor<*xf32>,
    // expected-error @below {{encodings are not supported}}
    %encoded: tensor<4xf32, "tiled">,
    // expected-error @below {{has elements that are not supported}}
    %nibbles: tensor<4xi4>,
    // expected-error @below {{more elements than can be addressed}}
    %huge: tensor<4294967296x4294967296xf32>,
    // expected-error @below {{the entry cannot take or return memref<4xf32>}}
    %buffer: memref<4xf32>) {
  // expected-error @below {{type vector<4xf32> is not supported}}
  %v = arith.constant dense<0.0> : vector<4xf32>
  // expected-error @below {{does not hold the 16 bytes of this constant}}
  %w = arith.constant dense_resource<__elided__> : tensor<4xf32>
  return
}

// -----

func.func private @even() {
  // expected-note @below {{@even calls @odd here}}
  func.call @odd() : () -> ()
  return
}
func.func private @odd() {
  // expected-error @below {{recursive call to @even}}
  func.call @even() : () -> ()
  return
}
func.func @main() {
  func.call @even() : () -> ()
  return
}

// -----

func.func @cycle(%x: f32) -> f32 {
  %r = raddle.graph -> f32 {
    // expected-error @below {{cycle in a graph: 'math.exp' needs its own result}}
    %a = math.exp %c : f32
    // expected-note @below {{through this 'math.log'}}
    %b = math.log %a : f32
    // expected-note @below {{through this 'scf.execute_region'}}
    %c = scf.execute_region -> f32 {
      scf.yield %b : f32
    }
    raddle.yield %c : f32
  }
  return %r : f32
}

// -----

// expected-error @below {{result 0 cannot replace argument 0}}
// expected-error @below {{result 2 cannot replace argument 1}}
// expected-error @below {{result 3 cannot replace argument 2}}
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32> {bufferization.writable = true})
    -> (tensor<4xf32> {raddle.in_place = 0}, tensor<4xf32> {raddle.in_place = 1},
        tensor<4xf32> {raddle.in_place = 1}, tensor<4xf32> {raddle.in_place = 2}) {
  return %a, %a, %a, %a : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
