hone_module(bundles SOURCES *.cpp device/constants_spec.c PUBLIC hone_search)
hone_embed(hone_bundles get_device_sources device/*.[ch] device/*.sh)

# Bundles compile the batch driver from the embedded copy. This build is for the compiler's warnings and the linter.
hone_glob(batch_driver device/*.c)
add_library(hone_batch_driver OBJECT ${batch_driver})
target_compile_definitions(hone_batch_driver PRIVATE _GNU_SOURCE)
target_include_directories(hone_batch_driver PRIVATE "${PROJECT_BINARY_DIR}/include/bundles"
                                                     "${PROJECT_BINARY_DIR}/include/harness")
target_link_libraries(hone_batch_driver PRIVATE hone_runtime)
