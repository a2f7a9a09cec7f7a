foreach(folder config metrics registry rpc)
  add_subdirectory(${folder})
endforeach()

tessera_library(server PUBLIC tessera_config PRIVATE tessera_rpc)
