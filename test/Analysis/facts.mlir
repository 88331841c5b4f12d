// RUN: raddle-opt %s --raddle-print-facts --verify-diagnostics --allow-unregistered-dialect

#each = affine_map<(i) -> (i)>
#all = affine_map<(i) -> ()>

func.func @unknown(%n: i32) {
  // expected-remark @below {{from outside}}
  %a = arith.addi %n, %n {show} : i32
  %opaque = "foreign.op"() : () -> i32
  // expected-remark @below {{gave up}}
  %b = arith.addi %n, %opaque {show} : i32
  return
}

func.func @into_and_out_of_linalg(%x: tensor<10xi32>, %out: tensor<10xi32>) {
  %table = arith.constant dense<[4, 8, 12, 4, 8, 12, 4, 8, 12, 4]> : tensor<10xi32>
  // expected-remark @below {{[4, 12], multiple of 2^2}}
  %r = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"], show}
      ins(%table : tensor<10xi32>) outs(%out : tensor<10xi32>) {
  ^bb0(%a: i32, %old: i32):
    // expected-remark @below {{[0, 9]}}
    %i = linalg.index 0 {show} : index
    linalg.yield %a : i32
  } -> tensor<10xi32>
  return
}

// A reduction may keep its first value, and feeds its own body.
func.func @reductions(%x: tensor<?xi8>) {
  %start = arith.constant dense<300> : tensor<i32>
  // expected-remark @+2 {{[0, 300]}}
  // expected-remark @+1 {{gave up}}
  %r:2 = linalg.generic {indexing_maps = [#each, #all, #all], iterator_types = ["reduction"], show}
      ins(%x : tensor<?xi8>) outs(%start, %start : tensor<i32>, tensor<i32>) {
  ^bb0(%byte: i8, %least: i32, %sum: i32):
    %a = arith.extui %byte : i8 to i32
    %less = arith.minui %least, %a : i32
    %more = arith.addi %sum, %a : i32
    linalg.yield %less, %more : i32, i32
  } -> (tensor<i32>, tensor<i32>)
  return
}

func.func @generate_and_pad() {
  %c8 = arith.constant 8 : index
  %c100 = arith.constant 100 : index
  %steps = tensor.generate {
  ^bb0(%i: index):
    %step = arith.muli %i, %c8 : index
    tensor.yield %step : index
  } : tensor<5xindex>
  // expected-remark @+1 {{[0, 100], multiple of 2^2}}
  %padded = tensor.pad %steps low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %c100 : index
  } {show} : tensor<5xindex> to tensor<7xindex>
  return
}

// The elements that no iteration inserts are undefined.
func.func @forall_join() {
  %all = tensor.empty() : tensor<6xindex>
  %some = tensor.empty() : tensor<7xindex>
  // expected-remark @+2 {{[0, 5]}}
  // expected-remark @+1 {{gave up}}
  %r:2 = scf.forall (%i) in (6) shared_outs(%a = %all, %b = %some) -> (tensor<6xindex>, tensor<7xindex>) {
    %cell = tensor.from_elements %i : tensor<1xindex>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %cell into %a[%i] [1] [1] : tensor<1xindex> into tensor<6xindex>
      tensor.parallel_insert_slice %cell into %b[%i] [1] [1] : tensor<1xindex> into tensor<7xindex>
    }
  } {show}
  return
}

func.func @floats_through_a_fusion(%out: tensor<4xf32>) {
  %half = arith.constant 0.5 : f32
  // expected-remark @+1 {{5.000000e-01}}
  %r = raddle.fusion outs(%out : tensor<4xf32>) attributes {show} {
    %halves = tensor.splat %half : tensor<4xf32>
    raddle.yield %halves : tensor<4xf32>
  } -> tensor<4xf32>
  return
}

// What holds on the first trip does not hold on all.
func.func @loops(%p: i1) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c18 = arith.constant 18 : index
  %r = scf.for %i = %c0 to %c18 step %c4 iter_args(%count = %c0) -> index {
    // expected-remark @below {{[4, 20], multiple of 2^2}}
    %end = arith.addi %i, %c4 {show} : index
    // expected-remark @below {{gave up, multiple of 2^2}}
    %next = arith.addi %count, %c4 {show} : index
    scf.yield %next : index
  }
  return
}

func.func @division(%x: i8, %n: i8) {
  %c7 = arith.constant 7 : i8
  %divisor = arith.andi %n, %c7 : i8
  // expected-remark @below {{[0, 6]}}
  %a = arith.remui %x, %divisor {show} : i8
  // expected-remark @below {{[-19, 18]}}
  %b = arith.floordivsi %x, %c7 {show} : i8
  // expected-remark @below {{[-18, 19]}}
  %c = arith.ceildivsi %x, %c7 {show} : i8
  // expected-remark @below {{[-6, 6]}}
  %d = arith.remsi %x, %c7 {show} : i8
  return
}
