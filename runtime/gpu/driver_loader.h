#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "runtime/sync.h"

// These macros expand a list of X(RESULT, SYMBOL, PARAMETER...) to function pointer fields and to symbol names.
#define HONE_DRIVER_FIELD(result, symbol, ...) result (*symbol)(__VA_ARGS__);  // NOLINT(bugprone-macro-parentheses)
#define HONE_DRIVER_NAME(result, symbol, ...) #symbol,

typedef struct {
  const char* library_name;
  int status_if_absent;
  const char* const* symbol_names;  // NULL-terminated list of symbols, in the order of `function_table`.
  void* function_table;
  size_t optional_count;  // The number of symbols, at the end of the list, whose functions are NULL in an older driver.

  hone_lock lock;  // The lock that guards `function_table` and `is_loaded`.
  bool is_loaded;
  atomic_int process_id;  // ID of the process that loaded or is loading the driver, or 0.
} hone_driver;

// Loads the library and fills `function_table`, unless it is already loaded. Returns a hone_status.
int hone_load_driver(hone_driver* driver);

// Whether this process was forked from the one that loaded the driver. The driver's threads do not exist in a forked
// process, so a driver call may hang.
bool hone_is_driver_inherited(const hone_driver* driver);
