find_package(GTest REQUIRED)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_subdirectory(Analysis)
add_subdirectory(runtime)
add_subdirectory(simulator)
