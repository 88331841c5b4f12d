// The product of two f16 matrices of any size, accumulated in f32 on the tensor cores.
//
//   raddle run examples/matmul.mlir --random-inputs --extent 200,96,96,136 --verify --kernels

!half = tensor<?x?xf16>
!single = tensor<?x?xf32>

func.func @main(%a: !half, %b: !half) -> !half {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %a, %c0 : !half
  %columns = tensor.dim %b, %c1 : !half
  %empty = tensor.empty(%rows, %columns) : !single
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !single) -> !single
  %product = linalg.matmul ins(%a, %b : !half, !half) outs(%zeros : !single) -> !single
  %rounded = arith.truncf %product : !single to !half
  return %rounded : !half
}
