// DEFINE: %{run} = raddle run %s --device reference --entry

// RUN: %{run} division | FileCheck %s --check-prefix DIVISION
// DIVISION:      [3, -3, -3, 3, -128]
// DIVISION-NEXT: [3, -4, -4, 3, -128]
// DIVISION-NEXT: [4, -3, -3, 4, -128]
// DIVISION-NEXT: [1, -1, 1, -1, 0]
// DIVISION-NEXT: [3, 124, 0, 0, 0]
// DIVISION-NEXT: [4, 125, 1, 1, 1]
!five = tensor<5xi8>
func.func @division() -> (!five, !five, !five, !five, !five, !five) {
  %a = arith.constant dense<[7, -7, 7, -7, -128]> : !five
  %b = arith.constant dense<[2, 2, -2, -2, -1]> : !five
  %0 = arith.divsi %a, %b : !five
  %1 = arith.floordivsi %a, %b : !five
  %2 = arith.ceildivsi %a, %b : !five
  %3 = arith.remsi %a, %b : !five
  %4 = arith.divui %a, %b : !five
  %5 = arith.ceildivui %a, %b : !five
  return %0, %1, %2, %3, %4, %5 : !five, !five, !five, !five, !five, !five
}

// RUN: %{run} extended --input -56 --input 100 | FileCheck %s --check-prefix EXTENDED
// The first operand is 200 without its sign.
// EXTENDED:      i8 = 44
// EXTENDED-NEXT: i1 = true
// EXTENDED-NEXT: i8 = 32
// EXTENDED-NEXT: i8 = -22
// EXTENDED-NEXT: i8 = 78
func.func @extended(%a: i8, %b: i8) -> (i8, i1, i8, i8, i8) {
  %sum, %carry = arith.addui_extended %a, %b : i8, i1
  %low, %signed = arith.mulsi_extended %a, %b : i8
  %same, %unsigned = arith.mului_extended %a, %b : i8
  return %sum, %carry, %low, %signed, %unsigned : i8, i1, i8, i8, i8
}

// RUN: %{run} bits | FileCheck %s --check-prefix BITS
// BITS:      [16, 12, 0]
// BITS-NEXT: [16, 2, 0]
// BITS-NEXT: [0, 2, 16]
// BITS-NEXT: [1, 1728, -1]
!three = tensor<3xi16>
func.func @bits() -> (!three, !three, !three, !three) {
  %a = arith.constant dense<[0, 12, -1]> : !three
  %n = arith.constant dense<[0, 3, -5]> : !three
  %0 = math.ctlz %a : !three
  %1 = math.cttz %a : !three
  %2 = math.ctpop %a : !three
  %3 = math.ipowi %a, %n : !three
  return %0, %1, %2, %3 : !three, !three, !three, !three
}

// RUN: %{run} odd_widths --input 11 | FileCheck %s --check-prefix ODD
// 11 + 11 is 6 in four bits. True is -1 where it has a sign.
// ODD:      i32 = -5
// ODD-NEXT: i32 = 6
// ODD-NEXT: i32 = -1
func.func @odd_widths(%x: i32) -> (i32, i32, i32) {
  %nibble = arith.trunci %x : i32 to i4
  %0 = arith.extsi %nibble : i4 to i32
  %twice = arith.addi %nibble, %nibble : i4
  %1 = arith.extui %twice : i4 to i32
  %bit = arith.trunci %x : i32 to i1
  %2 = arith.extsi %bit : i1 to i32
  return %0, %1, %2 : i32, i32, i32
}

// RUN: %{run} index_dialect --input -7 | FileCheck %s --check-prefix INDEX
// INDEX:      index = -1
// INDEX-NEXT: i1 = false
// INDEX-NEXT: index = 9223372036854775804
func.func @index_dialect(%x: index) -> (index, i1, index) {
  %width = index.sizeof
  %one = index.constant 1
  %0 = index.floordivs %x, %width
  %1 = index.cmp ult(%x, %one)
  %2 = index.shru %x, %one
  return %0, %1, %2 : index, i1, index
}
