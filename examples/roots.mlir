// The square roots of |a|, by Newton's method. docs/tutorial.md follows it through the compiler.
//
//   raddle run examples/roots.mlir --random-inputs --verify

!vector = tensor<4096xf32>

func.func @main(%a: !vector) -> !vector {
  %ones = arith.constant dense<1.0> : !vector
  %halves = arith.constant dense<0.5> : !vector
  %zero = arith.constant dense<0.0> : tensor<f32>
  %tolerance = arith.constant 1.0e-4 : f32
  %squares = math.absf %a : !vector
  cf.br ^step(%ones : !vector)

^step(%x: !vector):
  %quotient = arith.divf %squares, %x : !vector
  %sum = arith.addf %x, %quotient : !vector
  %next = arith.mulf %sum, %halves : !vector
  %change = arith.subf %next, %x : !vector
  %sizes = math.absf %change : !vector
  %maximum = linalg.reduce { arith.maximumf } ins(%sizes : !vector) outs(%zero : tensor<f32>)
      dimensions = [0]
  %largest = tensor.extract %maximum[] : tensor<f32>
  %moving = arith.cmpf ogt, %largest, %tolerance : f32
  cf.cond_br %moving, ^step(%next : !vector), ^done

^done:
  return %next : !vector
}
