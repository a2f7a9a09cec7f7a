find_package(hwy REQUIRED)

tessera_library(runtime PUBLIC tessera_passes tessera_backend absl::flat_hash_map absl::hash
  PRIVATE hwy::hwy)
