find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

tessera_library(weights
  PUBLIC tessera_base nlohmann_json::nlohmann_json
  PRIVATE CURL::libcurl OpenSSL::Crypto)
# Cached weights belong to the build that packed them.
target_link_options(tessera_weights INTERFACE LINKER:--build-id)
# GCC vectorises loops of unknown length only at -O3.
set_source_files_properties(int8_format.cc stored_tensor.cc PROPERTIES COMPILE_OPTIONS -O3)
