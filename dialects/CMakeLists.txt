set(LLVM_TARGET_DEFINITIONS Raddle.td)
mlir_tablegen(RaddleDialect.h.inc -gen-dialect-decls -dialect=raddle)
mlir_tablegen(RaddleDialect.cpp.inc -gen-dialect-defs -dialect=raddle)
mlir_tablegen(RaddleOps.h.inc -gen-op-decls)
mlir_tablegen(RaddleOps.cpp.inc -gen-op-defs)
raddle_add_tablegen_target(RaddleDialectIncGen)

raddle_add_library(RaddleDialect GpuTarget.cpp Raddle.cpp)
