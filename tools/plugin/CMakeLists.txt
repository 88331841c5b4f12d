raddle_add_objects(RaddlePlugin Plugin.cpp)
add_library(RaddlePlugin MODULE $<TARGET_OBJECTS:obj.RaddlePlugin>)
target_link_libraries(RaddlePlugin PRIVATE RaddlePipeline)
set_source_files_properties(Plugin.cpp PROPERTIES
  COMPILE_DEFINITIONS RADDLE_VERSION="${PROJECT_VERSION}")
