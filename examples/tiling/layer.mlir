// max(a * b, 0), with no tiling of its own. schedule.mlir tiles it:
//
//   mlir-opt-22 examples/tiling/layer.mlir -o tiled.mlir \
//       --transform-preload-library=transform-library-paths=examples/tiling/schedule.mlir \
//       --transform-interpreter
//   raddle run tiled.mlir --random-inputs --verify --kernels
!a = tensor<?x96xf32>
!b = tensor<96x200xf32>
!c = tensor<?x200xf32>
func.func @main(%a: !a, %b: !b) -> !c {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : !a
  %empty = tensor.empty(%m) : !c
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !c) -> !c
  %product = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !c) -> !c
  %result = linalg.map ins(%product : !c) outs(%empty : !c) (%value: f32, %old: f32) {
    %positive = arith.maximumf %value, %zero : f32
    linalg.yield %positive : f32
  }
  return %result : !c
}
