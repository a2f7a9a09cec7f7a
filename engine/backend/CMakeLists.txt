add_library(tessera_backend INTERFACE)
target_link_libraries(tessera_backend INTERFACE tessera_graph)

foreach(folder cpu cuda)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
