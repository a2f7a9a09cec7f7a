find_package(ICU REQUIRED COMPONENTS uc)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)

tessera_library(text
  PUBLIC tessera_base
  PRIVATE tessera_weights absl::flat_hash_map ICU::uc nlohmann_json::nlohmann_json
          PkgConfig::PCRE2 PkgConfig::SENTENCEPIECE)
