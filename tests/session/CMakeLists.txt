hone_glob(sources *_test.cpp)
hone_test(session SOURCES ${sources} ../importer/helpers.cpp LINK hone_session onnx)
add_dependencies(session_test hone-compile)
