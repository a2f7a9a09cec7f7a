find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(support)

# Every other folder with a CMakeLists.txt is one program.
file(GLOB programs CONFIGURE_DEPENDS engine/*/CMakeLists.txt server/scheduler/CMakeLists.txt
     benchmarks/CMakeLists.txt)
if(TESSERA_SERVER)
  file(GLOB served CONFIGURE_DEPENDS server/*/CMakeLists.txt client/CMakeLists.txt
       cli/CMakeLists.txt e2e/CMakeLists.txt)
  list(APPEND programs ${served})
  list(REMOVE_DUPLICATES programs)
endif()
foreach(program IN LISTS programs)
  cmake_path(GET program PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
