foreach(test command model java)
  hone_python_test(Python.${test} ${test}_test.py)
  set_tests_properties(Python.${test} PROPERTIES ENVIRONMENT
    "HONE_CACHE=${PROJECT_BINARY_DIR}/test-cache;HONE_TURNS=off;PYTHONPATH=${PROJECT_BINARY_DIR}/lib/hone/python")
endforeach()
