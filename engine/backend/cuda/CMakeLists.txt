# tessera_cuda exists in every build. Without the toolkit, it only says why there is no GPU.
add_library(tessera_cuda STATIC cuda_backend.cc)
target_link_libraries(tessera_cuda PUBLIC tessera_backend)

# The emulator in tests/support compiles these too.
file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
list(FILTER sources EXCLUDE REGEX "/cuda_backend\\.cc$")
set_property(TARGET tessera_cuda PROPERTY TESSERA_GPU_SOURCES ${sources})

if(NOT TESSERA_CUDA)
  return()
endif()
find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "Building without the CUDA back end: no CUDA toolkit of version 13 or later")
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_ARCHITECTURES 80)
enable_language(CUDA)
# CMake learnt this flag in 3.25.2, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

add_library(tessera_gpu STATIC ${sources})
target_link_libraries(tessera_gpu PUBLIC tessera_backend CUDA::cudart_static)
# clang-tidy cannot read nvcc's commands; it checks these sources as the emulator compiles them.
set_target_properties(tessera_gpu PROPERTIES
  CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY None EXPORT_COMPILE_COMMANDS OFF)
# One PTX, which is assembled for sm_80 (also run by sm_86 and sm_89) and sm_90, and kept for the
# driver to assemble for newer GPUs.
target_compile_options(tessera_gpu PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:\
-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80];\
-fmad=false;--expt-relaxed-constexpr;-Xptxas=--warn-on-spills>")

target_link_libraries(tessera_cuda PRIVATE tessera_gpu ${CMAKE_DL_LIBS})
target_compile_definitions(tessera_cuda PRIVATE
  TESSERA_CUBLASLT="libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}"
  TESSERA_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
