find_package(hwy REQUIRED)

tessera_library(runtime PUBLIC tessera_passes tessera_backend PRIVATE hwy::hwy)
