# Second builds of the runtime, the simulator and the parsers, with sanitizers. They are made only on
# request: raddle-sanitized-tests for `./dev sanitize`, and raddle-fuzzers for `./dev fuzz-parsers`.

find_package(Threads REQUIRED)

# The fuzzers and the tests share their objects, so these also count edges.
set(address_link -fsanitize=address,undefined)
set(address_compile ${address_link} -fsanitize=fuzzer-no-link -fno-sanitize-recover=all
  -D_GLIBCXX_ASSERTIONS)
set(thread_link -fsanitize=thread)
set(thread_compile ${thread_link})

# add_sanitized_objects(NAME SANITIZER ORIGINAL [SOURCES...]): the object library NAME.SANITIZER,
# from the options of the target ORIGINAL and some of its sources, or else all.
function(add_sanitized_objects name sanitizer original)
  get_target_property(folder ${original} SOURCE_DIR)
  get_target_property(sources ${original} SOURCES)
  if(ARGN)
    set(sources ${ARGN})
  endif()
  list(TRANSFORM sources PREPEND ${folder}/)
  add_library(${name}.${sanitizer} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${name}.${sanitizer} PUBLIC CUDA::headers Threads::Threads ${CMAKE_DL_LIBS})
  # An instrumented loop cannot be vectorized, whatever its pragma asks.
  target_compile_options(${name}.${sanitizer} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_OPTIONS>
    -O1 -gline-tables-only -Wno-pass-failed ${${sanitizer}_compile})
  # The linter would check each file once for each way that it is compiled.
  set_target_properties(${name}.${sanitizer} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

#===------------------------------------------------------------------------===#
# Tests
#===------------------------------------------------------------------------===#

add_custom_target(raddle-sanitized-tests)

# add_sanitized_test(ORIGINAL SANITIZER LIBRARIES...): links the objects of a test once more.
function(add_sanitized_test original sanitizer)
  set(name ${original}.${sanitizer})
  add_executable(${name} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${original}>)
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_link_options(${name} PRIVATE ${${sanitizer}_link})
  add_dependencies(${name} ${original} raddle_sim.${sanitizer})
  add_dependencies(raddle-sanitized-tests ${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 CONFIGURATIONS Sanitize
    WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${sanitizer}/test/runtime)
  set_tests_properties(${name} PROPERTIES LABELS sanitize ENVIRONMENT RADDLE_SANITIZED=1)
endfunction()

foreach(sanitizer address thread)
  add_sanitized_objects(Simulator ${sanitizer} raddle_sim)
  add_sanitized_objects(Runtime ${sanitizer} obj.RaddleRuntime)

  # The runtime's tests find their files by relative paths, so they run in a likeness of the build
  # folder, in which only the simulator is another.
  set(root ${CMAKE_CURRENT_BINARY_DIR}/${sanitizer})
  file(MAKE_DIRECTORY ${root}/lib ${root}/test/runtime)
  get_directory_property(files DIRECTORY ../runtime DEFINITION artifacts)
  list(TRANSFORM files PREPEND test/runtime/)
  foreach(file ${files} lib/libRaddleSpyDriver.so)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/${file} ${root}/${file} SYMBOLIC)
  endforeach()

  add_library(raddle_sim.${sanitizer} SHARED EXCLUDE_FROM_ALL)
  target_link_libraries(raddle_sim.${sanitizer} PRIVATE Simulator.${sanitizer})
  target_link_options(raddle_sim.${sanitizer} PRIVATE
    $<TARGET_PROPERTY:raddle_sim,LINK_OPTIONS> LINKER:-z,undefs)
  set_target_properties(raddle_sim.${sanitizer} PROPERTIES
    OUTPUT_NAME raddle_sim LIBRARY_OUTPUT_DIRECTORY ${root}/lib)

  add_sanitized_test(SimulatorTests ${sanitizer} raddle_sim.${sanitizer})
  add_sanitized_test(raddle-runtime-test ${sanitizer} Runtime.${sanitizer} RaddleSpyDriver)
endforeach()

#===------------------------------------------------------------------------===#
# Fuzzers
#===------------------------------------------------------------------------===#

# fuzz.py takes its seeds from these.
add_custom_target(raddle-fuzzers)
add_dependencies(raddle-fuzzers raddle raddle-runtime-test SimulatorTests)

function(add_fuzzer name source)
  add_executable(raddle-fuzz-${name} EXCLUDE_FROM_ALL ${source})
  target_compile_options(raddle-fuzz-${name} PRIVATE -gline-tables-only ${address_compile})
  target_link_libraries(raddle-fuzz-${name} PRIVATE ${ARGN})
  target_link_options(raddle-fuzz-${name} PRIVATE ${address_link} -fsanitize=fuzzer)
  add_dependencies(raddle-fuzzers raddle-fuzz-${name})
endfunction()

add_sanitized_objects(Npy address obj.RaddleTool Npy.cpp)
add_sanitized_objects(Array address obj.RaddleReference Array.cpp)
add_sanitized_objects(TuningRecord address obj.RaddleSchedule TuningRecord.cpp)

add_fuzzer(artifact ArtifactFuzzer.cpp Runtime.address)
add_fuzzer(npy NpyFuzzer.cpp Npy.address Array.address MLIR LLVM)
add_fuzzer(ptx PtxFuzzer.cpp Simulator.address)
add_fuzzer(tuning TuningFuzzer.cpp TuningRecord.address MLIR LLVM)
