//===- Passes.td - The passes of Input ---------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_INPUT_PASSES_TD
#define RADDLE_PIPELINE_INPUT_PASSES_TD

include "mlir/Pass/PassBase.td"

def SelectEntryPass : Pass<"raddle-select-entry", "::mlir::ModuleOp"> {
  let summary = "Keep the entry function and what it can reach";
  let description = [{
    The entry is the function that `entry` names, else `@main`, else the only
    public function. It becomes the only public one. Symbols and blocks that it
    cannot reach are dropped before anything is checked.
  }];
  let options = [
    Option<"entry", "entry", "std::string", "", "The name of the entry">
  ];
}

def OrderGraphsPass : Pass<"raddle-order-graphs", "::mlir::ModuleOp"> {
  let summary = "Replace each raddle.graph by its ops, in an order that runs";
  let description = [{
    An op comes after those whose results it uses, from its nested regions too.
    Otherwise the order of the text is kept, side effects included.
  }];
}

def LowerTosaPass : Pass<"raddle-lower-tosa", "::mlir::ModuleOp"> {
  let summary = "Lower TOSA to linalg, tensor, scf and arith";
  let description = [{
    Applies upstream's patterns, and names every op that they do not take. Then
    all integer types become signless; an argument or a result that was unsigned
    gets the attribute `raddle.unsigned`.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::index::IndexDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::raddle::RaddleDialect"];
}

def LowerToCorePass : Pass<"raddle-lower-to-core", "::mlir::ModuleOp"> {
  let summary = "Lower affine, index and other second ways to say a thing";
  let description = [{
    `affine` and `index` ops become `arith` and `scf` ones. `scf.parallel`,
    linalg ops on memrefs, `to_buffer` and `materialize_in_destination` become
    loops. Deallocations go. Sparse and resource constants become dense, but
    for weights: resources of floats or bytes, from 64 KiB.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
}

def InlineCallsPass : Pass<"raddle-inline-calls", "::mlir::ModuleOp"> {
  let summary = "Inline every call, and drop the private functions";
  let description = [{
    A callee of several blocks is wrapped in `scf.execute_region`, so it can
    stand in any region.
  }];
  let dependentDialects = ["::mlir::scf::SCFDialect"];
}

#endif // RADDLE_PIPELINE_INPUT_PASSES_TD
