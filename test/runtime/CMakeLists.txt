raddle_add_tool(raddle-emit raddle-emit.cpp LINK RaddlePipeline)

foreach(name checks everything scale steered swap update)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/Inputs/${name}.mlir)
  add_custom_command(OUTPUT ${name}.so
    COMMAND raddle-emit artifact < ${source} > ${name}.so
    DEPENDS ${source} raddle-emit RaddleTarget)
  list(APPEND artifacts ${name}.so)
endforeach()

# Paths are relative to this build folder, where ctest runs the test.
add_library(RaddleSpyDriver SHARED SpyDriver.cpp)
target_link_libraries(RaddleSpyDriver PUBLIC CUDA::headers ${CMAKE_DL_LIBS})
target_compile_definitions(RaddleSpyDriver PRIVATE RADDLE_SIMULATOR="../../lib/libraddle_sim.so")
add_dependencies(RaddleSpyDriver raddle_sim)

raddle_add_unittest(raddle-runtime-test
  ArtifactTest.cpp CallTest.cpp EnduranceTest.cpp FailureTest.cpp GraphTest.cpp ${artifacts}
  LINK RaddleRuntime RaddleSpyDriver GTest::gmock)
target_compile_definitions(raddle-runtime-test PRIVATE
  RADDLE_ARTIFACTS="."
  RADDLE_SPY="../../lib/libRaddleSpyDriver.so")

# integration/test_runtime.py runs this.
add_executable(raddle-call-from-c ${PROJECT_SOURCE_DIR}/examples/call_from_c.c)
target_link_libraries(raddle-call-from-c PRIVATE RaddleRuntime)
