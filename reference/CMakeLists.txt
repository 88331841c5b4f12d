raddle_add_library(RaddleReference
  Access.cpp
  Affine.cpp
  Array.cpp
  Constant.cpp
  Control.cpp
  Decoder.cpp
  Elementwise.cpp
  Float.cpp
  Integer.cpp
  Interpreter.cpp
  LastUses.cpp
  Linalg.cpp
  Memory.cpp
  Prepare.cpp
  Tensor.cpp
  LINK RaddleDialect)
