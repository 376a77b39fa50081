hone_module(cli EXCLUDE main.cpp PUBLIC hone_nightly PRIVATE CLI11::CLI11)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS HONE_VERSION="${PROJECT_VERSION}")

add_executable(tune main.cpp)
target_link_libraries(tune PRIVATE hone_cli)
