#pragma once

#include <stdint.h>

// Architecture-specific primitives, implemented in cpu_x86.c and cpu_arm.c.

// Sets the calling thread to round to nearest, preserve denormals and mask exceptions. Returns the previous mode.
uint32_t hone_set_default_float_mode(void);
void hone_restore_float_mode(uint32_t mode);

// Executes the spin-wait hint for one iteration of a polling loop.
void hone_relax_cpu(void);
