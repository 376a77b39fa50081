# The cores module is C, because generated libraries contain it too: see aot/CMakeLists.txt.
hone_module(cores SOURCES cores/*.c)
target_compile_definitions(hone_cores PRIVATE _GNU_SOURCE)

hone_module(support PUBLIC nlohmann_json::nlohmann_json PRIVATE hone_cores PkgConfig::xxhash)
set_source_files_properties(process.cpp PROPERTIES COMPILE_DEFINITIONS HONE_LLVM_BIN="${HONE_LLVM_BIN}")
