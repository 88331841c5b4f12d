# The C and C++ examples, as a project of their own on top of an installed Raddle:
#
#     cmake --install build --prefix ~/raddle
#     cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=~/raddle
#     cmake --build /tmp/examples

cmake_minimum_required(VERSION 3.25)
project(RaddleExamples LANGUAGES C CXX)

find_package(Raddle 0.1 REQUIRED)

add_executable(call_from_c call_from_c.c)
target_link_libraries(call_from_c PRIVATE Raddle::Runtime)

add_executable(external_sort external_sort.c)
target_link_libraries(external_sort PRIVATE Raddle::Runtime)

add_executable(compile_from_cpp compile_from_cpp.cpp)
target_link_libraries(compile_from_cpp PRIVATE Raddle::Compiler)

foreach(program ${PROJECT_SOURCE_DIR}/saxpy.mlir ${PROJECT_SOURCE_DIR}/external/median.mlir)
  cmake_path(GET program STEM name)
  add_custom_command(OUTPUT ${name}.so DEPENDS ${program}
    COMMAND Raddle::raddle compile ${program} --arch sm_80,sm_90 -o ${name}.so VERBATIM)
  add_custom_target(${name} ALL DEPENDS ${name}.so)
endforeach()
