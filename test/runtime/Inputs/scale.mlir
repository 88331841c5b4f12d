// Returns x * a * a, through a temporary.
module attributes {gpu.container_module, raddle.target = "sm_80"} {
gpu.module @kernels {
  gpu.func @scale(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>) kernel {
    %i = gpu.thread_id x
    %v = memref.load %x[%i] : memref<?xf32>
    %p = arith.mulf %a, %v : f32
    memref.store %p, %y[%i] : memref<?xf32>
    gpu.return
  }
}
func.func @scale(%a: f32, %x: memref<?xf32>) -> memref<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %t = memref.alloc(%n) : memref<?xf32>
  %y = memref.alloc(%n) {raddle.result = 0} : memref<?xf32>
  %any = arith.cmpi ne, %n, %c0 : index
  scf.if %any {
    gpu.launch_func @kernels::@scale blocks in (%c1, %c1, %c1) threads in (%n, %c1, %c1)
        args(%a : f32, %x : memref<?xf32>, %t : memref<?xf32>)
    gpu.launch_func @kernels::@scale blocks in (%c1, %c1, %c1) threads in (%n, %c1, %c1)
        args(%a : f32, %t : memref<?xf32>, %y : memref<?xf32>)
  }
  memref.dealloc %t : memref<?xf32>
  return %y : memref<?xf32>
}
}
