tessera_library(cli_io PUBLIC tessera_config)
