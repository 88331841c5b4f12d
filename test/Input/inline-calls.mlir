// RUN: raddle-opt %s --raddle-inline-calls --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=func.call --implicit-check-not=private
// When this run fails, MLIR's own inliner has learned to take the callee.
// RUN: mlir-opt %s --inline | FileCheck %s --check-prefix=UPSTREAM

// UPSTREAM: func.call @check

func.func private @check(%p: i1, %q: i1) {
  cf.cond_br %p, ^test, ^done
^test:
  // CHECK: scf.execute_region
  // CHECK: cf.assert {{.*}} loc(callsite({{.*}}:[[@LINE+1]]:3 at {{.*}}:[[@LINE+9]]:5))
  cf.assert %q, "wrong"
  return
^done:
  return
}

func.func @main(%p: i1, %q: i1, %n: index, %step: index) {
  scf.for %i = %step to %n step %step {
    func.call @check(%p, %q) : (i1, i1) -> ()
  }
  return
}
