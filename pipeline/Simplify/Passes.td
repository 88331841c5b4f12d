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

def FoldFactsPass : Pass<"raddle-fold-facts"> {
  let summary = "Fold what constants, ranges and alignment decide";
  let description = [{
    Solves the sparse facts, which pass through the bodies of `linalg` ops,
    `tensor.generate`, `tensor.pad` and fusions, and through a forall's join.
    Each scalar that they show to be constant becomes a constant, which decides
    branches and removes `cf.assert`s. A minimum, maximum or remainder that
    always returns one operand gives way to it, and signed division of values
    that cannot be negative becomes unsigned. Then runs `raddle-simplify`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def NarrowDivisionsPass : Pass<"raddle-narrow-divisions"> {
  let summary = "Divide in 32 bits where both operands fit";
  let description = [{
    A GPU has no 64-bit divider, and LLVM cannot see the ranges that come from
    loop bounds and from other kernels. An unsigned division or remainder of
    `index` or `i64` values that provably fit 32 bits is done in `i32`. Nothing
    is narrowed because of the size of a tensor alone.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def PrintFactsPass : Pass<"raddle-print-facts"> {
  let summary = "Show the sparse facts as remarks";
  let description = [{
    Emits a remark for each result of each op that has the attribute `show`.
  }];
}

#endif // RADDLE_PIPELINE_SIMPLIFY_PASSES_TD
