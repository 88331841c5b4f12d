# What `cmake --install` installs, for find_package(Raddle). The component Runtime is all that a
# machine needs to run artifacts; it has no LLVM.

include(CMakePackageConfigHelpers)
# The command finds its libraries in ../lib.
set(CMAKE_INSTALL_LIBDIR lib)
set(package lib/cmake/Raddle)

set_target_properties(RaddleRuntime PROPERTIES EXPORT_NAME Runtime)
install(TARGETS RaddleRuntime EXPORT RaddleRuntimeTargets COMPONENT Runtime
  INCLUDES DESTINATION include)
install(TARGETS raddle_sim COMPONENT Runtime)
install(FILES runtime/raddle.h simulator/raddle_sim.h DESTINATION include COMPONENT Runtime)
install(EXPORT RaddleRuntimeTargets NAMESPACE Raddle:: DESTINATION ${package} COMPONENT Runtime)

get_property(libraries GLOBAL PROPERTY RADDLE_LIBRARIES)
set_target_properties(${libraries} RaddlePlugin raddle-opt PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib;${LLVM_LIBRARY_DIR}")
set_target_properties(RaddlePipeline PROPERTIES EXPORT_NAME Compiler)
set_target_properties(RaddlePlugin PROPERTIES EXPORT_NAME Plugin)
target_compile_features(RaddlePipeline INTERFACE cxx_std_20)
target_include_directories(RaddlePipeline SYSTEM INTERFACE
  "$<INSTALL_INTERFACE:include/raddle>" "$<INSTALL_INTERFACE:${MLIR_INCLUDE_DIRS}>")
install(TARGETS ${libraries} RaddlePlugin raddle raddle-opt EXPORT RaddleCompilerTargets
  COMPONENT Compiler LIBRARY DESTINATION lib COMPONENT Compiler)
install(EXPORT RaddleCompilerTargets NAMESPACE Raddle:: DESTINATION ${package} COMPONENT Compiler)
foreach(header Compiler.h Options.def Options.h Pipeline.h Target/Artifact.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES pipeline/${header} DESTINATION include/raddle/pipeline/${folder} COMPONENT Compiler)
endforeach()
install(FILES dialects/GpuTarget.h dialects/Raddle.h
  ${PROJECT_BINARY_DIR}/dialects/RaddleDialect.h.inc ${PROJECT_BINARY_DIR}/dialects/RaddleOps.h.inc
  DESTINATION include/raddle/dialects COMPONENT Compiler)

configure_file(cmake/RaddleConfig.cmake.in RaddleConfig.cmake @ONLY)
write_basic_package_version_file(RaddleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/RaddleConfig.cmake ${PROJECT_BINARY_DIR}/RaddleConfigVersion.cmake
  DESTINATION ${package} COMPONENT Runtime)
