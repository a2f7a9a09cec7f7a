find_package(hwy REQUIRED)

tessera_library(cpu PUBLIC tessera_backend PRIVATE hwy::hwy)

# simd/ is compiled once per instruction set. Highway turns the instructions on for our own
# namespace alone; -m flags would also put them into inline library code that all paths share.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cc)
function(tessera_instruction_set name)
  add_library(tessera_cpu_${name} OBJECT ${simd_sources})
  target_link_libraries(tessera_cpu_${name} PRIVATE tessera_backend hwy::hwy)
  target_compile_definitions(tessera_cpu_${name}
    PRIVATE TESSERA_ISA=${name} HWY_COMPILE_ONLY_STATIC ${ARGN})
  target_sources(tessera_cpu PRIVATE $<TARGET_OBJECTS:tessera_cpu_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  tessera_instruction_set(avx512vnni HWY_BASELINE_TARGETS=HWY_AVX3)
  tessera_instruction_set(avx2 HWY_BASELINE_TARGETS=HWY_AVX2)
  tessera_instruction_set(portable HWY_BASELINE_TARGETS=HWY_SSSE3)
else()
  tessera_instruction_set(portable)
endif()
