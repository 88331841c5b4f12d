// RUN: raddle-opt %s --split-input-file --raddle-keep-on-device | FileCheck %s

// The kernel loads and checks its own index.
// CHECK-LABEL: func @own_index
// CHECK-NOT:     memref.load
// CHECK-NOT:     cf.assert
// CHECK:         gpu.launch_func
// CHECK:       gpu.func @set
// CHECK:         %[[I:.*]] = memref.load
// CHECK:         cf.assert {{.*}}, "outside"
// CHECK:         memref.store {{.*}}[%[[I]]]
module attributes {gpu.container_module} {
func.func @own_index(%at: memref<index>, %x: memref<8xindex>) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %i = memref.load %at[] : memref<index>
  %fits = arith.cmpi ult, %i, %c8 : index
  cf.assert %fits, "outside"
  gpu.launch_func @kernels::@set blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%x : memref<8xindex>, %i : index)
  return
}
gpu.module @kernels {
  gpu.func @set(%x: memref<8xindex>, %i: index) kernel {
    memref.store %i, %x[%i] : memref<8xindex>
    gpu.return
  }
}
}

// -----

// The kernel overwrites what was loaded, so another saves the value first.
// CHECK-LABEL: func @overwritten
// CHECK:         gpu.launch_func @kernels::@scalars {{.*}} args({{.*}}%[[CELL:view[_0-9]*]] :
// CHECK:         gpu.launch_func @kernels::@set {{.*}}%[[CELL]] :
module attributes {gpu.container_module} {
func.func @overwritten(%x: memref<8xindex> {bufferization.writable = true}) {
  %c1 = arith.constant 1 : index
  %i = memref.load %x[%c1] : memref<8xindex>
  gpu.launch_func @kernels::@set blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%x : memref<8xindex>, %i : index)
  return
}
gpu.module @kernels {
  gpu.func @set(%x: memref<8xindex>, %i: index) kernel {
    %t = gpu.thread_id x
    memref.store %i, %x[%t] : memref<8xindex>
    gpu.return
  }
}
}

// -----

// Two buffers take turns in one kernel, and are freed after it.
// CHECK-LABEL: func @light
// CHECK:         gpu.memset
// CHECK-COUNT-2: memref.alloc() : memref<8xi1>
// CHECK-NOT:     scf.while
// CHECK:         gpu.launch_func @kernels::@persistent {{.*}} {raddle.cooperative}
// CHECK-COUNT-2: memref.dealloc
// CHECK-NOT:   gpu.func @step
// CHECK:       gpu.func @persistent
// CHECK:         scf.while
// CHECK:           arith.select {{.*}} : memref<8xi1>
// CHECK:           memref.store {{.*}} : memref<8xi1>
// CHECK:           atom.release.gpu
// CHECK:           memref.load {{.*}} : memref<8xi1>
module attributes {gpu.container_module} {
func.func @light() {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  %first = memref.alloc() : memref<8xi1>
  %last = scf.while (%old = %first) : (memref<8xi1>) -> memref<8xi1> {
    %new = memref.alloc() : memref<8xi1>
    gpu.launch_func @kernels::@step blocks in (%c8, %c1, %c1) threads in (%c32, %c1, %c1)
        args(%old : memref<8xi1>, %new : memref<8xi1>)
    memref.dealloc %old : memref<8xi1>
    %go = memref.load %new[%c1] : memref<8xi1>
    scf.condition(%go) %new : memref<8xi1>
  } do {
  ^bb0(%next: memref<8xi1>):
    scf.yield %next : memref<8xi1>
  }
  memref.dealloc %last : memref<8xi1>
  return
}
gpu.module @kernels {
  gpu.func @step(%old: memref<8xi1>, %new: memref<8xi1>) kernel {
    %b = gpu.block_id x
    %v = memref.load %old[%b] : memref<8xi1>
    memref.store %v, %new[%b] : memref<8xi1>
    gpu.return
  }
}
}

// -----

// One thread more than a light kernel may have.
// CHECK-LABEL: func @heavy
// CHECK:         gpu.launch_func @kernels::@scalars
// CHECK:         raddle.conditional "if"
// CHECK-NEXT:      gpu.launch_func @kernels::@big
// CHECK:         %[[R:.*]] = memref.load {{.*}} {raddle.wait = "the call returns it"}
// CHECK-NEXT:    return %[[R]]
module attributes {gpu.container_module} {
func.func @heavy(%flag: memref<i1>) -> i1 {
  %c1 = arith.constant 1 : index
  %many = arith.constant 1048577 : index
  %go = memref.load %flag[] : memref<i1>
  scf.if %go {
    gpu.launch_func @kernels::@big blocks in (%many, %c1, %c1) threads in (%c1, %c1, %c1)
  }
  return %go : i1
}
gpu.module @kernels {
  gpu.func @big() kernel {
    gpu.return
  }
}
}

// -----

// CHECK-LABEL: func @external
// CHECK:         memref.load {{.*}}steers a branch that the host runs, because it makes a call
// CHECK-NEXT:    scf.if
func.func @external(%flag: memref<i1>) {
  %go = memref.load %flag[] : memref<i1>
  scf.if %go {
    raddle.external_call "log"()
  }
  return
}
