find_package(nlohmann_json REQUIRED)

tessera_library(quantize PUBLIC tessera_tasks PRIVATE nlohmann_json::nlohmann_json)
