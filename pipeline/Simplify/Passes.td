//===- Passes.td - The passes of Simplify ------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_SIMPLIFY_PASSES_TD
#define RADDLE_PIPELINE_SIMPLIFY_PASSES_TD

include "mlir/Pass/PassBase.td"

def SimplifyPass : Pass<"raddle-simplify"> {
  let summary = "Fold, merge equal ops, and drop what is dead";
  let description = [{
    The part of `canonicalize` and `cse` that is safe and takes linear time, on
    tensors and on memrefs:

    - every op's folder, with scalar constants gathered at the top of their
      function;
    - equal ops without effects become one, in SSACFG and graph regions alike.
      Fusions stay apart, and so do ops that make a tensor without reading one,
      such as `tensor.empty` and `linalg.fill`, since each may become a buffer
      of its own. No tensor enters or leaves a fusion's body;
    - an `scf` op whose condition or bounds are constant gives way to the code
      that runs, and a value that one only passes through is used directly;
    - dead ops, results and loop-carried values go, dead cycles included.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

#endif // RADDLE_PIPELINE_SIMPLIFY_PASSES_TD
