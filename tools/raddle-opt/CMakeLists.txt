raddle_add_tool(raddle-opt raddle-opt.cpp LINK RaddlePipeline)
