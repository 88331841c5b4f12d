raddle_add_passes(External)
raddle_add_library(RaddleExternal
  External.cpp
  LINK RaddleDialect)
