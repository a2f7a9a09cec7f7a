tessera_library(models PUBLIC tessera_graph PRIVATE tessera_layers)
