find_package(ICU REQUIRED COMPONENTS uc)

tessera_library(config PUBLIC tessera_weights PRIVATE ICU::uc)
