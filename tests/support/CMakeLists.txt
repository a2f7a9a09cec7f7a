tessera_library(test_support PUBLIC tessera_base GTest::gmock)
target_compile_definitions(tessera_test_support PRIVATE TESSERA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Libraries that only some tests need.
file(GLOB libraries CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(library IN LISTS libraries)
  cmake_path(GET library PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
