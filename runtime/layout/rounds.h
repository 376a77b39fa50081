#pragma once

#include "runtime/layout/layout.h"

// Fills the tables of `chain`, and replaces the allocations of its buffers by those of windows. Returns a hone_status.
int hone_plan_rounds(hone_layout* layout, hone_chain* chain);
// Frees the tables of `chain`, even after hone_plan_rounds has failed.
void hone_free_rounds(hone_chain* chain);
