//===- Raddle.td - The raddle dialect and its ops ----------*- tablegen -*-===//

#ifndef RADDLE_DIALECTS_RADDLE_TD
#define RADDLE_DIALECTS_RADDLE_TD

include "mlir/IR/OpBase.td"
include "mlir/IR/RegionKindInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Raddle_Dialect : Dialect {
  let name = "raddle";
  let cppNamespace = "::raddle";
  let summary = "What Raddle needs beyond the upstream dialects";
  let hasOperationAttrVerify = 1;
}

class Raddle_Op<string mnemonic, list<Trait> traits = []>
    : Op<Raddle_Dialect, mnemonic, traits>;

def Raddle_GraphOp : Raddle_Op<"graph", [
    RegionKindInterface, HasOnlyGraphRegion, RecursiveMemoryEffects,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Ops in no order";
  let description = [{
    Holds a graph region: a value may be used above its definition, from nested
    regions too. The ops run in some order that their dependences allow, and a
    cycle is an error.

    ```mlir
    %r = raddle.graph -> f32 {
      %twice = arith.addf %square, %square : f32
      %square = arith.mulf %x, %x : f32
      raddle.yield %twice : f32
    }
    ```
  }];
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`->` type($results)^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Raddle_Storage : AnyTypeOf<[AnyRankedTensor, AnyMemRef]>;

def Raddle_FusionOp : Raddle_Op<"fusion", [
    AttrSizedOperandSegments, DestinationStyleOpInterface,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    RecursiveMemoryEffects, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Tensor work that runs as one kernel, or one cooperative step";
  let description = [{
    The body computes tensors from the inputs, which are its arguments, and from
    scalars that it captures. Only what it yields is stored.

    Inputs are only read. Outputs are only written, and written whole, so any
    buffer of the right shape can serve as one. `may_overwrite` lists the pairs
    `[input, output]` that may be the very same window of a buffer; any other
    overlap of the two is a race. `extents` gives the dynamic extents of the
    inputs and then of the outputs, equal ones by the same value.

    All reductions in the body have the same loops. An output has an element
    for each element of their results or, if `unreduced` lists it, for each
    point of their loops; of their results it needs only those of its own row.
    With no reduction, all outputs have as many elements.

    A tensor output has a result, and a memref output has none. The body is the
    same in both cases.

    ```mlir
    %r = raddle.fusion ins(%x : tensor<?xf32>) outs(%empty : tensor<?xf32>)
        extents(%n, %n) attributes {may_overwrite = [[0, 0]]} {
    ^bb0(%a: tensor<?xf32>):
      %squares = linalg.generic ...
      raddle.yield %squares : tensor<?xf32>
    } -> tensor<?xf32>
    ```
  }];
  let arguments = (ins
    Variadic<Raddle_Storage>:$inputs,
    Variadic<Raddle_Storage>:$outputs,
    Variadic<Index>:$extents,
    OptionalAttr<TypedArrayAttrBase<I64ArrayAttr, "pairs">>:$may_overwrite,
    OptionalAttr<DenseI64ArrayAttr>:$unreduced);
  let builders = [
    OpBuilder<(ins "::mlir::TypeRange":$types, "::mlir::ValueRange":$inputs,
                   "::mlir::ValueRange":$outputs, "::mlir::ValueRange":$extents,
                   "::mlir::ArrayAttr":$mayOverwrite), [{
      build($_builder, $_state, types, inputs, outputs, extents, mayOverwrite,
            /*unreduced=*/nullptr);
    }]>];
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`outs` `(` $outputs^ `:` type($outputs) `)`)?
    (`extents` `(` $extents^ `)`)? attr-dict-with-keyword $region
    (`->` type($results)^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() {
      return getOutputsMutable();
    }

    /// Returns the values that the body yields, one for each output.
    ::mlir::OperandRange getYielded();

    /// Returns the extents of an input or an output.
    ::llvm::SmallVector<::mlir::OpFoldResult>
    getMixedExtents(::mlir::OpOperand &operand);

    /// Returns true if `output` may be the same window of a buffer as `input`.
    bool mayOverwrite(::mlir::OpOperand &input, ::mlir::OpOperand &output);
  }];
  let hasRegionVerifier = 1;
}

def Raddle_YieldOp : Raddle_Op<"yield", [
    Pure, ReturnLike, Terminator, ParentOneOf<["ConditionalOp", "FusionOp", "GraphOp"]>]> {
  let summary = "Ends a fusion, a graph or the body of a conditional";
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, {}); }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Raddle_CountCopyOp : Raddle_Op<"count_copy"> {
  let summary = "Adds to the `copy_bytes` statistic";
  let description = [{
    Stands before a launch that does nothing but copy, which the runtime cannot
    tell from any other.
  }];
  let arguments = (ins Index:$bytes);
  let assemblyFormat = "$bytes attr-dict";
}

