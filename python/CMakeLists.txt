# The package `raddle`. In a development build, build/python holds it, for PYTHONPATH. Under pip it
# is installed into the wheel, with the bundle.

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_BINARY_DIR}/venv)
  set(Python_EXECUTABLE ${PROJECT_BINARY_DIR}/venv/bin/python)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE installed OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# pip installs it in a new place for each build, which would make each compile everything again.
cmake_path(GET installed PARENT_PATH installed)
set(nanobind_DIR ${PROJECT_BINARY_DIR}/nanobind/cmake)
file(COPY ${installed}/ DESTINATION ${PROJECT_BINARY_DIR}/nanobind)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(raddle-native NB_DOMAIN raddle NB_SUPPRESS_WARNINGS NOMINSIZE STABLE_ABI
  native/Artifact.cpp
  native/Compiler.cpp
  native/Device.cpp
  native/Dlpack.cpp
  native/Externals.cpp
  native/Native.cpp
  native/Program.cpp
  native/Values.cpp)
set(package ${CMAKE_CURRENT_BINARY_DIR}/raddle)
set_target_properties(raddle-native PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/lib)
target_link_libraries(raddle-native PRIVATE ${CMAKE_DL_LIBS})

if(RADDLE_BUNDLE)
  target_link_libraries(raddle-native PRIVATE
    ${RADDLE_BUNDLE}/lib/libRaddleTool.so ${RADDLE_BUNDLE}/lib/libRaddleRuntime.so.1)
else()
  target_link_libraries(raddle-native PRIVATE $<TARGET_FILE:RaddleTool> RaddleRuntime)
  add_dependencies(raddle-native RaddleTool)
  set(RADDLE_BUNDLE ${PROJECT_BINARY_DIR}/bundle)
endif()

if(SKBUILD)
  if(TARGET raddle-bundle)
    add_dependencies(raddle-native raddle-bundle)
  endif()
  install(TARGETS raddle-native DESTINATION raddle)
  install(DIRECTORY ${RADDLE_BUNDLE}/ DESTINATION raddle USE_SOURCE_PERMISSIONS)
  install(FILES _raddle_command.py DESTINATION .)
  install(FILES ${PROJECT_SOURCE_DIR}/runtime/raddle.h DESTINATION raddle/include)
  return()
endif()

# Links, so that an edit to a Python file needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS raddle/*.py raddle/torch)
foreach(path ${sources} ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
add_custom_target(raddle-python DEPENDS raddle-native raddle raddle_sim)
