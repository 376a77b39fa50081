hone_test(cli LINK hone_session hone_fake_phones onnx SQLiteCpp)
target_compile_definitions(cli_test PRIVATE HONE_PROGRAM="$<TARGET_FILE:tune>" HONE_CMAKE="${CMAKE_COMMAND}"
                                            HONE_BUILD_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(cli_test tune)

foreach(case Concurrency DatabaseFault DiskExhaustion ProcessTermination PathEncoding)
  hone_python_test(FaultInjection.${case} fault_injection_test.py ${case}Test)
  set_tests_properties(FaultInjection.${case} PROPERTIES
                       ENVIRONMENT "HONE_CACHE=${PROJECT_BINARY_DIR}/test-cache;HONE_PROGRAM=$<TARGET_FILE:tune>")
endforeach()
