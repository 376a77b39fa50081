# Generated libraries compile these sources from the copy that aot/ embeds. This build is for Hone's own use.
hone_module(runtime SOURCES *.c EXCLUDE cpu_arm.c PUBLIC hone_cores Threads::Threads)
target_compile_definitions(hone_runtime PRIVATE _GNU_SOURCE)
