#pragma once

#include "runtime/layout/layout.h"

// Selects the chains of `layout`, and sets each one's steps and band. Returns a hone_status.
//
// If one image of some buffer exceeds `max_whole_bytes`, the steps that access large buffers run in bands of rows,
// which bounds memory. Otherwise a batch runs in micro-batches of whole images, which keeps activations in cache. A
// step that needs the whole result of an earlier one starts a new chain.
int hone_select_chains(hone_layout* layout, int thread_count);
