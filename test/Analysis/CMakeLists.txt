raddle_add_unittest(raddle-omega-test OmegaTest.cpp LINK RaddleAnalysis)
