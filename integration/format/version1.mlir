// The source of version1.so.xz, which uses every record and service of the format's version 1. That
// file must load for ever, so it is never made again; a later version gets a file of its own.
//
//   raddle compile version1.mlir --arch sm_80,sm_90 -o version1.so && xz version1.so

!vector = tensor<?xf32>
!matrix = tensor<128x128xf16>

func.func private @reverse(!vector, index) -> !vector attributes {raddle.external}

func.func @main(%x: !vector {bufferization.writable = true}, %a: !matrix, %scale: f32, %i: index)
    -> (!vector, !vector, !matrix, f32) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %n = tensor.dim %x, %c0 : !vector

  // A check and a libm call on the host, and a constant with a check in a kernel.
  %positive = arith.cmpf ogt, %scale, %one : f32
  cf.assert %positive, "the scale is too small"
  %logarithm = math.log2 %scale : f32
  %table = arith.constant dense<[0.5, 0.25, 4.0]> : tensor<3xf32>
  %looked_up = tensor.generate %n {
  ^bb0(%j: index):
    %value = tensor.extract %x[%j] : !vector
    %integer = arith.fptosi %value : f32 to i32
    %at = arith.index_cast %integer : i32 to index
    %entry = tensor.extract %table[%at] : tensor<3xf32>
    %scaled = arith.mulf %entry, %logarithm : f32
    tensor.yield %scaled : f32
  } : !vector

  // An external call, and a cooperative kernel for a loop that the device steers.
  %reversed = func.call @reverse(%looked_up, %n) : (!vector, index) -> !vector
  %grown = scf.while (%v = %reversed) : (!vector) -> !vector {
    %first = tensor.extract %v[%c0] : !vector
    %again = arith.cmpf olt, %first, %scale : f32
    scf.condition(%again) %v : !vector
  } do {
  ^bb0(%v: !vector):
    %twice = arith.addf %v, %v : !vector
    scf.yield %twice : !vector
  }

  // A graph with a conditional node, and on sm_90 tensor maps.
  %zeros = arith.constant dense<0.0> : tensor<128x128xf32>
  %limit = arith.constant 100.0 : f16
  %power = scf.while (%m = %a) : (!matrix) -> !matrix {
    %corner = tensor.extract %m[%c0, %c0] : !matrix
    %again = arith.cmpf olt, %corner, %limit : f16
    scf.condition(%again) %m : !matrix
  } do {
  ^bb0(%m: !matrix):
    %product = linalg.matmul ins(%m, %a : !matrix, !matrix) outs(%zeros : tensor<128x128xf32>)
        -> tensor<128x128xf32>
    %rounded = arith.truncf %product : tensor<128x128xf32> to !matrix
    scf.yield %rounded : !matrix
  }

  // A copy by a kernel, an update in place, and a value that the host reads.
  %head = tensor.extract_slice %a[0, 1] [128, 1] [1, 1] : !matrix to tensor<128xf16>
  %marked = tensor.insert_slice %head into %power[0, 5] [128, 1] [1, 1]
      : tensor<128xf16> into !matrix
  %sum = linalg.add ins(%x, %grown : !vector, !vector) outs(%x : !vector) -> !vector
  %element = tensor.extract %sum[%i] : !vector
  return %sum, %grown, %marked, %element : !vector, !vector, !matrix, f32
}
