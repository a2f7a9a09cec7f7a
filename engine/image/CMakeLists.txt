pkg_check_modules(IMAGE_LIBRARIES REQUIRED IMPORTED_TARGET
                  libjpeg spng libwebpdemux libwebp libdeflate libhwy)
find_package(GIF REQUIRED)

tessera_library(image PUBLIC tessera_weights PRIVATE PkgConfig::IMAGE_LIBRARIES GIF::GIF)
target_compile_definitions(tessera_image PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
# GCC vectorises loops of unknown length only at -O3.
set_source_files_properties(png.cc PROPERTIES COMPILE_OPTIONS -O3)
