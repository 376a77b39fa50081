#pragma once

#include "harness/runner/protocol.h"
#include "runtime/program.h"

// The host generates the program table. All programs have the same constants, inputs and outputs.
extern const hone_program* const runner_programs[];
extern const int runner_program_count;

// A run of at least this duration barely depends on the initial cache state, and is expensive to repeat.
static const double kLongRunSeconds = 0.05;

// The job and the memory that all of its programs share.
struct workspace {
  struct runner_job job;
  const struct runner_io* ios;
  int io_count;
  struct runner_slot* slots;
  void** regions;         // The constants and, except in a partial check, the filled inputs and the outputs.
  size_t overread_bytes;  // Readable margin around the constants, and around the block of inputs and outputs.
};

struct workspace open_workspace(void);

// Returns zeroed, prefaulted memory.
char* map_resident_memory(size_t bytes);

// Returns a newly allocated copy of the workspace's region table.
void** copy_regions(const struct workspace* workspace);

// Returns the total packed weight size, the largest arena and the largest scratch of the passed programs.
hone_program compute_memory_requirements(const struct workspace* workspace);

// Between enter_program and leave_program the job's timeout applies, and a crash is attributed to `program`.
void enter_program(const struct workspace* workspace, int program);
void leave_program(const struct workspace* workspace, int program);

// Sets `check_status` for each unchecked program. Each program is one layer, whose output is the last of `ios`.
void check_programs(const struct workspace* workspace);
// Runs the requested tasks of program 0, which is one layer, and saves the output ranges that they accessed.
void run_partial_check(const struct workspace* workspace);
// Times the passed programs in interleaved rounds and prints the samples.
void time_programs(const struct workspace* workspace);
