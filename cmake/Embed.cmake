# hone_embed(TARGET FUNCTION PATTERN...) compiles text files into a target, so that Hone needs no checkout to run.
# It defines `const std::map<std::string, std::string>& hone::DIRECTORY::FUNCTION()`, keyed by repository path.
function(hone_embed target function)
  hone_glob(files ${ARGN})
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME namespace)
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-Dfunction=${function}" "-Dfiles=${files}" "-Droot=${PROJECT_SOURCE_DIR}"
            "-Dnamespace=${namespace}" "-Doutput=${output}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${files} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    VERBATIM)
  target_sources(${target} PRIVATE "${output}")
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  foreach(file IN LISTS files)
    cmake_path(NORMAL_PATH file)
    file(RELATIVE_PATH name "${root}" "${file}")
    file(READ "${file}" text)
    string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(WRITE "${output}" "#include <map>
#include <string>

namespace hone::${namespace} {

const std::map<std::string, std::string>& ${function}() {
  static const std::map<std::string, std::string> files = {
${entries}  };
  return files;
}

}  // namespace hone::${namespace}
")
endif()
