// DEFINE: %{run} = raddle run %s --device reference --entry

func.func private @grid() -> tensor<2x3xi32> {
  %grid = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  return %grid : tensor<2x3xi32>
}

// RUN: %{run} values_never_change | FileCheck %s --check-prefix VALUES
// Each trip starts from the unchanged tensor, and a reshaped one shares its memory.
// VALUES:      [1, 2, 3, 4, 0, 6]
// VALUES-NEXT: [1, 2, 3, 4, 5, 6]
// VALUES-NEXT: [1, 2, 3, 4, 5, 6]
func.func @values_never_change() -> (tensor<2x3xi32>, tensor<6xi32>, tensor<2x3xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0 : i32
  %grid = call @grid() : () -> tensor<2x3xi32>
  %own = arith.maxsi %grid, %grid : tensor<2x3xi32>
  %flat = tensor.collapse_shape %own [[0, 1]] : tensor<2x3xi32> into tensor<6xi32>
  %last = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %grid) -> tensor<2x3xi32> {
    %changed = tensor.insert %zero into %own[%i, %i] : tensor<2x3xi32>
    scf.yield %changed : tensor<2x3xi32>
  }
  %again = call @grid() : () -> tensor<2x3xi32>
  return %last, %flat, %again : tensor<2x3xi32>, tensor<6xi32>, tensor<2x3xi32>
}

// RUN: %{run} own_source | FileCheck %s --check-prefix OWN
// A tensor that is both read and the destination is read as it was.
// OWN: [3, 2, 1]
func.func @own_source() -> tensor<3xi32> {
  %row = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %own = arith.maxsi %row, %row : tensor<3xi32>
  %reversed = linalg.map outs(%own : tensor<3xi32>) (%old: i32) {
    %i = linalg.index 0 : index
    %j = affine.apply affine_map<(i) -> (2 - i)>(%i)
    %value = scf.execute_region -> i32 {
      %read = tensor.extract %own[%j] : tensor<3xi32>
      scf.yield %read : i32
    }
    linalg.yield %value : i32
  }
  return %reversed : tensor<3xi32>
}

// RUN: %{run} long_loop --input 1000000 | FileCheck %s --check-prefix LONG
// With a copy for each insertion, this would move eight terabytes.
// LONG: [-1, 1, -1, 3, ..., -1, 999997, -1, 999999]
func.func @long_loop(%n: index) -> tensor<?xindex> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %empty = tensor.empty(%n) : tensor<?xindex>
  cf.br ^loop(%c0, %empty : index, tensor<?xindex>)
^loop(%i: index, %before: tensor<?xindex>):
  %odd = arith.index_cast %i : index to i1
  %after = scf.if %odd -> tensor<?xindex> {
    %changed = tensor.insert %i into %before[%i] : tensor<?xindex>
    scf.yield %changed : tensor<?xindex>
  } else {
    scf.yield %before : tensor<?xindex>
  }
  %next = arith.addi %i, %c1 : index
  %more = arith.cmpi slt, %next, %n : index
  cf.cond_br %more, ^loop(%next, %after : index, tensor<?xindex>), ^done
^done:
  return %after : tensor<?xindex>
}

// RUN: %{run} slices --input -1 | FileCheck %s --check-prefix SLICES
// SLICES:      tensor<3xi32> = [6, 5, 4]
// SLICES-NEXT: tensor<3x3xi32> = [0, 1, 2, 2, 3, 12, 5, 6, 22]
func.func @slices(%back: index) -> (tensor<3xi32>, tensor<3x?xi32>) {
  %grid = call @grid() : () -> tensor<2x3xi32>
  %row = tensor.extract_slice %grid[1, 2] [1, 3] [1, %back] : tensor<2x3xi32> to tensor<3xi32>
  %padded = tensor.pad %grid low[1, %back] high[0, 1] {
  ^bb0(%i: index, %j: index):
    %code = affine.apply affine_map<(i, j) -> (i * 10 + j)>(%i, %j)
    %value = arith.index_cast %code : index to i32
    tensor.yield %value : i32
  } : tensor<2x3xi32> to tensor<3x?xi32>
  return %row, %padded : tensor<3xi32>, tensor<3x?xi32>
}

// RUN: %{run} gather_scatter | FileCheck %s --check-prefix GATHER
// GATHER:      tensor<2x2xi32> = [3, 6, 1, 4]
// GATHER-NEXT: tensor<2x3xi32> = [3, 1, 3, 6, 4, 6]
func.func @gather_scatter() -> (tensor<2x2xi32>, tensor<2x3xi32>) {
  %grid = call @grid() : () -> tensor<2x3xi32>
  %from = arith.constant dense<[[2], [0]]> : tensor<2x1xi8>
  %to = arith.constant dense<[[0], [1]]> : tensor<2x1xindex>
  %columns = tensor.gather %grid[%from] gather_dims([1])
      : (tensor<2x3xi32>, tensor<2x1xi8>) -> tensor<2x2xi32>
  %moved = tensor.scatter %columns into %grid[%to] scatter_dims([1]) unique
      : (tensor<2x2xi32>, tensor<2x3xi32>, tensor<2x1xindex>) -> tensor<2x3xi32>
  return %columns, %moved : tensor<2x2xi32>, tensor<2x3xi32>
}

