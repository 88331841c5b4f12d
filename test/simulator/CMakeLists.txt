raddle_add_unittest(SimulatorTests
  ArithmeticTest.cpp
  CheckTest.cpp
  ControlTest.cpp
  CounterTest.cpp
  DriverTest.cpp
  Harness.cpp
  HopperTest.cpp
  MatrixTest.cpp
  RaceTest.cpp
  LINK raddle_sim)
