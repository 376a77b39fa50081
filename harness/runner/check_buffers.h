#pragma once

#include "harness/runner/workspace.h"

// A buffer inside pages that are enclosed by two inaccessible guard regions. Zero-initialize it before use. The buffer
// is adjacent to one guard, and poison bytes fill the margin between the buffer and the other guard.
struct guarded_buffer {
  char* pages;
  size_t capacity;
  char* data;
  size_t bytes;
  int poison;
};

bool is_filled_with(const char* data, size_t bytes, int value);
bool has_intact_margins(const struct guarded_buffer* buffer);
void set_writable(const struct guarded_buffer* buffer, bool is_writable);
void protect_pages(char* pages, size_t bytes, int protection);

// Maps `bytes` of poisoned scratch for each thread, with guard regions between them.
void map_guarded_scratch(hone_step_memory* memory, size_t bytes, int thread_count, int poison);
void unmap_guarded_scratch(const hone_step_memory* memory, int thread_count);

// The guarded and poisoned memory in which unverified single-layer programs run.
struct check_buffers {
  const struct workspace* workspace;
  struct guarded_buffer* ios;
  struct guarded_buffer* output;  // The last element of `ios`.
  struct guarded_buffer packed;
  void** regions;
  void* arena;
};

struct check_buffers create_check_buffers(const struct workspace* workspace);
void free_check_buffers(const struct check_buffers* buffers);

// Packs the weights of `program`. Returns false if it wrote out of bounds.
bool pack_weights(struct check_buffers* buffers, int program);

// Positions the inputs and outputs against the back guards for the first run, and against the front guards with a
// different poison byte for the second. The caller fills the buffers.
void position_io_buffers(const struct check_buffers* buffers, int program, bool is_first_run);
