tessera_test(text tessera_text tessera_weights)
