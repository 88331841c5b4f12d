// Overwrites x with x + table, by way of 64 KiB of shared memory. Returns x, twice its old first
// element, and its new last one.
!shared = memref<?xi8, #gpu.address_space<workgroup>>
!slots = memref<4xf32, #gpu.address_space<workgroup>>
module attributes {gpu.container_module, raddle.target = "sm_90"} {
memref.global "private" constant @table : memref<4xf32> = dense<[10.0, 20.0, 30.0, 40.0]>
gpu.module @kernels {
  gpu.func @add(%x: memref<4xf32>, %table: memref<4xf32>) kernel {
    %c0 = arith.constant 0 : index
    %last = arith.constant 65520 : index
    %bytes = gpu.dynamic_shared_memory : !shared
    %slots = memref.view %bytes[%last][] : !shared to !slots
    %old = vector.load %x[%c0] {alignment = 16} : memref<4xf32>, vector<4xf32>
    vector.store %old, %slots[%c0] : !slots, vector<4xf32>
    gpu.barrier
    %u = vector.load %slots[%c0] : !slots, vector<4xf32>
    %v = vector.load %table[%c0] {alignment = 16} : memref<4xf32>, vector<4xf32>
    %sum = arith.addf %u, %v : vector<4xf32>
    vector.store %sum, %x[%c0] {alignment = 16} : memref<4xf32>, vector<4xf32>
    gpu.return
  }
}
func.func @update(%x: memref<4xf32> {bufferization.writable = true}, %unused: memref<?xf32>)
    -> (memref<4xf32>, f32, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %bytes = arith.constant 65536 : i32
  %table = memref.get_global @table : memref<4xf32>
  %first = memref.load %x[%c0] : memref<4xf32>
  %twice = arith.addf %first, %first : f32
  gpu.launch_func @kernels::@add blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      dynamic_shared_memory_size %bytes args(%x : memref<4xf32>, %table : memref<4xf32>)
  %last = memref.load %x[%c3] : memref<4xf32>
  return %x, %twice, %last : memref<4xf32>, f32, f32
}
}
