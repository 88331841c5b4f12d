find_package(GTest REQUIRED)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_subdirectory(Analysis)
add_subdirectory(runtime)
add_subdirectory(simulator)

# integration/installed builds it as a user does. Here it is built for the linter.
raddle_add_objects(Examples ${PROJECT_SOURCE_DIR}/examples/compile_from_cpp.cpp)
