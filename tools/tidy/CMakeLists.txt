add_library(RaddleTidy MODULE EXCLUDE_FROM_ALL OwnCodeOnly.cpp)
target_compile_options(RaddleTidy PRIVATE -O0)