def Raddle_CopyCounterOp : Raddle_Op<"copy_counter", [Pure]> {
  let summary = "On the host: where a kernel may add to `copy_bytes`";
  let description = [{
    For copies of which only the device knows. Its address is 0 if nobody will
    read the statistic.
  }];
  let results = (outs MemRefRankOf<[Index], [0]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Raddle_ConditionalKind : StringBasedAttr<
    CPred<[{::llvm::is_contained({"while", "if", "switch"},
               ::llvm::dyn_cast<::mlir::StringAttr>($_self)
                   ? ::llvm::cast<::mlir::StringAttr>($_self).getValue() : "")}]>,
    "while, if or switch">;

def Raddle_ConditionalOp : Raddle_Op<"conditional", [
    NoRegionArguments, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "A loop or a branch over launches, which the device steers";
  let description = [{
    The host goes once through each body, whose launches and copies are recorded
    as the body of a conditional node in a CUDA graph. A body neither allocates
    nor loads. Which bodies run depends on what kernels have left in `selector`:

    - `"while"`: the one body, for as long as it is not 0;
    - `"if"`: the first if it is not 0, and else the second, if there is one;
    - `"switch"`: the one of that number, if there is one.

    Once the lowest bit of `signal` is set, the selector counts as 0.
  }];
  let arguments = (ins
    Raddle_ConditionalKind:$kind,
    MemRefRankOf<[I32], [0]>:$selector, MemRefRankOf<[I64], [0]>:$signal);
  let regions = (region VariadicRegion<SizedRegion<1>>:$bodies);
  let assemblyFormat = [{
    $kind $selector `,` $signal attr-dict `:` type(operands) $bodies
  }];
  let hasVerifier = 1;
}

def Raddle_OpenOp : Raddle_Op<"open"> {
  let summary = "Begins a conditional whose bodies are inline";
  let description = [{
    What a `raddle.conditional` becomes when regions give way to branches. Each
    body follows, up to a `raddle.end_body`.
  }];
  let arguments = (ins
    Raddle_ConditionalKind:$kind, I64Attr:$num_bodies,
    MemRefRankOf<[I32], [0]>:$selector, MemRefRankOf<[I64], [0]>:$signal);
  let assemblyFormat = [{
    $kind `(` $num_bodies `)` $selector `,` $signal attr-dict `:` type(operands)
  }];
}

def Raddle_EndBodyOp : Raddle_Op<"end_body"> {
  let summary = "Ends a body of the innermost `raddle.open`";
  let assemblyFormat = "attr-dict";
}

def Raddle_ExternalCallOp : Raddle_Op<"external_call", [
    AttrSizedOperandSegments]> {
  let summary = "On the host: calls a C function that the runtime was given";
  let description = [{
    What becomes of a call to a function that is marked `raddle.external`. On
    tensors it has results, whose dynamic extents are the last of its inputs.
    On dense buffers it writes its outputs instead. Its effects are unknown, so
    it runs as often as the program says, and on the host.

    ```mlir
    %r = raddle.external_call "sort"(%x, %n : tensor<?xf32>, index)
        -> tensor<?xf32>
    ```
  }];
  let arguments = (ins
    StrAttr:$callee, Variadic<AnyType>:$inputs, Variadic<AnyMemRef>:$outputs);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $callee `(` ($inputs^ `:` type($inputs))? `)`
    (`outs` `(` $outputs^ `:` type($outputs) `)`)? attr-dict
    (`->` type($results)^)?
  }];
}

def Raddle_MultiprocessorsOp : Raddle_Op<"multiprocessors", [Pure]> {
  let summary = "On the host: how many multiprocessors the GPU has";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Raddle_TensorMapOp : Raddle_Op<"tensor_map", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Describes matrices in a buffer to the tensor memory accelerator";
  let description = [{
    A matrix has `lines` lines of `length` elements, each `stride` elements
    after the one before. A bulk copy moves a box of it, which is swizzled in
    shared memory by the bytes of one of its lines. The copy's coordinates are
    the place in a line, the line, and where the matrix begins in `buffer`, in
    units of 16 bytes. So one map serves a batch in any layout.

    The op stands in a kernel, for all the copies that use it: they read the
    buffer, or with `writes`, write it. Its operands must be values of the host,
    where the map is encoded. The result is the address of a kernel parameter.

    ```mlir
    %map = raddle.tensor_map %buffer(%lines, %length) stride %stride
        box(128, 64) : memref<?xf16> -> !llvm.ptr
    ```
  }];
  let arguments = (ins
    MemRefRankOf<[AnyType], [1]>:$buffer,
    Index:$lines, Index:$length, Index:$stride,
    I64Attr:$box_lines, I64Attr:$box_length, UnitAttr:$writes);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $buffer `(` $lines `,` $length `)` `stride` $stride
    `box` `(` $box_lines `,` $box_length `)` (`writes` $writes^)? attr-dict
    `:` type($buffer) `->` type($result)
  }];
}

#endif // RADDLE_DIALECTS_RADDLE_TD
