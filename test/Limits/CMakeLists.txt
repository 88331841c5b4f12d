raddle_add_tool(raddle-compiler-test CompilerTest.cpp LINK RaddlePipeline GTest::gtest_main)
target_link_libraries(obj.raddle-compiler-test PRIVATE GTest::gtest)
add_test(NAME raddle-compiler-test COMMAND raddle-compiler-test --gtest_brief=1)
