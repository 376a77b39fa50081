hone_module(harness SOURCES *.cpp runner/values.c PUBLIC hone_aot hone_io PRIVATE benchmark::benchmark hone_runtime)
hone_embed(hone_harness runner_sources runner/*.[ch] ../support/exec_child.h)

# Devices compile the runner from the embedded copy. This build is for the compiler's warnings and the linter.
hone_glob(runner runner/*.c)
add_library(hone_runner OBJECT ${runner})
target_compile_definitions(hone_runner PRIVATE _GNU_SOURCE)
target_include_directories(hone_runner PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(hone_runner PRIVATE hone_runtime)
