// A two-layer perceptron in f16, for a batch of any size: gelu(x w1 + b1) w2 + b2.
// Each layer becomes one tensor-core kernel, with its bias and activation fused in.
//
//   raddle run examples/mlp.mlir --random-inputs --verify --kernels

#matrix = affine_map<(row, column) -> (row, column)>
#bias = affine_map<(row, column) -> (column)>
#add_bias = {indexing_maps = [#matrix, #bias, #matrix], iterator_types = ["parallel", "parallel"]}

// x (1 + erf(x / sqrt 2)) / 2
func.func private @gelu(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %half = arith.constant 0.5 : f32
  %root_half = arith.constant 0.70710678 : f32
  %scaled = arith.mulf %x, %root_half : f32
  %erf = math.erf %scaled : f32
  %twice_gate = arith.addf %erf, %one : f32
  %gate = arith.mulf %twice_gate, %half : f32
  %gated = arith.mulf %x, %gate : f32
  return %gated : f32
}

func.func @main(%x: tensor<?x256xf16>,
                %w1: tensor<256x512xf16>, %b1: tensor<512xf16>,
                %w2: tensor<512x128xf16>, %b2: tensor<128xf16>) -> tensor<?x128xf16> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %batch = tensor.dim %x, %c0 : tensor<?x256xf16>

  %zeros1 = tensor.splat %zero[%batch] : tensor<?x512xf32>
  %product1 = linalg.matmul ins(%x, %w1 : tensor<?x256xf16>, tensor<256x512xf16>)
      outs(%zeros1 : tensor<?x512xf32>) -> tensor<?x512xf32>
  %empty1 = tensor.empty(%batch) : tensor<?x512xf16>
  %hidden = linalg.generic #add_bias ins(%product1, %b1 : tensor<?x512xf32>, tensor<512xf16>)
      outs(%empty1 : tensor<?x512xf16>) {
  ^bb0(%product: f32, %bias: f16, %out: f16):
    %wide = arith.extf %bias : f16 to f32
    %sum = arith.addf %product, %wide : f32
    %activated = func.call @gelu(%sum) : (f32) -> f32
    %narrow = arith.truncf %activated : f32 to f16
    linalg.yield %narrow : f16
  } -> tensor<?x512xf16>

  %zeros2 = tensor.splat %zero[%batch] : tensor<?x128xf32>
  %product2 = linalg.matmul ins(%hidden, %w2 : tensor<?x512xf16>, tensor<512x128xf16>)
      outs(%zeros2 : tensor<?x128xf32>) -> tensor<?x128xf32>
  %empty2 = tensor.empty(%batch) : tensor<?x128xf16>
  %y = linalg.generic #add_bias ins(%product2, %b2 : tensor<?x128xf32>, tensor<128xf16>)
      outs(%empty2 : tensor<?x128xf16>) {
  ^bb0(%product: f32, %bias: f16, %out: f16):
    %wide = arith.extf %bias : f16 to f32
    %sum = arith.addf %product, %wide : f32
    %narrow = arith.truncf %sum : f32 to f16
    linalg.yield %narrow : f16
  } -> tensor<?x128xf16>
  return %y : tensor<?x128xf16>
}