// RUN: %{run} pack | FileCheck %s --check-prefix PACK
// PACK:      [1, 2, 4, 5, 3, 0, 6, 0]
// PACK-NEXT: [1, 2, 3, 4, 5, 6]
func.func @pack() -> (tensor<2x2x2xi32>, tensor<2x3xi32>) {
  %zero = arith.constant 0 : i32
  %grid = call @grid() : () -> tensor<2x3xi32>
  %tiles = tensor.empty() : tensor<2x2x2xi32>
  %packed = linalg.pack %grid padding_value(%zero : i32) outer_dims_perm = [1, 0]
      inner_dims_pos = [1] inner_tiles = [2] into %tiles : tensor<2x3xi32> -> tensor<2x2x2xi32>
  %plain = tensor.empty() : tensor<2x3xi32>
  %back = linalg.unpack %packed outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [2]
      into %plain : tensor<2x2x2xi32> -> tensor<2x3xi32>
  return %packed, %back : tensor<2x2x2xi32>, tensor<2x3xi32>
}

// RUN: %{run} maps | FileCheck %s --check-prefix MAPS
// A map that divides, and one that runs backwards.
// MAPS: [6, 5, 4, 3, 2, 1]
func.func @maps() -> tensor<6xi32> {
  %grid = call @grid() : () -> tensor<2x3xi32>
  %empty = tensor.empty() : tensor<6xi32>
  %flat = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i floordiv 3, i mod 3)>, affine_map<(i) -> (i)>,
                       affine_map<(i) -> (5 - i)>],
      iterator_types = ["parallel"]}
      ins(%grid, %empty : tensor<2x3xi32>, tensor<6xi32>) outs(%empty : tensor<6xi32>) {
  ^bb0(%value: i32, %unused: i32, %old: i32):
    linalg.yield %value : i32
  } -> tensor<6xi32>
  return %flat : tensor<6xi32>
}

// RUN: %{run} memory | FileCheck %s --check-prefix MEMORY
// MEMORY: [1, 7, 3, 4, 14, 6]
!column = memref<2xi32, strided<[3], offset: 1>>
func.func @memory() -> tensor<2x3xi32> {
  %c1 = arith.constant 1 : index
  %seven = arith.constant 7 : i32
  %grid = call @grid() : () -> tensor<2x3xi32>
  %buffer = memref.alloc() : memref<2x3xi32>
  bufferization.materialize_in_destination %grid in writable %buffer
      : (tensor<2x3xi32>, memref<2x3xi32>) -> ()
  %column = memref.subview %buffer[0, 1] [2, 1] [1, 1] : memref<2x3xi32> to !column
  linalg.fill ins(%seven : i32) outs(%column : !column)
  %old = memref.atomic_rmw addi %seven, %column[%c1] : (i32, !column) -> i32
  %result = bufferization.to_tensor %buffer restrict : memref<2x3xi32> to tensor<2x3xi32>
  return %result : tensor<2x3xi32>
}

// RUN: %{run} tosa | FileCheck %s --check-prefix TOSA
// TOSA: tensor<2xi32> = [6, 15]
func.func @tosa() -> tensor<2xi32> {
  %grid = call @grid() : () -> tensor<2x3xi32>
  %sums = tosa.reduce_sum %grid {axis = 1 : i32} : (tensor<2x3xi32>) -> tensor<2x1xi32>
  %shape = tosa.const_shape {values = dense<2> : tensor<1xindex>} : () -> !tosa.shape<1>
  %flat = tosa.reshape %sums, %shape : (tensor<2x1xi32>, !tosa.shape<1>) -> tensor<2xi32>
  return %flat : tensor<2xi32>
}

// RUN: %{run} constants | FileCheck %s --check-prefix CONSTANTS
// CONSTANTS:      [1, -2]
// CONSTANTS-NEXT: [0, 0, 7, 0]
// CONSTANTS-NEXT: [true, false, true]
func.func @constants() -> (tensor<2xf16>, tensor<2x2xi8>, tensor<3xi1>) {
  %resource = arith.constant dense_resource<halves> : tensor<2xf16>
  %sparse = arith.constant sparse<[[1, 0]], [7]> : tensor<2x2xi8>
  %flags = arith.constant dense<[true, false, true]> : tensor<3xi1>
  return %resource, %sparse, %flags : tensor<2xf16>, tensor<2x2xi8>, tensor<3xi1>
}

{-# dialect_resources: {builtin: {halves: "0x02000000003C00C0"}} #-}
