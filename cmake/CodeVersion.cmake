# Run as a script: writes a header that names Halide's version and a hash of the given files.
foreach(file IN LISTS files)
  file(SHA256 "${file}" hash)
  string(APPEND hashes "${hash}")
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING "${hash}" 0 12 hash)
file(WRITE "${output}" "#pragma once\ninline constexpr const char* kCodeVersion = \"halide-${halide}+${hash}\";\n")
