// RUN: raddle-opt %s --raddle-plan-memory --raddle-simplify --allow-unregistered-dialect \
// RUN:   | FileCheck %s --implicit-check-not=memref.alloc --implicit-check-not=memref.dealloc

// CHECK-LABEL: func @offsets_are_reused
// CHECK: %[[ARENA:.*]] = memref.alloc() : memref<1536xi8>
// CHECK: memref.view %[[ARENA]][%c0][] {raddle.temporary} {{.*}} to memref<256xf32>
// CHECK: memref.view %[[ARENA]][%c1024][] {{.*}} to memref<128xf32>
// CHECK: memref.view %[[ARENA]][%c0][] {{.*}} to memref<100xf64>
// CHECK: memref.dealloc %[[ARENA]]
func.func @offsets_are_reused() {
  %a = memref.alloc() : memref<256xf32>
  %b = memref.alloc() : memref<128xf32>
  "use"(%a, %b) : (memref<256xf32>, memref<128xf32>) -> ()
  memref.dealloc %a : memref<256xf32>
  %c = memref.alloc() : memref<100xf64>
  "use"(%b, %c) : (memref<128xf32>, memref<100xf64>) -> ()
  memref.dealloc %b : memref<128xf32>
  memref.dealloc %c : memref<100xf64>
  return
}

// The size may be anything where the loop does not run.
// CHECK-LABEL: func @dynamic_size_in_a_loop
// CHECK: %[[RUNS:.*]] = arith.cmpi sgt, %arg1, %c0
// CHECK: %[[BYTES:.*]] = arith.select %[[RUNS]], %{{.*}}, %c0
// CHECK: %[[ARENA:.*]] = memref.alloc(%
// CHECK: scf.for
// CHECK:   memref.view %[[ARENA]][%c0][%arg0]
// CHECK: }
// CHECK: memref.dealloc %[[ARENA]]
func.func @dynamic_size_in_a_loop(%n: index, %trips: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %trips step %c1 {
    %a = memref.alloc(%n) : memref<?xf32>
    "use"(%a) : (memref<?xf32>) -> ()
    memref.dealloc %a : memref<?xf32>
  }
  return
}

// CHECK-LABEL: func @left_out
// CHECK: memref.alloc() : memref<8xf32>
// CHECK: memref.alloc(%{{.*}}) : memref<?xf32>
// CHECK: memref.dealloc
func.func @left_out(%trips: index) -> memref<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %result = memref.alloc() : memref<8xf32>
  scf.for %i = %c0 to %trips step %c1 {
    %growing = memref.alloc(%i) : memref<?xf32>
    "use"(%growing) : (memref<?xf32>) -> ()
    memref.dealloc %growing : memref<?xf32>
  }
  return %result : memref<8xf32>
}
