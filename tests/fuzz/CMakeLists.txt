option(HONE_LIBFUZZER "Link the fuzzers with clang's libFuzzer" OFF)

if(HONE_LIBFUZZER)
  # Only parsers and validators are instrumented for coverage. Instrumenting the arithmetic would only slow fuzzing.
  foreach(module io importer)
    target_compile_options(hone_${module} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  set(patterns graph/*.cpp rewrite/rules/*.cpp rewrite/egraph/*.cpp schedules/workload.cpp
      harness/devices/probe.cpp harness/devices/remote_device.cpp harness/runner.cpp bundles/result_*.cpp
      bundles/manifest.cpp)
  list(TRANSFORM patterns PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB_RECURSE sources RELATIVE "${PROJECT_SOURCE_DIR}" ${patterns})
  list(FILTER sources EXCLUDE REGEX "^graph/reference/")
  foreach(source IN LISTS sources)
    string(REGEX MATCH "^[^/]+" module "${source}")
    set_property(SOURCE "${PROJECT_SOURCE_DIR}/${source}" TARGET_DIRECTORY hone_${module}
                 APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  endforeach()
endif()

# hone_fuzzer(NAME SOURCES ... LINK ...) builds NAME_fuzzer. Without libFuzzer, it is compiled but not linked.
function(hone_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  if(HONE_LIBFUZZER)
    add_executable(${name}_fuzzer ${arg_SOURCES})
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${arg_SOURCES})
  endif()
  target_include_directories(${name}_fuzzer PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_fuzzer PRIVATE ${arg_LINK} fmt::fmt)
  target_compile_options(${name}_fuzzer PRIVATE -O0)
endfunction()

hone_fuzzer(onnx SOURCES onnx_fuzzer.cpp onnx_mutator.cpp LINK hone_importer hone_schedules onnx_proto)
target_link_options(onnx_fuzzer PRIVATE LINKER:--wrap=calloc)
hone_fuzzer(results SOURCES results_fuzzer.cpp LINK hone_reports)
hone_fuzzer(rules SOURCES rules_fuzzer.cpp LINK hone_rewrite)
hone_fuzzer(runner SOURCES runner_fuzzer.cpp LINK hone_harness)
hone_fuzzer(tensor_files SOURCES tensor_files_fuzzer.cpp LINK hone_io)
