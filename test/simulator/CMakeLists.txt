raddle_add_unittest(SimulatorTests
  ArithmeticTest.cpp
  CheckTest.cpp
  ControlTest.cpp
  CounterTest.cpp
  DriverTest.cpp
  Harness.cpp
  HopperTest.cpp
  MatrixTest.cpp
  ParserTest.cpp
  RaceTest.cpp
  StreamTest.cpp
  LINK raddle_sim)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME SimulatorNvccKernels
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/nvcc/check.py $<TARGET_FILE:raddle_sim>)
