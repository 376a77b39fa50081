hone_test(estimator SOURCES estimator_test.cpp LINK hone_reports)
hone_test(search SOURCES band_search_test.cpp plan_selection_test.cpp search_test.cpp LINK hone_fake_kernels hone_layer_cases hone_search)
hone_test(graph_search SOURCES graph_search_test.cpp LINK hone_models hone_search)
