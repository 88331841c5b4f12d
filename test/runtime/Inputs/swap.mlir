// Swaps two buffers %n times and returns one, so which is the result is known only at the end.
// Before that, it holds %scratch floats for a moment.
func.func @swap(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %scratch: index) -> memref<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %t = memref.alloc(%scratch) : memref<?xf32>
  memref.dealloc %t : memref<?xf32>
  %nx = memref.dim %x, %c0 : memref<?xf32>
  %ny = memref.dim %y, %c0 : memref<?xf32>
  %a = memref.alloc(%nx) : memref<?xf32>
  %b = memref.alloc(%ny) : memref<?xf32>
  memref.copy %x, %a : memref<?xf32> to memref<?xf32>
  memref.copy %y, %b : memref<?xf32> to memref<?xf32>
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b)
      -> (memref<?xf32>, memref<?xf32>) {
    scf.yield %q, %p : memref<?xf32>, memref<?xf32>
  }
  memref.dealloc %r#1 : memref<?xf32>
  return %r#0 : memref<?xf32>
}
