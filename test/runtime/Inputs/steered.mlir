// Doubles %x, which has one element, until it reaches %limit: a loop that the device steers. If
// %limit is 0, four launches in a row add 1 each instead. A negative element fails a check.
module attributes {gpu.container_module, raddle.target = "sm_80"} {
gpu.module @kernels {
  gpu.func @step(%x: memref<1xf32>, %factor: f32, %term: f32, %limit: f32, %go: memref<i32>) kernel {
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0.0 : f32
    %old = memref.load %x[%c0] : memref<1xf32>
    %ok = arith.cmpf oge, %old, %zero : f32
    cf.assert %ok, "it is negative" loc("model.py":3:1)
    %new = math.fma %old, %factor, %term : f32
    memref.store %new, %x[%c0] : memref<1xf32>
    %more = arith.cmpf olt, %new, %limit : f32
    %word = arith.extui %more : i1 to i32
    memref.store %word, %go[] : memref<i32>
    gpu.return
  }
}
func.func @steered(%x: memref<1xf32>, %limit: f32) -> memref<1xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %none = arith.constant 0 : i64
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %two = arith.constant 2.0 : f32
  %y = memref.alloc() {raddle.result = 0} : memref<1xf32>
  %go = memref.alloc() : memref<i32>
  %signal = memref.alloc() : memref<i64>
  memref.copy %x, %y : memref<1xf32> to memref<1xf32>
  %straight = arith.cmpf oeq, %limit, %zero : f32
  scf.if %straight {
    scf.for %i = %c0 to %c4 step %c1 {
      gpu.launch_func @kernels::@step blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
          args(%y : memref<1xf32>, %one : f32, %one : f32, %limit : f32, %go : memref<i32>)
    }
  } else {
    gpu.memset %signal, %none : memref<i64>, i64
    gpu.launch_func @kernels::@step blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
        args(%y : memref<1xf32>, %one : f32, %zero : f32, %limit : f32, %go : memref<i32>)
    raddle.conditional "while" %go, %signal : memref<i32>, memref<i64> {
      gpu.launch_func @kernels::@step blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
          args(%y : memref<1xf32>, %two : f32, %zero : f32, %limit : f32, %go : memref<i32>)
    }
  }
  return %y : memref<1xf32>
}
}
