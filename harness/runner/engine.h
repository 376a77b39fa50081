#pragma once

#include "harness/runner/check_buffers.h"

// The engine executes the steps of programs. The runner links either cpu_engine.c or the sources in gpu/.

void open_engine(const struct workspace* job_workspace);
void close_engine(void);

// The two guarded runs use `buffers` and poisoned scratch. They return false if the program wrote to other memory;
// the caller inspects the margins of `buffers`.
bool run_guarded_pack(const struct check_buffers* buffers, int program);
// Runs `step`, which is the program's step or a wrapper around it, and sets `check_seconds` in the program's slot.
bool run_guarded_step(const struct check_buffers* buffers, int program, const hone_step* step);

// Allocates memory for each passed program, laid out as in a library, and packs its weights. The programs share their
// inputs, outputs, arena and scratch. Call load_programs before the functions below.
void load_programs(void);

// run_step and read_dump_range operate on program 0. The returned bytes are valid until the next call.
void run_step(int step);
const char* read_dump_range(const struct runner_dump_range* range);

// Runs `program` once and writes each step's duration to `seconds`. Weights are evicted first if `cold_weights` is set.
// The caller must have called enter_program.
void time_steps(int program, double* seconds);

// Returns the result of time_reference_loop on a CPU, and 0 on a GPU.
double measure_reference_seconds(double target_seconds, double timeout_seconds);
