raddle_add_tool(raddle-emit raddle-emit.cpp LINK RaddleTarget)
