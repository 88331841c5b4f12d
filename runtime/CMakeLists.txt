find_package(Threads REQUIRED)

add_library(obj.RaddleRuntime OBJECT
  Artifact.cpp
  Call.cpp
  CallMemory.cpp
  Device.cpp
  Driver.cpp
  Error.cpp
  Externals.cpp
  Graphs.cpp
  Imports.cpp
  Mailbox.cpp
  Pool.cpp
  Program.cpp
  Submit.cpp
  Values.cpp)
target_link_libraries(obj.RaddleRuntime PRIVATE CUDA::headers)
set_target_properties(obj.RaddleRuntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

add_library(RaddleRuntime SHARED $<TARGET_OBJECTS:obj.RaddleRuntime>)
target_include_directories(RaddleRuntime INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(RaddleRuntime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(RaddleRuntime PRIVATE LINKER:-z,defs)
set_target_properties(RaddleRuntime PROPERTIES SOVERSION 1)
