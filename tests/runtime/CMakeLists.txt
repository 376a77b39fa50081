hone_test(runtime LINK hone_runtime)

add_executable(forks fork_test.c)
target_compile_definitions(forks PRIVATE _GNU_SOURCE)
target_link_libraries(forks PRIVATE hone_runtime)
foreach(state idle creating running)
  add_test(NAME Fork.ChildUsesLibraryWhileParentIs_${state} COMMAND forks ${state})
endforeach()

# The runtime is compiled again with ThreadSanitizer, which cannot be combined with another sanitizer.
get_target_property(runtime hone_runtime SOURCES)
list(FILTER runtime EXCLUDE REGEX /gpu/)
get_target_property(cores hone_cores SOURCES)
add_executable(races data_race_test.c ${runtime} ${cores})
target_compile_definitions(races PRIVATE _GNU_SOURCE)
target_include_directories(races PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(races PRIVATE -g -fno-sanitize=all -fsanitize=thread)
target_link_options(races PRIVATE -fno-sanitize=all -fsanitize=thread)
target_link_libraries(races PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# GCC 12's ThreadSanitizer fails under the ASLR of recent kernels, so disable ASLR unless a container forbids setarch.
execute_process(COMMAND setarch -R true RESULT_VARIABLE setarch_failed ERROR_QUIET)
if(NOT setarch_failed)
  set(launcher setarch -R)
endif()
add_test(NAME Races.ConcurrentContextsHaveNoDataRace COMMAND ${launcher} $<TARGET_FILE:races>)
add_test(NAME Races.SharedOutputRaceIsDetected COMMAND ${launcher} $<TARGET_FILE:races> share-output)
set_tests_properties(Races.SharedOutputRaceIsDetected PROPERTIES
                     PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race")
