hone_module(graph PUBLIC hone_support PRIVATE hone_runtime Boost::headers Threads::Threads)

# Whole models pass through these loops on every run, so they are vectorized in every build type.
set_source_files_properties(reference/data_movement.cpp reference/elementwise.cpp reference/scalar_functions.cpp
                            reference/operators.cpp reference/products.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)
