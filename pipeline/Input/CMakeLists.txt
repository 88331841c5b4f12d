raddle_add_passes(Input)
raddle_add_library(RaddleInput
  Entry.cpp
  InlineCalls.cpp
  LaterBytecode.cpp
  LowerToCore.cpp
  LowerTosa.cpp
  OrderGraphs.cpp
  Parse.cpp
  Prescan.cpp
  LINK RaddleAnalysis RaddleCheck RaddleDialect RaddleLimits)
