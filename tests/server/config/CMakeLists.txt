tessera_test(config tessera_config)
