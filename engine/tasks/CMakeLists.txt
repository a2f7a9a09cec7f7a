find_package(ICU REQUIRED COMPONENTS uc)
find_package(nlohmann_json REQUIRED)

tessera_library(tasks
  PUBLIC tessera_runtime tessera_models tessera_text tessera_image
  PRIVATE ICU::uc nlohmann_json::nlohmann_json)
