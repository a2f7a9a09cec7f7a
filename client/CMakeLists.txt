tessera_library(client PUBLIC tessera_proto)
