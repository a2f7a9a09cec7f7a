find_package(nlohmann_json REQUIRED)

tessera_library(test_checkpoints PUBLIC tessera_test_support PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(tessera_test_checkpoints PRIVATE -O0)
