find_package(CLI11 REQUIRED)

add_subdirectory(io)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(tessera ${sources})
target_compile_definitions(tessera PRIVATE TESSERA_VERSION="${PROJECT_VERSION}")
target_link_libraries(tessera PRIVATE tessera_cli_io tessera_client tessera_server tessera_registry
                                      tessera_devices tessera_quantize CLI11::CLI11)
# Fully optimising CLI11 takes the compiler half a minute. -O0 will not do: the linker would give the
# whole program this file's slow copies of std::string's and std::vector's functions.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O1)
