tessera_test(cli tessera_cli_io)
