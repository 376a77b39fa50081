hone_module(machine_code SOURCES machine_code.cpp PUBLIC hone_targets PRIVATE hone_runtime Zydis::Zydis)

hone_glob(sources *.cpp)
list(FILTER sources EXCLUDE REGEX "/machine_code.cpp$")
add_executable(hone-compile ${sources})
hone_unify_sources(hone-compile)
target_link_libraries(hone-compile PRIVATE hone_generators hone_machine_code fmt::fmt)
target_compile_options(hone-compile PRIVATE -O0)
