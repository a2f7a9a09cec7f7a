find_package(Boost REQUIRED CONFIG)
find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)

tessera_library(metrics PUBLIC tessera_base PRIVATE Boost::headers ${PROMETHEUS_LIBRARY})
