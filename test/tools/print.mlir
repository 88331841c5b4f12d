// With no --output, each result is one line.

// RUN: raddle run %s --device reference --input 0.1 | FileCheck %s --match-full-lines
// CHECK:      result 0: f64 = 0.1
// CHECK-NEXT: result 1: tensor<2x2xi1> = [true, false, false, true]
// CHECK-NEXT: result 2: tensor<1xui8> = [200]
// CHECK-NEXT: result 3: tensor<2xbf16> = [-1.5, inf]
// CHECK-NEXT: result 4: tensor<3x0xf32> = []
// CHECK-NEXT: result 5: tensor<17xindex> = [0, 1, 2, 3, ..., 13, 14, 15, 16]

// RUN: rm -f %t.json
// RUN: not raddle run %s --device reference --input 0.1 --stats %t.json > /dev/full 2> %t.errors
// RUN: FileCheck %s --check-prefix FULL < %t.errors
// RUN: not ls %t.json
// FULL: raddle: error: cannot write to standard output: No space left on device

func.func @main(%x: f64) -> (f64, tensor<2x2xi1>, tensor<1xui8>, tensor<2xbf16>, tensor<3x0xf32>,
                             tensor<?xindex>) {
  %flags = arith.constant dense<[[true, false], [false, true]]> : tensor<2x2xi1>
  %signless = arith.constant dense<200> : tensor<1xi8>
  %unsigned = tensor.bitcast %signless : tensor<1xi8> to tensor<1xui8>
  %floats = arith.constant dense<[-1.5, 0x7F80]> : tensor<2xbf16>
  %empty = tensor.empty() : tensor<3x0xf32>
  %c17 = arith.constant 17 : index
  %long = tensor.generate %c17 {
  ^bb0(%i: index):
    tensor.yield %i : index
  } : tensor<?xindex>
  return %x, %flags, %unsigned, %floats, %empty, %long
      : f64, tensor<2x2xi1>, tensor<1xui8>, tensor<2xbf16>, tensor<3x0xf32>, tensor<?xindex>
}
