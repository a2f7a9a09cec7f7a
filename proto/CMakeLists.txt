find_package(Protobuf REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR})
set(service ${CMAKE_CURRENT_SOURCE_DIR}/tessera/v1/inference.proto)
set(details ${CMAKE_CURRENT_SOURCE_DIR}/tessera/internal/status_details.proto)
set(health ${CMAKE_CURRENT_SOURCE_DIR}/grpc/health/v1/health.proto)
set(generated ${out}/tessera/v1/inference.pb.cc ${out}/tessera/v1/inference.grpc.pb.cc
              ${out}/tessera/internal/status_details.pb.cc ${out}/grpc/health/v1/health.pb.cc)
list(TRANSFORM generated REPLACE "cc$" "h" OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${generated} ${headers}
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} ${service} ${details}
          ${health}
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${service}
  DEPENDS ${service} ${details} ${health})

tessera_library(proto PUBLIC tessera_base protobuf::libprotobuf PkgConfig::GRPC)
target_sources(tessera_proto PRIVATE ${generated})
target_include_directories(tessera_proto SYSTEM PUBLIC ${out})
