hone_test(io LINK hone_models)
