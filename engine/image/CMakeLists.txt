pkg_check_modules(IMAGE_LIBRARIES REQUIRED IMPORTED_TARGET
                  libjpeg spng libwebpdemux libwebp libdeflate libhwy)
find_package(GIF REQUIRED)

tessera_library(image PUBLIC tessera_weights PRIVATE PkgConfig::IMAGE_LIBRARIES GIF::GIF)
# Leaves AVX-512, AVX2, NEON and the portable path.
target_compile_definitions(tessera_image PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
# GCC vectorises loops of unknown length only at -O3.
set_source_files_properties(mask_stream.cc plain_png.cc png.cc PROPERTIES COMPILE_OPTIONS -O3)
