find_package(OpenSSL REQUIRED COMPONENTS Crypto)

tessera_test(weights tessera_weights OpenSSL::Crypto)
