raddle_add_tool(raddle
  Arguments.cpp
  Check.cpp
  Command.cpp
  Compile.cpp
  Device.cpp
  Explain.cpp
  Explanation.cpp
  ExplanationPage.cpp
  Npy.cpp
  Outputs.cpp
  Results.cpp
  Run.cpp
  raddle.cpp
  LINK RaddlePipeline RaddleReference RaddleRuntime)
set_source_files_properties(raddle.cpp PROPERTIES
  COMPILE_DEFINITIONS RADDLE_VERSION="${PROJECT_VERSION}")
