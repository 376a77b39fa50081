#pragma once

#include "runtime/layout/layout.h"

// Runs `program` once with `layout`, and copies the dump ranges that are in the arena as their rows pass through the
// windows. A range's offset refers to the arena of whole tensors. Returns a new block that has each range at its
// `dump_offset`.
char* collect_arena_ranges(hone_thread_pool* pool, const hone_program* program, hone_layout* layout,
                           const hone_step_memory* memory);
