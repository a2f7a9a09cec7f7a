find_package(hwy REQUIRED)

tessera_test(runtime tessera_runtime tessera_weights tessera_cpu hwy::hwy)
