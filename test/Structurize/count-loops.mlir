// RUN: raddle-opt %s --raddle-structurize | FileCheck %s

func.func private @work(i32)

// CHECK-LABEL: func @top_tested
// CHECK:         %[[N:.*]] = arith.index_cast %arg0
// CHECK:         scf.for %{{.*}} = %c0 to %[[N]] step %c1 {
func.func @top_tested(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  cf.br ^head(%c0 : i32)
^head(%i: i32):
  %done = arith.cmpi sge, %i, %n : i32
  cf.cond_br %done, ^exit, ^body
^body:
  func.call @work(%i) : (i32) -> ()
  %next = arith.addi %i, %c1 : i32
  cf.br ^head(%next : i32)
^exit:
  return
}

// The body runs for 10, 7 and 4, and the counter ends at 1.
// CHECK-LABEL: func @bottom_tested_downwards
// CHECK:         scf.for %{{.*}} = %c0 to %c3 step %c1 {
// CHECK:         return %c1_i32
func.func @bottom_tested_downwards() -> i32 {
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c10 = arith.constant 10 : i32
  cf.br ^body(%c10 : i32)
^body(%i: i32):
  func.call @work(%i) : (i32) -> ()
  %next = arith.subi %i, %c3 : i32
  %more = arith.cmpi sgt, %next, %c2 : i32
  cf.cond_br %more, ^body(%next : i32), ^exit
^exit:
  return %next : i32
}

// Steps of 3 may jump over the largest i32 and come round again.
// CHECK-LABEL: func @may_wrap
// CHECK:         scf.while
// CHECK-NEXT:      arith.cmpi
// CHECK-NEXT:      scf.condition
func.func @may_wrap(%start: i32, %n: i32) {
  %c3 = arith.constant 3 : i32
  cf.br ^head(%start : i32)
^head(%i: i32):
  %more = arith.cmpi slt, %i, %n : i32
  cf.cond_br %more, ^body, ^exit
^body:
  func.call @work(%i) : (i32) -> ()
  %next = arith.addi %i, %c3 : i32
  cf.br ^head(%next : i32)
^exit:
  return
}

// CHECK-LABEL: func @bound_is_the_carried_extent
// CHECK:         %[[N:.*]] = tensor.dim %arg0
// CHECK:         scf.for %{{.*}} = %c0 to %[[N]]
func.func @bound_is_the_carried_extent(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  cf.br ^head(%c0, %x : index, tensor<?xf32>)
^head(%i: index, %t: tensor<?xf32>):
  %n = tensor.dim %t, %c0 : tensor<?xf32>
  %more = arith.cmpi ne, %i, %n : index
  cf.cond_br %more, ^body, ^exit
^body:
  %exp = linalg.exp ins(%t : tensor<?xf32>) outs(%t : tensor<?xf32>) -> tensor<?xf32>
  %next = arith.addi %i, %c1 : index
  cf.br ^head(%next, %exp : index, tensor<?xf32>)
^exit:
  return %t : tensor<?xf32>
}

// CHECK-LABEL: func @unsigned_for
// CHECK:         %[[N:.*]] = arith.index_castui %arg0
// CHECK:         scf.for %{{.*}} = %c1 to %[[N]] step %c1 {
func.func @unsigned_for(%n: i32) {
  %c1 = arith.constant 1 : i32
  scf.for unsigned %i = %c1 to %n step %c1 : i32 {
    func.call @work(%i) : (i32) -> ()
  }
  return
}
