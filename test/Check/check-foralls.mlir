// RUN: raddle-opt %s --raddle-check-foralls --verify-diagnostics --split-input-file

!vec = tensor<?xf32>

func.func @ignored_axis(%x: !vec, %cell: tensor<1xf32>, %n: index, %base: index) -> !vec {
  // expected-note @below {{give each iteration a window of its own}}
  %r = scf.forall (%i, %j) in (%n, %n) shared_outs(%out = %x) -> !vec {
    %at = arith.addi %base, %i : index
    scf.forall.in_parallel {
      // expected-error @below {{different iterations of a forall write the same element}}
      tensor.parallel_insert_slice %cell into %out[%at] [1] [1] : tensor<1xf32> into !vec
    }
  }
  return %r : !vec
}

func.func @meet_far_apart(%x: !vec, %cell: tensor<1xf32>) -> !vec {
  %period = arith.constant 99999 : index
  // expected-note @below {{give each iteration}}
  %r = scf.forall (%i) in (100000) shared_outs(%out = %x) -> !vec {
    %at = arith.remui %i, %period : index
    scf.forall.in_parallel {
      // expected-error @below {{write the same element}}
      tensor.parallel_insert_slice %cell into %out[%at] [1] [1] : tensor<1xf32> into !vec
    }
  }
  return %r : !vec
}

func.func @ragged_tiles_too_long(%x: !vec, %tile: !vec, %n: index) -> !vec {
  %c9 = arith.constant 9 : index
  // expected-note @below {{give each iteration}}
  %r = scf.forall (%i) = (0) to (%n) step (8) shared_outs(%out = %x) -> !vec {
    %rest = arith.subi %n, %i : index
    %size = arith.minsi %rest, %c9 : index
    scf.forall.in_parallel {
      // expected-error @below {{write the same element}}
      tensor.parallel_insert_slice %tile into %out[%i] [%size] [1] : !vec into !vec
    }
  }
  return %r : !vec
}

func.func @two_insertions(%x: !vec, %cell: tensor<1xf32>) -> !vec {
  %c7 = arith.constant 7 : index
  // expected-note @below {{give each iteration}}
  %r = scf.forall (%i) in (8) shared_outs(%out = %x) -> !vec {
    %at = arith.addi %i, %c7 : index
    scf.forall.in_parallel {
      // expected-note @below {{the other write is here}}
      tensor.parallel_insert_slice %cell into %out[%i] [1] [1] : tensor<1xf32> into !vec
      // expected-error @below {{write the same element}}
      tensor.parallel_insert_slice %cell into %out[%at] [1] [1] : tensor<1xf32> into !vec
    }
  }
  return %r : !vec
}

func.func @store(%buffer: memref<index>) {
  // expected-note @below {{give each iteration}}
  scf.forall (%i) in (2) {
    // expected-error @below {{write the same element}}
    memref.store %i, %buffer[] : memref<index>
  }
  return
}

// Each of these is right for some input, or for all.
func.func @not_proved(%x: !vec, %tile: !vec, %four: tensor<4xf32>, %cell: tensor<1xf32>,
                      %places: tensor<?xindex>, %n: index, %s: index) -> (!vec, !vec, !vec, !vec, !vec, !vec) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %r:6 = scf.forall (%i) in (%n) shared_outs(%scattered = %x, %interleaved = %x, %ragged = %x,
      %wrapped = %x, %once = %x, %sized = %x) -> (!vec, !vec, !vec, !vec, !vec, !vec) {
    %place = tensor.extract %places[%i] : tensor<?xindex>
    %first = arith.muli %i, %c8 : index
    %rest = arith.subi %s, %first : index
    %size = arith.minsi %rest, %c8 : index
    %turn = arith.remui %i, %c8 : index
    %leads = arith.cmpi eq, %i, %c0 : index
    %count = arith.select %leads, %c1, %c0 : index
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %cell into %scattered[%place] [1] [1] : tensor<1xf32> into !vec
      tensor.parallel_insert_slice %four into %interleaved[%i] [4] [%s] : tensor<4xf32> into !vec
      tensor.parallel_insert_slice %tile into %ragged[%first] [%size] [1] : !vec into !vec
      tensor.parallel_insert_slice %cell into %wrapped[%turn] [1] [1] : tensor<1xf32> into !vec
      tensor.parallel_insert_slice %tile into %once[0] [%count] [1] : !vec into !vec
      tensor.parallel_insert_slice %tile into %sized[%first] [%s] [1] : !vec into !vec
    }
  }
  return %r#0, %r#1, %r#2, %r#3, %r#4, %r#5 : !vec, !vec, !vec, !vec, !vec, !vec
}

// -----

func.func @mappings() {
  // expected-note @below {{the outer forall is here}}
  scf.forall (%t) in (4) {
    // expected-error @below {{a forall mapped to blocks cannot be inside one mapped to threads}}
    scf.forall (%b) in (4) {
    } {mapping = [#gpu.block<x>]}
  } {mapping = [#gpu.thread<x>]}
  // expected-error @below {{two axes are mapped to #gpu.block<x>}}
  scf.forall (%i, %j) in (4, 4) {
  } {mapping = [#gpu.block<x>, #gpu.block<x>]}
  // expected-error @below {{the mapping #gpu.warpgroup<x> is not supported}}
  scf.forall (%i) in (4) {
  } {mapping = [#gpu.warpgroup<x>]}
  return
}

// -----

!half = tensor<16384xf32>
#shared = #gpu.address_space<workgroup>

module attributes {raddle.target = "sm_80"} {
  func.func @outside_any_forall() -> !half {
    // expected-error @below {{workgroup memory exists only inside a forall}}
    %a = bufferization.alloc_tensor() {memory_space = #shared} : !half
    return %a : !half
  }

  func.func @one_after_the_other(%v: f32) {
    scf.forall (%b) in (4) {
      %a = bufferization.alloc_tensor() {memory_space = #shared} : !half
      %c = bufferization.alloc_tensor() {memory_space = #shared} : !half
      %first = linalg.fill ins(%v : f32) outs(%a : !half) -> !half
      %x = tensor.extract %first[%b] : !half
      %second = linalg.fill ins(%x : f32) outs(%c : !half) -> !half
    }
    return
  }

  func.func @together(%v: f32) {
    scf.forall (%b) in (4) {
      // expected-note @below {{65536 of them are for this buffer}}
      %a = bufferization.alloc_tensor() {memory_space = #shared} : !half
      // expected-error @below {{each block needs 131072 bytes of workgroup memory, but sm_80 allows 101376}}
      // expected-note @below {{use a smaller tile}}
      %c = bufferization.alloc_tensor() {memory_space = #shared} : !half
      %first = linalg.fill ins(%v : f32) outs(%a : !half) -> !half
      %second = linalg.exp ins(%first : !half) outs(%c : !half) -> !half
    }
    return
  }

  func.func @one_for_each_warp() {
    scf.forall (%b) in (4) {
      scf.forall (%w) in (2) {
        // expected-error @below {{each block needs 131072 bytes}}
        // expected-note @below {{use a smaller tile}}
        %a = bufferization.alloc_tensor() {memory_space = #shared} : !half
      } {mapping = [#gpu.warp<x>]}
    } {mapping = [#gpu.block<x>]}
    return
  }

  func.func @size_overflows() {
    scf.forall (%b) in (4) {
      // expected-error @below {{bytes of workgroup memory}}
      // expected-note @below {{use a smaller tile}}
      %a = bufferization.alloc_tensor() {memory_space = #shared} : tensor<4294967296x4294967296xf32>
    }
    return
  }
}
