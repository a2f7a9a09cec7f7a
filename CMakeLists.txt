# Asking for 3.25 would make its FindCUDAToolkit fail on CUDA 13, which has no nvToolsExt.
cmake_minimum_required(VERSION 3.24)
project(Tessera VERSION 0.1.0 LANGUAGES C CXX)

option(TESSERA_TESTS "Build the tests and benchmarks" ON)
option(TESSERA_CUDA "Build the CUDA back end if the toolkit is found" ON)
option(TESSERA_SERVER "Build the server, the client and the command line" ON)

include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)

find_package(absl REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

set(folders engine/base engine/weights engine/graph engine/passes engine/backend engine/layers
            engine/models engine/text engine/image engine/runtime engine/devices engine/tasks
            engine/quantize server/scheduler)
if(TESSERA_SERVER)
  list(APPEND folders proto server client cli)
endif()
if(TESSERA_TESTS)
  enable_testing()
  list(APPEND folders tests)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
