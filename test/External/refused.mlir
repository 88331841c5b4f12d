// RUN: raddle-opt %s --split-input-file --verify-diagnostics --raddle-input --raddle-check

// expected-error @+2 {{the dynamic extents of this external function's results are not given}}
// expected-note @+1 {{an index for each '?' in its results, here 1}}
func.func private @sort(tensor<?xf32>) -> tensor<?xf32> attributes {raddle.external}
// expected-error @+2 {{an external function cannot return f32}}
// expected-note @+1 {{return a tensor of rank 0}}
func.func private @sum(tensor<?xf32>) -> f32 attributes {raddle.external}
// expected-error @+2 {{an external function cannot have a body}}
// expected-note @+1 {{remove the body}}
func.func private @both() attributes {raddle.external} { return }

func.func @main(%x: tensor<?xf32>) -> f32 {
  func.call @both() : () -> ()
  %sorted = func.call @sort(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %sum = func.call @sum(%sorted) : (tensor<?xf32>) -> f32
  return %sum : f32
}

// -----

func.func private @note(index) attributes {raddle.external}

func.func @main() {
  scf.forall (%i) in (4) {
    // expected-error @+2 {{the external function 'note' is called inside 'scf.forall'}}
    // expected-note @+1 {{it runs on the host}}
    func.call @note(%i) : (index) -> ()
  }
  return
}
