#pragma once

// NOLINTBEGIN(modernize-*,performance-enum-size): C++ includes this header too.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Reads procfs, sysfs and cgroupfs. Generated libraries contain this code, so it avoids stdio, errno and strtol, whose
// symbols differ between C libraries and between versions of glibc.

enum { HONE_PATH_BYTES = 4096 };

// Writes the concatenation of the NULL-terminated array `parts`. Returns false if it exceeds HONE_PATH_BYTES.
bool hone_join_path(char* path, const char* const* parts);

// Calls `visit` with each line of the file, without its newline. Skips lines that exceed HONE_PATH_BYTES, and does
// nothing if the file is unreadable. `visit` may modify the line.
void hone_visit_lines(const char* path, void (*visit)(char* line, void* state), void* state);

// Parses a decimal or 0x-prefixed hexadecimal number and advances `*text` past it. Returns 0 if there is no digit.
uint64_t hone_parse_number(const char** text);

// Parses up to `count` numbers, separated by single spaces, from the start of a file. Missing numbers are 0.
void hone_read_numbers(const char* path, uint64_t* numbers, int count);

// NOLINTEND(modernize-*,performance-enum-size)
