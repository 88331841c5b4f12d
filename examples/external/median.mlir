// The median of a vector's magnitudes. Raddle makes a kernel for the magnitudes, and calls the
// function that was registered as "sort"; see ../external_sort.c.

!vector = tensor<?xf32>

// The last argument is the extent of the result.
func.func private @sort(!vector, index) -> !vector attributes {raddle.external}

func.func @main(%x: !vector) -> f32 {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %length = tensor.dim %x, %c0 : !vector
  %magnitudes = math.absf %x : !vector
  %sorted = func.call @sort(%magnitudes, %length) : (!vector, index) -> !vector
  %middle = arith.divui %length, %c2 : index
  %median = tensor.extract %sorted[%middle] : !vector
  return %median : f32
}
