#pragma once

#include <stddef.h>

// Returns the size of the mapping that hone_map_pages makes for `bytes`.
size_t hone_get_mapped_size(size_t bytes);
// Maps zero-filled memory, on huge pages if available. Returns NULL on failure. `bytes` may be 0.
char* hone_map_pages(size_t bytes);
// `bytes` must be the size passed to hone_map_pages. Does nothing if `start` is NULL.
void hone_unmap_pages(char* start, size_t bytes);

// Writes to every page that starts within the range, so that its page fault occurs before first use.
void hone_prefault_pages(char* start, size_t bytes);

// Evicts the pages that are entirely inside the range, if they are file-backed and so are reloaded on access.
void hone_release_pages(char* start, size_t bytes);
