#include "runtime/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

size_t hone_get_mapped_size(size_t bytes) {
  return bytes ? (bytes + HUGE_PAGE_BYTES - 1) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES : HUGE_PAGE_BYTES;
}

static size_t get_alignment_padding(const char* address, size_t alignment) { return -(uintptr_t)address % alignment; }

char* hone_map_pages(size_t bytes) {
  const size_t size = hone_get_mapped_size(bytes);
  char* mapping = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return NULL;
  const size_t leading_bytes = get_alignment_padding(mapping, HUGE_PAGE_BYTES);
  char* start = mapping + leading_bytes;
  if (leading_bytes) munmap(mapping, leading_bytes);
  munmap(start + size, HUGE_PAGE_BYTES - leading_bytes);
  madvise(start, size, MADV_HUGEPAGE);
  return start;
}

void hone_unmap_pages(char* start, size_t bytes) {
  if (start) munmap(start, hone_get_mapped_size(bytes));
}

void hone_prefault_pages(char* start, size_t bytes) {
  const size_t page_size = (size_t)getpagesize();
  for (size_t offset = get_alignment_padding(start, page_size); offset < bytes; offset += page_size)
    *(volatile char*)(start + offset) = 0;
}

void hone_release_pages(char* start, size_t bytes) {
  const size_t page_size = (size_t)getpagesize();
  const size_t leading_bytes = get_alignment_padding(start, page_size);
  if (bytes < leading_bytes + page_size) return;
  start += leading_bytes;
  bytes = (bytes - leading_bytes) / page_size * page_size;
  // MADV_WIPEONFORK succeeds only on anonymous memory, whose contents MADV_DONTNEED would discard. An executable packer
  // or a custom loader may have put the constants in anonymous memory.
  if (madvise(start, bytes, MADV_WIPEONFORK) == 0) {
    madvise(start, bytes, MADV_KEEPONFORK);
  } else {
    madvise(start, bytes, MADV_DONTNEED);
  }
}
