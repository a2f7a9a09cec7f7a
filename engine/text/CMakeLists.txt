find_package(ICU REQUIRED COMPONENTS uc)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

tessera_library(text
  PUBLIC tessera_base
  PRIVATE tessera_weights absl::flat_hash_map absl::inlined_vector ICU::uc
          PkgConfig::PCRE2)
