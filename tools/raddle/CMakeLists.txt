raddle_add_library(RaddleTool
  Arguments.cpp
  Check.cpp
  Command.cpp
  Compile.cpp
  Device.cpp
  Explain.cpp
  Explanation.cpp
  ExplanationPage.cpp
  Library.cpp
  Npy.cpp
  Outputs.cpp
  Results.cpp
  Run.cpp
  Stopwatch.cpp
  Trial.cpp
  Tune.cpp
  LINK RaddlePipeline RaddleReference RaddleRuntime)
target_link_libraries(obj.RaddleTool PRIVATE CUDA::headers)
set_source_files_properties(Library.cpp PROPERTIES
  COMPILE_DEFINITIONS RADDLE_VERSION="${PROJECT_VERSION}")

# It needs nothing of LLVM itself, so it also runs on the bundle's library.
add_executable(raddle raddle.cpp)
target_link_libraries(raddle PRIVATE $<TARGET_FILE:RaddleTool>)
add_dependencies(raddle RaddleTool)
set_target_properties(raddle PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
