find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)

tessera_library(metrics PUBLIC tessera_base PRIVATE ${PROMETHEUS_LIBRARY} ${CIVETWEB_LIBRARY})
