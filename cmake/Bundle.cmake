# Defines raddle-bundle, which fills build/bundle with what the wheel and the GPU kit hold: Raddle
# for a machine that has no LLVM. It relinks the objects of the shared build, and is built only on
# request.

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
list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:obj.\\0>")

# It takes the place of libRaddleTool, with LLVM inside and hidden: PyTorch, Triton and torch-mlir
# may each have their own in the same process.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/bundle.map
  CONTENT "{ global: _ZN6raddle7library*; local: *; };\n")
find_package(Threads REQUIRED)
add_library(BundledTool SHARED EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/Unneeded.cpp ${objects})
target_link_libraries(BundledTool PRIVATE RaddleRuntime
  -Wl,--start-group ${archives} ${RADDLE_LLD_ELF} ${RADDLE_LLD_COMMON} -Wl,--end-group
  ${RADDLE_STATIC_ZLIB} ${RADDLE_STATIC_ZSTD} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(BundledTool PRIVATE
  LINKER:--gc-sections,-z,defs,-soname,libRaddleTool.so
  LINKER:--version-script=${PROJECT_BINARY_DIR}/bundle.map)
set_target_properties(BundledTool PROPERTIES
  NO_SONAME ON BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

set(bundle ${PROJECT_BINARY_DIR}/bundle)
file(MAKE_DIRECTORY ${bundle}/bin ${bundle}/lib)
add_custom_target(raddle-bundle)
function(raddle_bundle target path)
  add_custom_command(OUTPUT ${bundle}/${path} DEPENDS ${target}
    COMMAND ${CMAKE_STRIP} -o ${bundle}/${path} $<TARGET_FILE:${target}>)
  target_sources(raddle-bundle PRIVATE ${bundle}/${path})
endfunction()
raddle_bundle(raddle bin/raddle)
raddle_bundle(BundledTool lib/libRaddleTool.so)
raddle_bundle(RaddleRuntime lib/libRaddleRuntime.so.1)
raddle_bundle(raddle_sim lib/libraddle_sim.so)
