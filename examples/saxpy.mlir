// a * x + y, for vectors of any length. It becomes one kernel with 16-byte accesses.
//
//   raddle run examples/saxpy.mlir --input 2.5 --random-inputs --extent 100003 --verify

!vector = tensor<?xf32>

func.func @main(%a: f32, %x: !vector, %y: !vector) -> !vector {
  %c0 = arith.constant 0 : index
  %length = tensor.dim %x, %c0 : !vector
  %as = tensor.splat %a[%length] : !vector
  %scaled = arith.mulf %as, %x : !vector
  %sum = arith.addf %scaled, %y : !vector
  return %sum : !vector
}
