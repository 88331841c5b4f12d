find_package(GTest REQUIRED)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_subdirectory(Analysis)
add_subdirectory(Limits)
add_subdirectory(runtime)
add_subdirectory(simulator)
add_subdirectory(sanitizers)

# integration/installed builds these as a user does. Here they are built for the linter.
add_executable(raddle-external-sort ${PROJECT_SOURCE_DIR}/examples/external_sort.c)
target_link_libraries(raddle-external-sort PRIVATE RaddleRuntime)
raddle_add_objects(Examples ${PROJECT_SOURCE_DIR}/examples/compile_from_cpp.cpp)
