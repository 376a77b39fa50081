hone_glob(ptx_sources ptx/*.cpp)
add_library(hone_ptx STATIC ${ptx_sources})
target_include_directories(hone_ptx PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_options(hone_ptx PRIVATE -O2 -frounding-math)
target_link_libraries(hone_ptx PUBLIC fmt::fmt)

# The fake driver has its own directory, which the tests put on LD_LIBRARY_PATH.
hone_glob(driver_sources driver/*.cpp)
add_library(hone_fake_cuda SHARED ${driver_sources})
set_target_properties(hone_fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fake_cuda")
set_target_properties(hone_ptx hone_fake_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_options(hone_fake_cuda PRIVATE -O1)
foreach(target hone_ptx hone_fake_cuda)
  hone_unify_sources(${target})
  target_compile_options(${target} PRIVATE -fno-sanitize=all) # Uninstrumented programs load the fake driver.
endforeach()
target_link_options(hone_fake_cuda PRIVATE LINKER:-z,nodelete)
target_link_libraries(hone_fake_cuda PRIVATE hone_ptx)
target_compile_definitions(hone_fake_cuda INTERFACE HONE_FAKE_CUDA_LIBRARY="$<TARGET_FILE:hone_fake_cuda>")

add_library(hone_cuda_bounds STATIC bounds_check.cpp)
target_link_libraries(hone_cuda_bounds PUBLIC hone_harness hone_ptx)

hone_test(fake_driver SOURCES driver_test.cpp interpreter_test.cpp matrix_test.cpp LINK hone_ptx hone_samples hone_fake_cuda)
file(GLOB tools_packages "${PROJECT_SOURCE_DIR}/.tools/lib/python3*/site-packages")
find_path(HONE_CUTLASS_INCLUDE cute/atom/mma_traits_sm80.hpp HINTS "${tools_packages}/cutlass_library/source/include"
          DOC "CUTLASS's include directory, whose layouts a test reads")
set_property(SOURCE matrix_test.cpp PROPERTY COMPILE_DEFINITIONS HONE_CUTLASS_INCLUDE="${HONE_CUTLASS_INCLUDE}")

hone_test(cuda SOURCES graph_test.cpp library_test.cpp ptx_test.cpp LINK hone_cuda_bounds hone_layer_cases hone_samples hone_fake_cuda)
target_compile_definitions(cuda_test PRIVATE HONE_PROGRAM="$<TARGET_FILE:tune>")
add_dependencies(cuda_test tune)
