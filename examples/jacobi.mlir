// Solves 4 u[i] - u[i-1] - u[i+1] = f[i], with u = 0 beyond both ends, by Jacobi's method.
// Returns u and the number of sweeps. The loop is written with branches, as a front end would emit
// it: it is left in the middle once no element moves by more than the tolerance, and it fails the
// call if that takes more sweeps than the limit.
//
//   raddle run examples/jacobi.mlir --input 1e-5 --input 100 --random-inputs --verify

!vector = tensor<?xf32>

func.func @main(%tolerance: f32, %limit: index, %f: !vector) -> (!vector, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %quarter = arith.constant 0.25 : f32
  %n = tensor.dim %f, %c0 : !vector
  %guess = tensor.splat %zero[%n] : !vector
  cf.br ^sweep(%guess, %c1 : !vector, index)

^sweep(%u: !vector, %sweeps: index):
  %padded = tensor.pad %u low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : !vector to !vector
  %left = tensor.extract_slice %padded[0] [%n] [1] : !vector to !vector
  %right = tensor.extract_slice %padded[2] [%n] [1] : !vector to !vector
  %neighbours = arith.addf %left, %right : !vector
  %sum = arith.addf %neighbours, %f : !vector
  %quarters = tensor.splat %quarter[%n] : !vector
  %next = arith.mulf %sum, %quarters : !vector

  %change = arith.subf %next, %u : !vector
  %sizes = math.absf %change : !vector
  %none = tensor.splat %zero : tensor<f32>
  %maximum = linalg.reduce { arith.maximumf } ins(%sizes : !vector) outs(%none : tensor<f32>)
      dimensions = [0]
  %largest = tensor.extract %maximum[] : tensor<f32>
  %converged = arith.cmpf ole, %largest, %tolerance : f32
  cf.cond_br %converged, ^done, ^again

^again:
  %may_go_on = arith.cmpi slt, %sweeps, %limit : index
  cf.assert %may_go_on, "no convergence within the limit"
  %more = arith.addi %sweeps, %c1 : index
  cf.br ^sweep(%next, %more : !vector, index)

^done:
  return %next, %sweeps : !vector, index
}
