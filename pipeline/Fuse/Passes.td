//===- Passes.td - The passes of Fuse ----------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_FUSE_PASSES_TD
#define RADDLE_PIPELINE_FUSE_PASSES_TD

include "mlir/Pass/PassBase.td"

def ExpandTensorOpsPass : Pass<"raddle-expand-tensor-ops", "mlir::func::FuncOp"> {
  let summary = "Rewrite tensor ops in terms of a few";
  let description = [{
    Leaves as the only ops that compute tensors `linalg.generic`, `tensor.pad`
    with one value, `tensor.concat`, `tensor.collapse_shape` and
    `tensor.expand_shape`. Views, single elements and insertions stay as they
    are.
  }];
  let dependentDialects = [
    "mlir::affine::AffineDialect", "mlir::arith::ArithDialect",
    "mlir::cf::ControlFlowDialect", "mlir::linalg::LinalgDialect",
    "mlir::math::MathDialect", "mlir::scf::SCFDialect",
    "mlir::tensor::TensorDialect"];
}

def FindScansPass : Pass<"raddle-find-scans", "mlir::func::FuncOp"> {
  let summary = "Turn loops that keep a running value into scans";
  let description = [{
    A loop of the host whose trips each read and write their own slices or
    elements, and work elementwise, becomes one `linalg.generic`: a reduction
    with further outputs that have an element for every trip.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::linalg::LinalgDialect",
    "mlir::scf::SCFDialect", "mlir::tensor::TensorDialect"];
}

def NormalizeGenericsPass : Pass<"raddle-normalize-generics", "mlir::func::FuncOp"> {
  let summary = "Give every `linalg.generic` one regular form";
  let description = [{
    Afterwards a generic has only tensor operands, indexed linearly; its outputs
    are indexed by its parallel loops, each once, and by no other, but for a
    scan's running ones; and its payload makes no tensor. One that cannot be put
    that way becomes loops.

    Outside foralls, a captured scalar that comes from a tensor's element is
    computed in the payload instead, so that the host need not wait for it.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect",
    "mlir::scf::SCFDialect", "mlir::tensor::TensorDialect"];
}

def InsertChecksPass : Pass<"raddle-insert-checks", "mlir::func::FuncOp"> {
  let summary = "Make every run-time check a `cf.assert`";
  let description = [{
    Asserts that shapes which must agree do, and that each index and slice is in
    range, unless that is proved. Later passes take all of it for granted.

    Also replaces `tensor.dim` by the values that extents were made from.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::cf::ControlFlowDialect",
    "mlir::memref::MemRefDialect", "mlir::tensor::TensorDialect"];
}

def NarrowOperandsPass : Pass<"raddle-narrow-operands", "mlir::func::FuncOp"> {
  let summary = "Have products read their operands from before they were widened";
  let description = [{
    Where the operands of a contraction are widened from types that the tensor
    cores take, it reads the narrow tensors and widens their elements itself. So
    does an attention, whose queries and keys also pass their scales on to the
    scores. A narrower float is no longer compared with a constant in f64.
  }];
  let dependentDialects = ["mlir::arith::ArithDialect"];
}

def RelaxSoftmaxPass : Pass<"raddle-relax-softmax", "mlir::func::FuncOp"> {
  let summary = "Use cheaper arithmetic inside softmax";
  let description = [{
    Where `exp(x - max)` is divided by its own sum, lets the exponential be the
    hardware's, and multiplies by one reciprocal for each row.
  }];
  let dependentDialects = ["mlir::arith::ArithDialect"];
}

def SinkLoopsPass : Pass<"raddle-sink-loops", "mlir::func::FuncOp"> {
  let summary = "Move scans and scatters into one kernel";
  let description = [{
    A host loop that works on slices, and in which columns never meet, goes
    inside a forall over the columns. It then takes one launch, and not one for
    each trip.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::tensor::TensorDialect"];
}

def WidenStencilsPass : Pass<"raddle-widen-stencils", "mlir::func::FuncOp"> {
  let summary = "Compute a whole tensor where an update in place would race";
  let description = [{
    A value that is computed from several windows of a tensor and inserted over
    most of it needs a buffer of its own, and a copy back. This pass computes
    the whole new tensor instead, border included, so that a loop can swap two
    buffers.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::linalg::LinalgDialect"];
}

def PackOperandsPass : Pass<"raddle-pack-operands", "mlir::func::FuncOp"> {
  let summary = "Store a large product's operands as tensor cores read them best";
  let description = [{
    An operand whose tiles cannot be copied in aligned 16-byte chunks, such as an
    NCHW image or a matrix with rows of odd length, is first copied to a tensor
    whose tiles can. So is one that has to be converted.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::linalg::LinalgDialect"];
}

def FormFusionsPass : Pass<"raddle-form-fusions", "mlir::func::FuncOp"> {
  let summary = "Group tensor ops into `raddle.fusion` ops";
  let description = [{
    Starts with a kernel for each op, and merges first those whose merging saves
    the most modelled time: a producer with its consumer, a producer copied into
    all its consumers, or two readers of one tensor.

    The destinations that the program named are dropped, but for their memory
    space. A slice of a stored tensor stays outside, where Bufferize can see it.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::tensor::TensorDialect",
    "raddle::RaddleDialect"];
}

def RearrangeConstantsPass : Pass<"raddle-rearrange-constants", "mlir::func::FuncOp"> {
  let summary = "Run the fusions that only rearrange a constant";
  let description = [{
    A fusion that transposes, reshapes, slices or pads a constant with zeros, as
    the packing of weights does, becomes a constant itself.
  }];
  let dependentDialects = ["mlir::arith::ArithDialect"];
}

def VersionFewRowsPass : Pass<"raddle-version-few-rows", "mlir::func::FuncOp"> {
  let summary = "Fuse into a product's weights for calls with few rows";
  let description = [{
    Where a fusion makes only the weights of a product whose rows are dynamic,
    the two become a branch: one fusion for 1 to 16 rows, and both for any other
    number.
  }];
  let dependentDialects = ["mlir::arith::ArithDialect", "mlir::scf::SCFDialect"];
}

#endif // RADDLE_PIPELINE_FUSE_PASSES_TD
