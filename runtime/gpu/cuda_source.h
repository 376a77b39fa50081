#pragma once

#include <stdbool.h>

// Programmatic dependent launch lets a kernel start, and fetch its weights, while its predecessor is still running.
// Its instructions need sm_90, so PTX for sm_80 has them in comments that start with "//sm_90".

// Returns whether the kernel `entry` of `ptx` has a commented griddepcontrol.wait. A NULL `entry` means any kernel.
bool hone_has_dependency_wait(const char* ptx, const char* entry);

// Returns a copy of `ptx` for sm_90, with those instructions enabled, or NULL if out of memory. The caller frees it.
char* hone_enable_dependency_waits(const char* ptx);
