#include "runtime/gpu/cuda_source.h"

#include <string.h>

static const char entry_directive[] = ".entry ";

static const char* find_entry(const char* ptx, const char* entry) {
  const size_t length = strlen(entry);
  for (const char* text = strstr(ptx, entry_directive); text; text = strstr(text, entry_directive)) {
    text += strlen(entry_directive);
    if (strncmp(text, entry, length) == 0 && text[length] == '(') return text;
  }
  return NULL;
}

bool hone_has_dependency_wait(const char* ptx, const char* entry) {
  const char* start = entry ? find_entry(ptx, entry) : ptx;
  const char* wait = start ? strstr(start, "//sm_90 griddepcontrol.wait;") : NULL;
  if (!wait || !entry) return wait != NULL;
  const char* next_entry = strstr(start, entry_directive);
  return !next_entry || wait < next_entry;
}

// `replacement` must be as long as `pattern`.
static void replace_all(char* text, const char* pattern, const char* replacement) {
  for (text = strstr(text, pattern); text; text = strstr(text, pattern)) {
    for (const char* character = replacement; *character; ++character) *text++ = *character;
  }
}

char* hone_enable_dependency_waits(const char* ptx) {
  char* text = strdup(ptx);
  if (!text) return NULL;
  replace_all(text, ".version 7.0", ".version 7.8");
  replace_all(text, ".target sm_80", ".target sm_90");
  replace_all(text, "//sm_90", "       ");
  // A non-coherent load assumes that no write overlaps the kernel in time, so ptxas may move it before the wait.
  replace_all(text, "ld.global.nc.", "   ld.global.");
  return text;
}
