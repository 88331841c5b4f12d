raddle_add_passes(Bufferize)
raddle_add_library(RaddleBufferize
  Passes.cpp
  LINK RaddleAnalysis RaddleDialect RaddleSimplify)
