find_package(ZLIB REQUIRED)
find_library(RADDLE_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(RADDLE_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(RADDLE_ZSTD zstd REQUIRED)

raddle_add_passes(Target)
raddle_add_library(RaddleTarget
  AnnotateParameters.cpp
  ApplyAbi.cpp
  Artifact.cpp
  Backend.cpp
  BatchReads.cpp
  Buffers.cpp
  ConstantData.cpp
  ConvertToLlvm.cpp
  Description.cpp
  DeviceBackend.cpp
  ExpandArithmetic.cpp
  HostAbi.cpp
  HostBackend.cpp
  KernelAbi.cpp
  LowerControlFlow.cpp
  MergeKernels.cpp
  NumberChecks.cpp
  Process.cpp
  Support.cpp
  Workarounds.cpp
  LINK RaddleAnalysis RaddleDialect RaddleLimits)
target_link_libraries(RaddleTarget
  PRIVATE ${RADDLE_LLD_ELF} ${RADDLE_LLD_COMMON} ZLIB::ZLIB ${RADDLE_ZSTD})
target_link_options(RaddleTarget PRIVATE LINKER:--exclude-libs,ALL)
set_source_files_properties(DeviceBackend.cpp PROPERTIES COMPILE_DEFINITIONS
  "RADDLE_DEFAULT_PTXAS=\"${RADDLE_PTXAS}\";RADDLE_DEFAULT_LIBDEVICE=\"${RADDLE_LIBDEVICE}\"")
