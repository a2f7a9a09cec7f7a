tessera_test(devices tessera_devices tessera_cpu tessera_cuda tessera_emulator tessera_test_backends
             tessera_test_graphs)
# Only this file holds kernels of its own.
set_source_files_properties(emulator_test.cc PROPERTIES
  INCLUDE_DIRECTORIES $<TARGET_PROPERTY:tessera_emulated_cuda,INTERFACE_INCLUDE_DIRECTORIES>)
