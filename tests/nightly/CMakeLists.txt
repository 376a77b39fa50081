hone_test(nightly LINK hone_nightly)
target_compile_definitions(nightly_test PRIVATE HONE_PROGRAM="$<TARGET_FILE:tune>")
add_dependencies(nightly_test tune)

add_test(NAME Slurm.RecordsKilledCellAndMergesOthers
         COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/slurm_test.sh" "$<TARGET_FILE:tune>")
set_tests_properties(Slurm.RecordsKilledCellAndMergesOthers PROPERTIES
                     SKIP_RETURN_CODE 77 TIMEOUT 180 ENVIRONMENT "HONE_CACHE=${PROJECT_BINARY_DIR}/test-cache")
