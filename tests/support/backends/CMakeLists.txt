tessera_library(test_backends PUBLIC tessera_backend GTest::gtest
  PRIVATE tessera_cpu tessera_cuda tessera_emulator)
