add_library(hone_layer_cases STATIC layer_cases.cpp)
target_include_directories(hone_layer_cases PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(hone_layer_cases PUBLIC hone_harness hone_models PRIVATE hone_cuda_bounds)
target_compile_definitions(hone_layer_cases PRIVATE HONE_FAKE_CUDA_DIRECTORY="$<TARGET_FILE_DIR:hone_fake_cuda>")
add_dependencies(hone_layer_cases hone_fake_cuda)

hone_glob(sources *_test.cpp)
hone_test(generators SOURCES ${sources} footprint_check.cpp model_check.cpp random_graph.cpp LINK hone_layer_cases hone_machine_code)
