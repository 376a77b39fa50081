add_library(hone_fake_kernels STATIC fake_kernels.cpp)
target_include_directories(hone_fake_kernels PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(hone_fake_kernels PUBLIC hone_aot PRIVATE fmt::fmt)

foreach(part clock scheduler)
  add_library(hone_fake_${part} MODULE phone/${part}.c)
  target_compile_definitions(hone_fake_${part} PRIVATE _GNU_SOURCE)
  # The module is preloaded into programs that are built without sanitizers.
  target_compile_options(hone_fake_${part} PRIVATE -fno-sanitize=all)
endforeach()

add_library(hone_fake_phones STATIC fake_phones.cpp)
target_include_directories(hone_fake_phones PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(hone_fake_phones PRIVATE FAKE_ADB="${CMAKE_CURRENT_SOURCE_DIR}/phone/adb"
                                                    FAKE_CLOCK="$<TARGET_FILE:hone_fake_clock>"
                                                    FAKE_SCHEDULER="$<TARGET_FILE:hone_fake_scheduler>")
target_link_libraries(hone_fake_phones PUBLIC hone_support PRIVATE fmt::fmt)
add_dependencies(hone_fake_phones hone_fake_clock hone_fake_scheduler)

hone_test(devices
  SOURCES device_test.cpp phone_cores_test.cpp phone_test.cpp partial_check_test.cpp ssh_test.cpp
  LINK hone_fake_kernels hone_fake_phones hone_harness)

hone_test(harness
  SOURCES gpu_test.cpp layer_benchmark_test.cpp model_benchmark_test.cpp probe_test.cpp runner_test.cpp verify_test.cpp
  LINK hone_fake_kernels hone_harness nlohmann_json::nlohmann_json)
