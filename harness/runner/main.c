// The runner is linked with a batch of programs and the library runtime, and executes the job in its working directory.
#include <stdio.h>

#include "harness/runner/engine.h"
#include "harness/runner/system.h"

// Runs program 0 up to the step of the last dump range, and copies each range to the file `dump`.
static void write_dump(void) {
  const struct runner_dump_range* ranges = map_shared_file(kDumpRangesFile);
  const size_t range_count = get_file_size(kDumpRangesFile) / sizeof *ranges;
  load_programs();
  FILE* dump = fopen("dump", "wb");
  if (!dump) fail_with_errno("write", "dump");
  int next_step = 0;
  for (const struct runner_dump_range* range = ranges; range != ranges + range_count; ++range) {
    while (next_step <= range->step) run_step(next_step++);
    const char* data = read_dump_range(range);
    if (fseeko(dump, (off_t)range->dump_offset, SEEK_SET) != 0 || fwrite(data, 1, range->bytes, dump) != range->bytes) {
      fail_with_errno("write", "dump");
    }
  }
  if (fclose(dump) != 0) fail_with_errno("write", "dump");
}

int main(void) {
  const struct workspace workspace = open_workspace();
  open_engine(&workspace);
  if (workspace.job.operation == RUNNER_DUMP) {
    write_dump();
  } else if (workspace.job.operation == RUNNER_PARTIAL_CHECK) {
    run_partial_check(&workspace);
  } else {
    check_programs(&workspace);
    time_programs(&workspace);
  }
  close_engine();
  flush_stdout();
  return 0;
}
