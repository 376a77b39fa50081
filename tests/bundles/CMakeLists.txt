hone_test(bundles
  SOURCES bundles_test.cpp ../generators/random_graph.cpp
  LINK hone_bundles hone_fake_kernels hone_layer_cases)
