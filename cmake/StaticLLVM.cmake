# Defines raddle-static: the `raddle` command with MLIR, LLVM and lld inside, for machines that have
# none of them. It relinks the objects of the shared build, and is built only on request.

# LLVM's imported targets all lead to the shared library, so the archives are named directly. The
# linker takes only the members that are needed.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
find_library(RADDLE_STATIC_ZLIB libz.a REQUIRED)
find_library(RADDLE_STATIC_ZSTD libzstd.a REQUIRED)

# lld and MLIR initialize every back end, which would link them all in. Empty initializers for the
# unused ones are found first. Polly serves only link-time optimization, which never runs.
set(unused ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused NVPTX ${LLVM_NATIVE_ARCH})
set(unneeded "void getPollyPluginInfo() { __builtin_trap(); }\n")
foreach(backend ${unused})
  foreach(part Target TargetInfo TargetMC AsmParser AsmPrinter)
    string(APPEND unneeded "extern \"C\" void LLVMInitialize${backend}${part}() {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Unneeded.cpp CONTENT "${unneeded}")

get_property(objects GLOBAL PROPERTY RADDLE_LIBRARIES)
list(APPEND objects RaddleRuntime raddle)
list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:obj.\\0>")

find_package(Threads REQUIRED)
add_executable(raddle-static EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/Unneeded.cpp ${objects})
target_link_libraries(raddle-static PRIVATE
  -Wl,--start-group ${archives} ${RADDLE_LLD_ELF} ${RADDLE_LLD_COMMON} -Wl,--end-group
  ${RADDLE_STATIC_ZLIB} ${RADDLE_STATIC_ZSTD} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(raddle-static PRIVATE LINKER:--gc-sections,--strip-all)
