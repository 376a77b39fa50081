# The sources outside the subdirectories do not use Halide, so `tune` can link them.
hone_module(constants EXCLUDE "(common|cpu|gpu|layers|tensor_cores)/(microkernels/)?[^/]+" PUBLIC hone_schedules
            PRIVATE hone_runtime)

hone_module(generators SOURCES common/*.cpp cpu/*.cpp gpu/*.cpp layers/*.cpp tensor_cores/*.cpp
            PUBLIC hone_constants hone_loop_nests)
# This code only builds expressions, so optimizing it would slow the build for no gain.
target_compile_options(hone_generators PRIVATE -O0)
