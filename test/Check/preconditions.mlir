// RUN: raddle-opt %s --split-input-file --raddle-check --verify-diagnostics=only-expected -o /dev/null

// expected-error @below {{'func.func' has a region of several blocks}}
// expected-note @below {{run raddle-structurize first}}
func.func @blocks(%i: index) {
  cf.br ^next
^next:
  // expected-error @below {{'ub.poison' cannot be bufferized}}
  %t = ub.poison : tensor<4xf32>
  // expected-error @below {{'index.add' cannot be bufferized}}
  %j = index.add %i, %i
  return
}

// -----

func.func @bounds(%t: tensor<?x4xf32>, %v: f32, %i: index) {
  %minus_one = arith.constant -1 : index
  %c2 = arith.constant 2 : index
  // expected-error @below {{index -1 is out of bounds for axis 0}}
  %a = tensor.insert %v into %t[%minus_one, %i] : tensor<?x4xf32>
  // expected-error @below {{index 4 is out of bounds for axis 1}}
  %b = tensor.extract_slice %t[0, %c2] [1, 2] [1, 2] : tensor<?x4xf32> to tensor<2xf32>
  // expected-error @below {{extent -1 is negative}}
  %c = tensor.empty(%minus_one) : tensor<?xf32>
  return
}

// -----

func.func @memory_spaces(%x: tensor<4xf32>, %n: index) {
  scf.forall (%block) in (2) {
    // expected-note @below {{this one is in workgroup memory}}
    %shared = bufferization.alloc_tensor() {memory_space = #gpu.address_space<workgroup>}
        : tensor<4xf32>
    %exp = linalg.exp ins(%x : tensor<4xf32>) outs(%shared : tensor<4xf32>) -> tensor<4xf32>
    // expected-error @below {{tensors from different memory spaces meet here}}
    %r = scf.for %i = %block to %n step %n iter_args(%t = %exp) -> tensor<4xf32> {
      scf.yield %x : tensor<4xf32>
    }
  } {mapping = [#gpu.block<x>]}
  return
}

// -----

func.func @chosen_buffer(%p: i1) {
  %a = memref.alloc() : memref<4xf32>
  %b = memref.alloc() : memref<4xf32>
  // expected-error @below {{a memref cannot be passed through a branch or a loop}}
  %c = arith.select %p, %a, %b : memref<4xf32>
  return
}
