//===- Passes.td - The passes of Check ---------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_CHECK_PASSES_TD
#define RADDLE_PIPELINE_CHECK_PASSES_TD

include "mlir/Pass/PassBase.td"

def CheckPreconditionsPass
    : Pass<"raddle-check-preconditions", "::mlir::ModuleOp"> {
  let summary = "Report everything that the later stages cannot take";
  let description = [{
    Changes nothing. Reports each violation at its source line, with a note on
    how to mend it, and then fails: ops and types outside the input language,
    calls and graphs that remain, regions of several blocks, `to_tensor` without
    `restrict`, memory spaces that disagree, and constant indices out of bounds.
  }];
}

def CheckLanguagePass : Pass<"raddle-check-language", "::mlir::ModuleOp"> {
  let summary = "Refuse a program that is outside the input language";
  let description = [{
    Changes nothing. Fails on a foreign op or type, a call with no body,
    recursion, a cycle in a graph, or `to_tensor` without `restrict`. Such a
    program never reaches `raddle-check-preconditions`, so those of its rules
    that make sense before lowering are applied here too, and one run still
    reports everything.
  }];
}

def CheckForallsPass : Pass<"raddle-check-foralls", "::mlir::ModuleOp"> {
  let summary = "Refuses foralls that cannot be kernels";
  let description = [{
    Reports iterations that provably write the same element, workgroup buffers
    that do not fit the target or stand outside any forall, and mappings that
    the hardware has no place for, such as blocks inside a thread. It changes
    nothing.
  }];
}

#endif // RADDLE_PIPELINE_CHECK_PASSES_TD
