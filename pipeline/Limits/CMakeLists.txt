raddle_add_library(RaddleLimits
  Limits.cpp
  Stack.cpp)
