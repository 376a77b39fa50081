hone_glob(sources *.cpp)
hone_test(tensor_cores SOURCES ${sources} ../generators/random_graph.cpp
          LINK hone_layer_cases hone_cuda_bounds hone_bundles hone_fake_cuda)
