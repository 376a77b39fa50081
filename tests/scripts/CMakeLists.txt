hone_python_test(Scripts.check_skips check_skips_test.py)
set_tests_properties(Scripts.check_skips PROPERTIES ENVIRONMENT "HONE_CTEST=${CMAKE_CTEST_COMMAND}")
