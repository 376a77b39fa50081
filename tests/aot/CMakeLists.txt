add_library(hone_samples STATIC fixtures.cpp)
target_include_directories(hone_samples PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(hone_samples PUBLIC hone_aot hone_models ${CMAKE_DL_LIBS})
target_compile_definitions(hone_samples PRIVATE
  HONE_CMAKE="${CMAKE_COMMAND}" HONE_CMAKE_GENERATOR="${CMAKE_GENERATOR}" HONE_MAKE_PROGRAM="${CMAKE_MAKE_PROGRAM}")

hone_glob(tests *_test.cpp)
hone_test(aot SOURCES ${tests} LINK hone_samples hone_layer_cases nlohmann_json::nlohmann_json)
