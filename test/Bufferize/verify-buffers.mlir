// RUN: raddle-opt %s --raddle-verify-buffers --verify-diagnostics

// Each function on memrefs is a bufferization of one on tensors, all but the first a wrong one.

!tensor = tensor<4xi32>
!buffer = memref<4xi32>

func.func @mark(%x: !tensor, %v: i32, %i: index) -> !tensor {
  %r = tensor.insert %v into %x[%i] : !tensor
  return %r : !tensor
}

func.func @right(%x: !buffer, %v: i32, %i: index) -> !buffer attributes {bufferizes = @mark} {
  %r = memref.alloc() : !buffer
  memref.copy %x, %r : !buffer to !buffer
  memref.store %v, %r[%i] : !buffer
  return %r : !buffer
}

func.func @writes_argument(%x: !buffer, %v: i32, %i: index) -> !buffer attributes {bufferizes = @mark} {
  // expected-error @below {{writes a read-only buffer}}
  memref.store %v, %x[%i] : !buffer
  return %x : !buffer
}

func.func @returns_argument(%x: !buffer, %v: i32, %i: index) -> !buffer attributes {bufferizes = @mark} {
  // expected-error @below {{returns a buffer that the caller cannot own}}
  return %x : !buffer
}

func.func @forgets_copy(%x: !buffer, %v: i32, %i: index) -> !buffer attributes {bufferizes = @mark} {
  %r = memref.alloc() : !buffer
  memref.store %v, %r[%i] : !buffer
  // expected-error @below {{result 0 has the wrong elements}}
  return %r : !buffer
}

func.func @leaks(%x: !buffer, %v: i32, %i: index) -> !buffer attributes {bufferizes = @mark} {
  // expected-error @below {{is never freed}}
  %spare = memref.alloc() : !buffer
  %r = memref.alloc() : !buffer
  memref.copy %x, %r : !buffer to !buffer
  memref.store %v, %r[%i] : !buffer
  return %r : !buffer
}

func.func @frees_early(%x: !buffer, %v: i32, %i: index) -> !buffer attributes {bufferizes = @mark} {
  %r = memref.alloc() : !buffer
  memref.dealloc %r : !buffer
  // expected-error @below {{writes a buffer that has been freed}}
  memref.copy %x, %r : !buffer to !buffer
  return %r : !buffer
}

func.func @each_trip(%x: !tensor {bufferization.writable = true}, %v: i32) -> !tensor {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %x) -> !tensor {
    %marked = tensor.insert %v into %x[%i] : !tensor
    %new = raddle.fusion ins(%marked : !tensor) outs(%t : !tensor) attributes {id = 0} {
    ^bb0(%a: !tensor):
      raddle.yield %a : !tensor
    } -> !tensor
    scf.yield %new : !tensor
  }
  return %r : !tensor
}

func.func @misses_the_next_trip(%x: !buffer {bufferization.writable = true}, %v: i32) -> !buffer
    attributes {bufferizes = @each_trip} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r = memref.alloc() : !buffer
  scf.for %i = %c0 to %c2 step %c1 {
    memref.store %v, %x[%i] : !buffer
    // expected-error @below {{reads the wrong elements}}
    raddle.fusion ins(%x : !buffer) outs(%r : !buffer) attributes {id = 0} {
    ^bb0(%a: !tensor):
      raddle.yield %a : !tensor
    }
  }
  return %r : !buffer
}

func.func @overwrites_input(%x: !buffer {bufferization.writable = true}, %v: i32) -> !buffer
    attributes {bufferizes = @each_trip} {
  // expected-error @below {{overlaps another of its operands}}
  raddle.fusion ins(%x : !buffer) outs(%x : !buffer) attributes {id = 0} {
  ^bb0(%a: !tensor):
    raddle.yield %a : !tensor
  }
  return %x : !buffer
}

func.func @shift(%x: !tensor {bufferization.writable = true}) -> !tensor {
  %c1 = arith.constant 1 : index
  %r = scf.forall (%i) in (3) shared_outs(%out = %x) -> !tensor {
    %next = arith.addi %i, %c1 : index
    %cell = tensor.extract_slice %x[%next] [1] [1] : !tensor to tensor<1xi32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %cell into %out[%i] [1] [1] : tensor<1xi32> into !tensor
    }
  }
  return %r : !tensor
}

// Right if the iterations run in increasing order.
func.func @races(%x: !buffer {bufferization.writable = true}) -> !buffer attributes {bufferizes = @shift} {
  %c1 = arith.constant 1 : index
  scf.forall (%i) in (3) {
    %next = arith.addi %i, %c1 : index
    %v = memref.load %x[%next] : !buffer
    memref.store %v, %x[%i] : !buffer
  }
  // expected-error @below {{result 0 has the wrong elements}}
  return %x : !buffer
}
