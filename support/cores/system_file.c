#include "support/cores/system_file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool hone_join_path(char* path, const char* const* parts) {
  size_t length = 0;
  for (; *parts; ++parts) {
    const size_t part_length = strlen(*parts);
    if (length + part_length >= HONE_PATH_BYTES) return false;
    memcpy(path + length, *parts, part_length);
    length += part_length;
  }
  path[length] = '\0';
  return true;
}

void hone_visit_lines(const char* path, void (*visit)(char* line, void* state), void* state) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  char line[HONE_PATH_BYTES];
  size_t length = 0;
  char chunk[1024];
  for (ssize_t byte_count = 0; (byte_count = read(file, chunk, sizeof chunk)) > 0;) {
    for (ssize_t i = 0; i < byte_count; ++i) {
      const bool ends_line = chunk[i] == '\n';
      if (length < sizeof line) line[length] = (char)(ends_line ? '\0' : chunk[i]);
      if (ends_line && length < sizeof line) visit(line, state);
      length = ends_line ? 0 : length + 1;
    }
  }
  close(file);
}

// Returns 16 for a character that is not a lower-case hexadecimal digit.
static unsigned get_digit_value(char character) {
  if (character >= '0' && character <= '9') return (unsigned)(character - '0');
  return character >= 'a' && character <= 'f' ? (unsigned)(character - 'a' + 10) : 16;
}

uint64_t hone_parse_number(const char** text) {
  const bool is_hexadecimal = (*text)[0] == '0' && (*text)[1] == 'x';
  const unsigned base = is_hexadecimal ? 16 : 10;
  if (is_hexadecimal) *text += 2;
  uint64_t number = 0;
  for (; get_digit_value(**text) < base; ++*text) number = number * base + get_digit_value(**text);
  return number;
}

typedef struct {
  uint64_t* next;
  const uint64_t* end;
} number_buffer;

// NOLINTNEXTLINE(readability-non-const-parameter): hone_visit_lines sets the signature.
static void append_numbers(char* line, void* state) {
  number_buffer* buffer = state;
  for (const char* text = line; buffer->next != buffer->end; ++text) {
    *buffer->next++ = hone_parse_number(&text);
    if (*text != ' ') break;
  }
}

void hone_read_numbers(const char* path, uint64_t* numbers, int count) {
  memset(numbers, 0, (size_t)count * sizeof *numbers);
  hone_visit_lines(path, append_numbers, &(number_buffer){numbers, numbers + count});
}
