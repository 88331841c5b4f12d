add_subdirectory(Analysis)
add_subdirectory(Limits)
add_subdirectory(Simplify)
add_subdirectory(External)
add_subdirectory(Input)
add_subdirectory(Structurize)
add_subdirectory(Check)
add_subdirectory(Fuse)
add_subdirectory(Bufferize)
add_subdirectory(Schedule)
add_subdirectory(Map)
add_subdirectory(Target)

raddle_add_library(RaddlePipeline
  Compiler.cpp
  Pipeline.cpp
  LINK RaddleInput RaddleStructurize RaddleCheck RaddleFuse RaddleBufferize RaddleSchedule
       RaddleMap RaddleTarget RaddleExternal)
