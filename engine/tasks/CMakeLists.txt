find_package(ICU REQUIRED COMPONENTS uc)

tessera_library(tasks
  PUBLIC tessera_runtime tessera_models tessera_text tessera_image
  PRIVATE ICU::uc)
