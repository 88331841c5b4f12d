// Doubles %x + table until its first element reaches %limit, and also returns that element. On the
// way it has an external function, a constant, shared memory, a tensor map, cooperative launches, a
// check, a loop that the device steers and a read by the host.
!four = memref<4xf32>
!shared = memref<?xi8, #gpu.address_space<workgroup>>
!slots = memref<4xf32, #gpu.address_space<workgroup>>
module attributes {gpu.container_module, raddle.target = "sm_90"} {
memref.global "private" constant @table : !four = dense<[10.0, 20.0, 30.0, 40.0]>
gpu.module @kernels {
  gpu.func @add(%x: !four, %table: !four, %y: !four, %go: memref<i32>) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %yes = arith.constant 1 : i32
    %map = raddle.tensor_map %x(%c1, %c4) stride %c4 box(1, 4) : !four -> !llvm.ptr
    nvvm.prefetch tensormap, %map : !llvm.ptr
    %bytes = gpu.dynamic_shared_memory : !shared
    %slots = memref.view %bytes[%c0][] : !shared to !slots
    %old = vector.load %x[%c0] : !four, vector<4xf32>
    vector.store %old, %slots[%c0] : !slots, vector<4xf32>
    gpu.barrier
    %u = vector.load %slots[%c0] : !slots, vector<4xf32>
    %v = vector.load %table[%c0] : !four, vector<4xf32>
    %sum = arith.addf %u, %v : vector<4xf32>
    vector.store %sum, %y[%c0] : !four, vector<4xf32>
    memref.store %yes, %go[] : memref<i32>
    gpu.return
  }
  gpu.func @double(%x: !four, %y: !four, %limit: f32, %go: memref<i32>) kernel {
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0.0 : f32
    %old = vector.load %x[%c0] : !four, vector<4xf32>
    %new = arith.addf %old, %old : vector<4xf32>
    vector.store %new, %y[%c0] : !four, vector<4xf32>
    %first = vector.extract %new[0] : f32 from vector<4xf32>
    %ok = arith.cmpf ogt, %first, %zero : f32
    cf.assert %ok, "it would never grow" loc("model.py":4:1)
    %more = arith.cmpf olt, %first, %limit : f32
    %word = arith.extui %more : i1 to i32
    memref.store %word, %go[] : memref<i32>
    gpu.return
  }
}
func.func @everything(%x: !four, %limit: f32) -> (!four, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %none = arith.constant 0 : i64
  %bytes = arith.constant 16 : i32
  %table = memref.get_global @table : !four
  %t = memref.alloc() : !four
  %y = memref.alloc() {raddle.result = 0} : !four
  %go = memref.alloc() : memref<i32>
  %signal = memref.alloc() : memref<i64>
  gpu.memset %signal, %none : memref<i64>, i64
  raddle.external_call "copy"(%x : !four) outs(%t : !four)
  gpu.launch_func @kernels::@add blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      dynamic_shared_memory_size %bytes
      args(%t : !four, %table : !four, %y : !four, %go : memref<i32>) {raddle.cooperative}
  raddle.conditional "while" %go, %signal : memref<i32>, memref<i64> {
    memref.copy %y, %t : !four to !four
    gpu.launch_func @kernels::@double blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
        args(%t : !four, %y : !four, %limit : f32, %go : memref<i32>) {raddle.cooperative}
  }
  memref.dealloc %t : !four
  %first = memref.load %y[%c0] : !four
  return %y, %first : !four, f32
}
}
