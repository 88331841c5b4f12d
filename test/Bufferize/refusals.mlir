// RUN: raddle-opt %s --raddle-assign-buffers --verify-diagnostics

func.func @outside_a_fusion(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{works on tensors outside a raddle.fusion}}
  %r = arith.negf %x : tensor<4xf32>
  return %r : tensor<4xf32>
}

func.func @captured(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = raddle.fusion outs(%x : tensor<4xf32>) {
    // expected-error @below {{a fusion captures this tensor}}
    raddle.yield %x : tensor<4xf32>
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// expected-error @below {{needs structured control flow}}
func.func @two_blocks() {
  cf.br ^end
^end:
  return
}
