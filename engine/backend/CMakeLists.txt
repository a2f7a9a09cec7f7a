add_library(tessera_backend INTERFACE)
target_link_libraries(tessera_backend INTERFACE tessera_graph)

add_subdirectory(cpu)
add_subdirectory(cuda)
