find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)

tessera_library(rpc PUBLIC tessera_proto tessera_registry PRIVATE ${GRPC_REFLECTION_LIBRARY})
