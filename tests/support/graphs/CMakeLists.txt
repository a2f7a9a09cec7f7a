tessera_library(test_graphs PUBLIC tessera_runtime GTest::gmock)
