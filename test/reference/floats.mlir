// DEFINE: %{run} = raddle run %s --device reference --entry

// RUN: %{run} extremes | FileCheck %s --check-prefix EXTREMES
// EXTREMES:      [nan, nan, 0, 0, 2]
// EXTREMES-NEXT: [nan, nan, -0, -0, 1]
// EXTREMES-NEXT: [1, 1, {{-?0}}, {{-?0}}, 2]
// EXTREMES-NEXT: [false, false, false, false, true]
// EXTREMES-NEXT: [true, true, true, true, false]
!five = tensor<5xf32>
func.func @extremes() -> (!five, !five, !five, tensor<5xi1>, tensor<5xi1>) {
  %a = arith.constant dense<[0x7FC00000, 1.0, 0.0, -0.0, 1.0]> : !five
  %b = arith.constant dense<[1.0, 0x7FC00000, -0.0, 0.0, 2.0]> : !five
  %0 = arith.maximumf %a, %b : !five
  %1 = arith.minimumf %a, %b : !five
  %2 = arith.maxnumf %a, %b : !five
  %3 = arith.cmpf one, %a, %b : !five
  %4 = arith.cmpf uge, %a, %b : !five
  return %0, %1, %2, %3, %4 : !five, !five, !five, tensor<5xi1>, tensor<5xi1>
}

// RUN: %{run} rounding_modes --input -2049 | FileCheck %s --check-prefix MODES
// -2049 is halfway between two f16 values.
// MODES:      f16 = -2048
// MODES-NEXT: f16 = -2050
// MODES-NEXT: f16 = -2048
// MODES-NEXT: f16 = -2050
func.func @rounding_modes(%x: f32) -> (f16, f16, f16, f16) {
  %0 = arith.truncf %x : f32 to f16
  %1 = arith.truncf %x downward : f32 to f16
  %2 = arith.truncf %x toward_zero : f32 to f16
  %3 = arith.truncf %x to_nearest_away : f32 to f16
  return %0, %1, %2, %3 : f16, f16, f16, f16
}

// RUN: %{run} rounds_once --input 1152921573326323713 | FileCheck %s --check-prefix ONCE
// 2^60 + 2^36 + 1 is just above a tie in f32. By way of f64 it would be the tie, and round down.
// ONCE: i64 = 1152921642045800448
func.func @rounds_once(%x: i64) -> i64 {
  %float = arith.sitofp %x : i64 to f32
  %back = arith.fptosi %float : f32 to i64
  return %back : i64
}

// RUN: %{run} fused --input 4097 | FileCheck %s --check-prefix FUSED
// 4097^2 needs 25 bits, so only math.fma sees its last one.
// FUSED:      f32 = 1
// FUSED-NEXT: f32 = 0
func.func @fused(%x: f32) -> (f32, f32) {
  %rounded = arith.constant -16785408.0 : f32
  %0 = math.fma %x, %x, %rounded : f32
  %square = arith.mulf %x, %x : f32
  %1 = arith.addf %square, %rounded : f32
  return %0, %1 : f32, f32
}

// RUN: %{run} keeps_bits --input 2139095041 | FileCheck %s --check-prefix BITS
// A signalling NaN is not quieted by being moved.
// BITS: i32 = 2139095041
func.func @keeps_bits(%x: i32) -> i32 {
  %float = arith.bitcast %x : i32 to f32
  %tensor = tensor.splat %float : tensor<f32>
  %again = tensor.extract %tensor[] : tensor<f32>
  %back = arith.bitcast %again : f32 to i32
  return %back : i32
}
