foreach(module cpu interleaving report worker)
  hone_python_test(Yardstick.${module} ${module}_test.py)
  set_tests_properties(Yardstick.${module} PROPERTIES
                       ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/yardstick;PYTHONDONTWRITEBYTECODE=1")
endforeach()
