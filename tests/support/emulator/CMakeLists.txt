# For code that is written against the stand-ins for the toolkit's headers.
add_library(tessera_emulated_cuda INTERFACE)
target_include_directories(tessera_emulated_cuda INTERFACE include)
# A test program can hold the real back end too, so this copy gets a namespace of its own.
target_compile_definitions(tessera_emulated_cuda INTERFACE gpu=emulated_gpu)
# Shared memory changes its type between uses.
target_compile_options(tessera_emulated_cuda INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas)

tessera_library(emulator PUBLIC tessera_backend PRIVATE tessera_emulated_cuda)
get_target_property(sources tessera_cuda TESSERA_GPU_SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
target_sources(tessera_emulator PRIVATE ${sources})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # fiber.cc switches stacks, which a shadow stack would forbid.
  set_source_files_properties(fiber.cc PROPERTIES COMPILE_OPTIONS -fcf-protection=none)
endif()
