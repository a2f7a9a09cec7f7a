tessera_library(graph PUBLIC tessera_weights)
