hone_module(schedules EXCLUDE "[a-z_]*loop_nest.cpp" PUBLIC hone_targets PRIVATE hone_runtime Boost::headers)

# Only the kernel compiler links Halide, so that `tune` starts quickly.
hone_module(loop_nests SOURCES *loop_nest.cpp PUBLIC hone_schedules Halide::Halide)
