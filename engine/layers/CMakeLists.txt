tessera_library(layers PUBLIC tessera_graph)
