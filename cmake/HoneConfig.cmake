# hone_add_library(NAME MODEL <model> DB <file> [TARGET <target>] [DEVICE <device>] [THREADS <n>] [WEIGHTS <path>]
#                  [BATCH <n>] [SHAPE <shape>...] [EXTRACT_OUTPUT <tensor>...] [RULES <file>...]
#                  [PRECISION fp32|mixed] [DYNAMIC] [IMAGE_INPUT] [IMAGE_OUTPUT] [BGR] [MEAN <r,g,b>] [STD <r,g,b>]
#                  [SHARED] [JNI <class>] [PLAIN_FLOAT] [NO_REWRITE] [STRICT])
#
# Runs `tune build` as part of the build, and defines the library NAME, also called NAME::NAME, whose header is NAME.h.
# With SHARED, it also defines the shared library NAME_shared, also called NAME::NAME_shared.
# Each keyword maps to the `tune` option of the same name. Relative paths start at the current source directory.
if(CMAKE_VERSION VERSION_LESS 3.20)
  set(Hone_NOT_FOUND_MESSAGE "Hone needs CMake 3.20 or later.")
  set(Hone_FOUND FALSE)
  return()
endif()
cmake_policy(VERSION 3.20...3.31)

function(hone_add_library name)
  set(flags DYNAMIC IMAGE_INPUT IMAGE_OUTPUT BGR SHARED PLAIN_FLOAT NO_REWRITE STRICT)
  set(values MODEL DB TARGET DEVICE THREADS WEIGHTS BATCH PRECISION MEAN STD JNI)
  set(lists SHAPE EXTRACT_OUTPUT RULES)
  cmake_parse_arguments(PARSE_ARGV 1 arg "${flags}" "${values}" "${lists}")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "hone_add_library(${name}) does not take '${arg_UNPARSED_ARGUMENTS}'.")
  elseif(DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "hone_add_library(${name}) needs a value after ${arg_KEYWORDS_MISSING_VALUES}.")
  elseif(NOT DEFINED arg_MODEL OR NOT DEFINED arg_DB)
    message(FATAL_ERROR "hone_add_library(${name}) needs MODEL and DB.")
  elseif(CMAKE_CROSSCOMPILING AND NOT DEFINED arg_TARGET)
    message(FATAL_ERROR "hone_add_library(${name}) needs TARGET in a cross build, such as TARGET arm-64-android.")
  endif()

  set(paths DB WEIGHTS RULES)
  if(arg_MODEL MATCHES "[./]") # The name of a built-in model has neither character.
    list(APPEND paths MODEL)
  endif()
  set(options)
  set(inputs)
  set(tune_command tune) # The shell command that creates the database, for the error message.
  foreach(keyword IN LISTS flags values lists)
    string(REPLACE _ - option "--${keyword}")
    string(TOLOWER "${option}" option)
    if(keyword IN_LIST flags)
      if(arg_${keyword})
        list(APPEND options ${option})
        if(NOT keyword STREQUAL "STRICT")
          string(APPEND tune_command " ${option}")
        endif()
      endif()
      continue()
    endif()
    foreach(value IN LISTS arg_${keyword})
      if(keyword IN_LIST paths)
        cmake_path(ABSOLUTE_PATH value)
        list(APPEND inputs "${value}")
      endif()
      list(APPEND options ${option} "${value}")
      if(NOT keyword STREQUAL "DEVICE") # DEVICE is a stored device key, which `tune` cannot connect to.
        if(value MATCHES "[^-A-Za-z0-9_./,:=+]")
          string(REPLACE "'" "'\\''" value "${value}")
          set(value "'${value}'")
        endif()
        string(APPEND tune_command " ${option} ${value}")
      endif()
    endforeach()
  endforeach()

  cmake_path(ABSOLUTE_PATH arg_DB NORMALIZE OUTPUT_VARIABLE database)
  get_source_file_property(is_generated "${database}" GENERATED)
  if(NOT EXISTS "${database}" AND NOT is_generated)
    message(FATAL_ERROR "hone_add_library(${name}): DB does not exist. Make it with:\n  ${tune_command}")
  endif()

  # The depfile adds dependencies that only `tune` knows: a model's external data, and the files in a weights directory.
  get_filename_component(bin "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../bin" ABSOLUTE)
  set(output_directory "${CMAKE_CURRENT_BINARY_DIR}/hone/${name}")
  set(shared_library)
  if(arg_SHARED)
    set(shared_library "${output_directory}/lib${name}.so")
  endif()
  add_custom_command(
    OUTPUT "${output_directory}/lib${name}.a" "${output_directory}/${name}.h" ${shared_library}
    BYPRODUCTS "${output_directory}/manifest.json"
    COMMAND "${bin}/tune" build --name ${name} ${options} --out "${output_directory}"
            --depfile "${output_directory}.d"
    DEPENDS ${inputs} "${bin}/tune" "${bin}/hone-compile"
    DEPFILE "${output_directory}.d"
    COMMENT "Building ${name} with Hone"
    VERBATIM)
  add_custom_target(${name}_build ALL DEPENDS "${output_directory}/lib${name}.a")

  find_package(Threads REQUIRED)
  file(MAKE_DIRECTORY "${output_directory}") # An imported target's include directory must exist at configure time.
  add_library(${name} STATIC IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${output_directory}/lib${name}.a")
  target_include_directories(${name} INTERFACE "${output_directory}")
  target_link_libraries(${name} INTERFACE Threads::Threads m ${CMAKE_DL_LIBS})
  add_dependencies(${name} ${name}_build)
  add_library(${name}::${name} ALIAS ${name})

  if(arg_SHARED)
    add_library(${name}_shared SHARED IMPORTED GLOBAL)
    set_target_properties(${name}_shared PROPERTIES IMPORTED_LOCATION "${shared_library}" IMPORTED_SONAME lib${name}.so)
    target_include_directories(${name}_shared INTERFACE "${output_directory}")
    add_dependencies(${name}_shared ${name}_build)
    add_library(${name}::${name}_shared ALIAS ${name}_shared)
  endif()
endfunction()
