// Tiles layer.mlir: 32 x 64 results for a block, and 4 x 2 of the product for a thread.
// The fill and the maximum get no threads here, so Raddle spreads them over the block.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %fill = transform.structured.match ops{["linalg.fill"]} in %root
        : (!transform.any_op) -> !transform.any_op
    %matmul = transform.structured.match ops{["linalg.matmul"]} in %root
        : (!transform.any_op) -> !transform.any_op
    %maximum = transform.structured.match ops{["linalg.map"]} in %root
        : (!transform.any_op) -> !transform.any_op

    %tile, %blocks = transform.structured.tile_using_forall %maximum tile_sizes [32, 64]
        (mapping = [#gpu.block<y>, #gpu.block<x>])
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %product, %with_product = transform.structured.fuse_into_containing_op %matmul into %blocks
        : (!transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)
    %zeros, %with_zeros = transform.structured.fuse_into_containing_op %fill into %with_product
        : (!transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)

    %patch, %threads = transform.structured.tile_using_forall %product tile_sizes [4, 2]
        (mapping = [#gpu.thread<y>, #gpu.thread<x>])
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
