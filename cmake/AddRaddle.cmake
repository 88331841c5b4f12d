# Finds MLIR, and defines the functions that declare Raddle's libraries, tools and tests.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Raddle needs MLIR 22, but ${MLIR_DIR} is ${LLVM_PACKAGE_VERSION}")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# Generated headers count as system headers: their warnings are not ours to mend.
include_directories(SYSTEM ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} ${PROJECT_BINARY_DIR})
add_custom_target(RaddleIncGen)

# MLIR's headers take most of a file's compile time, so they are compiled once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(RaddlePrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_precompile_headers(RaddlePrecompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/MLIR.h)
target_compile_options(RaddlePrecompiled PRIVATE "SHELL:-Xclang -fno-pch-timestamp")

# Makes the files of the preceding mlir_tablegen() calls before any source is compiled.
function(raddle_add_tablegen_target name)
  add_public_tablegen_target(${name})
  add_dependencies(RaddleIncGen ${name})
endfunction()

# Generates Passes.h.inc from this folder's Passes.td.
function(raddle_add_passes stage)
  set(LLVM_TARGET_DEFINITIONS Passes.td)
  mlir_tablegen(Passes.h.inc -gen-pass-decls -name Raddle${stage})
  raddle_add_tablegen_target(Raddle${stage}PassesIncGen)
endfunction()

# Compiles sources that use MLIR into the object library obj.NAME, which both the shared and the
# static link use.
function(raddle_add_objects name)
  add_library(obj.${name} OBJECT ${ARGN})
  target_precompile_headers(obj.${name} REUSE_FROM RaddlePrecompiled)
  add_dependencies(obj.${name} RaddleIncGen)
endfunction()

# raddle_add_library(NAME SOURCES... [LINK LIBRARIES...]): a shared library on top of libMLIR.
function(raddle_add_library name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  raddle_add_objects(${name} ${ARG_UNPARSED_ARGUMENTS})
  add_library(${name} SHARED $<TARGET_OBJECTS:obj.${name}>)
  target_link_libraries(${name} PUBLIC ${ARG_LINK} MLIR LLVM)
  target_link_options(${name} PRIVATE LINKER:-z,defs)
  set_property(GLOBAL APPEND PROPERTY RADDLE_LIBRARIES ${name})
endfunction()

# raddle_add_tool(NAME SOURCES... [LINK LIBRARIES...]): a command on top of libMLIR.
function(raddle_add_tool name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  raddle_add_objects(${name} ${ARG_UNPARSED_ARGUMENTS})
  add_executable(${name} $<TARGET_OBJECTS:obj.${name}>)
  target_link_libraries(${name} PRIVATE ${ARG_LINK} MLIR LLVM)
endfunction()

# raddle_add_unittest(NAME SOURCES... [LINK LIBRARIES...]): a GoogleTest program that ctest runs.
function(raddle_add_unittest name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()
