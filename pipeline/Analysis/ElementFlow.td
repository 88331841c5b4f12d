//===- ElementFlow.td - How an op passes elements on -------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ELEMENTFLOW_TD
#define RADDLE_PIPELINE_ANALYSIS_ELEMENTFLOW_TD

include "mlir/IR/OpBase.td"

def ElementFlowOpInterface : OpInterface<"ElementFlowOpInterface"> {
  let cppNamespace = "::raddle";
  let description = [{
    For an op that passes scalars or the elements of tensors on unchanged: from
    its operands into its regions, and from either to its results. Whatever is
    true of all that flows into a value is then true of all its elements, in any
    `ElementAnalysis`.

    A result or region argument that the op says nothing about is unknown. For
    one that it does name, it must name every source.
  }];
  let methods = [
    InterfaceMethod<"Adds what the op passes on to `flows`.", "void",
                    "getElementFlows", (ins "::raddle::ElementFlows &":$flows)>
  ];
}

#endif // RADDLE_PIPELINE_ANALYSIS_ELEMENTFLOW_TD
