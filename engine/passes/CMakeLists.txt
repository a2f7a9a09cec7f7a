tessera_library(passes PUBLIC tessera_graph)
