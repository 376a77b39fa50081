hone_test(models LINK hone_models)
