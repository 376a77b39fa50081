hone_test(graph LINK hone_models)
