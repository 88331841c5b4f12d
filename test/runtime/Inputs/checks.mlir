// Checks x[0] and then x[1] in kernels that differ only in their messages, and %n on the host.
module attributes {gpu.container_module, raddle.target = "sm_80"} {
gpu.module @kernels {
  gpu.func @first(%x: memref<2xf32>, %i: index) kernel {
    %v = memref.load %x[%i] : memref<2xf32>
    %zero = arith.constant 0.0 : f32
    %ok = arith.cmpf oge, %v, %zero : f32
    cf.assert %ok, "the first is \22negative\22: 100%s ü" loc("model.py":7:3)
    gpu.return
  }
  gpu.func @second(%x: memref<2xf32>, %i: index) kernel {
    %v = memref.load %x[%i] : memref<2xf32>
    %zero = arith.constant 0.0 : f32
    %ok = arith.cmpf oge, %v, %zero : f32
    cf.assert %ok, "the second is negative" loc("model.py":8:3)
    gpu.return
  }
}
func.func @checks(%x: memref<2xf32>, %n: i64) -> (memref<2xf32>, i64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %least = arith.constant 0x8000000000000000 : i64
  %y = memref.alloc() : memref<2xf32>
  memref.copy %x, %y : memref<2xf32> to memref<2xf32>
  gpu.launch_func @kernels::@first blocks in (%c1, %c1, %c1) threads in (%c64, %c1, %c1)
      args(%x : memref<2xf32>, %c0 : index)
  gpu.launch_func @kernels::@second blocks in (%c1, %c1, %c1) threads in (%c64, %c1, %c1)
      args(%x : memref<2xf32>, %c1 : index)
  %q = arith.divsi %least, %n : i64 loc("model.py":9:3)
  return %y, %q : memref<2xf32>, i64
}
}
