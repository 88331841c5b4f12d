find_package(Threads REQUIRED)

add_library(raddle_sim SHARED
  driver/Allocations.cpp
  driver/Device.cpp
  driver/Errors.cpp
  driver/Graphs.cpp
  driver/Launches.cpp
  driver/Modules.cpp
  driver/Streams.cpp
  driver/TensorMaps.cpp
  instructions/AsyncCopy.cpp
  instructions/BulkCopy.cpp
  instructions/Collective.cpp
  instructions/Compare.cpp
  instructions/Control.cpp
  instructions/Convert.cpp
  instructions/Decoder.cpp
  instructions/Float.cpp
  instructions/Integer.cpp
  instructions/Layout.cpp
  instructions/LoadStore.cpp
  instructions/Matrix.cpp
  instructions/Mbarrier.cpp
  instructions/Operands.cpp
  instructions/Versions.cpp
  instructions/Wgmma.cpp
  machine/Access.cpp
  machine/Barrier.cpp
  machine/Cluster.cpp
  machine/Kernel.cpp
  machine/Launch.cpp
  machine/Memory.cpp
  machine/Ordering.cpp
  machine/Races.cpp
  machine/Traffic.cpp
  machine/Warp.cpp
  machine/Workers.cpp
  ptx/Lexer.cpp
  ptx/Parser.cpp)
target_link_libraries(raddle_sim PUBLIC CUDA::headers PRIVATE Threads::Threads)

# Whole models run on the simulator, so it is optimized in every build type. Its arithmetic is the
# GPU's: integers wrap, and nothing is fused that the PTX does not fuse.
target_compile_options(raddle_sim PRIVATE
  -O3 -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(raddle_sim PRIVATE -march=x86-64-v3)
endif()

# The library's calls to itself must not reach a real driver, and its threads outlive a dlclose.
target_link_options(raddle_sim PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-Bsymbolic LINKER:-z,defs LINKER:-z,nodelete)
