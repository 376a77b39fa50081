#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/runner/engine.h"
#include "harness/runner/system.h"

struct output_checker {
  const struct workspace* workspace;
  const struct runner_io* output_io;
  struct check_buffers buffers;
  size_t output_bytes;  // Size of the output without the padding between pixels.
  const int64_t* sample;
  size_t sample_count;
  const char* expected;
  uint64_t* digests;
  size_t block_count;
  uint64_t trusted_digest;
};

static void fill_io_buffers(const struct output_checker* checker) {
  const struct workspace* workspace = checker->workspace;
  for (int i = 0; i < workspace->io_count; ++i) {
    const struct guarded_buffer* io = &checker->buffers.ios[i];
    if (workspace->ios[i].is_input) {
      memcpy(io->data, workspace->regions[HONE_FIRST_IO + i], io->bytes);
    } else {
      memset(io->data, io->poison, io->bytes);
    }
  }
}

// Compacts the output by removing the padding between its pixels. Returns false if the padding was overwritten.
static bool remove_pixel_padding(const struct output_checker* checker) {
  const struct guarded_buffer* output = checker->buffers.output;
  const size_t pixel_bytes = checker->workspace->job.check.pixel_bytes;
  const size_t stride = checker->workspace->job.check.pixel_stride_bytes;
  for (size_t i = 1; stride > pixel_bytes && i * pixel_bytes < checker->output_bytes; ++i) {
    for (size_t byte = (i - 1) * stride + pixel_bytes; byte < i * stride; ++byte) {
      if ((unsigned char)output->data[byte] != output->poison) return false;
    }
    memmove(output->data + i * pixel_bytes, output->data + i * stride, pixel_bytes);
  }
  return true;
}

static enum runner_check_status inspect_io_buffers(const struct output_checker* checker) {
  const struct workspace* workspace = checker->workspace;
  for (int i = 0; i < workspace->io_count; ++i) {
    const struct guarded_buffer* io = &checker->buffers.ios[i];
    if (!has_intact_margins(io)) return RUNNER_OUT_OF_BOUNDS_WRITE;
    if (workspace->ios[i].is_input && memcmp(io->data, workspace->regions[HONE_FIRST_IO + i], io->bytes) != 0) {
      return RUNNER_INPUT_MODIFIED;
    }
  }
  return remove_pixel_padding(checker) ? RUNNER_PASSED : RUNNER_OUT_OF_BOUNDS_WRITE;
}

static enum runner_check_status run_guarded_program(const struct output_checker* checker, int index,
                                                    bool is_first_run) {
  position_io_buffers(&checker->buffers, index, is_first_run);
  fill_io_buffers(checker);
  if (!run_guarded_step(&checker->buffers, index, runner_programs[index]->run_steps)) return RUNNER_OUT_OF_BOUNDS_WRITE;
  return inspect_io_buffers(checker);
}

static bool is_sample_correct(const struct output_checker* checker, struct error_stats* errors) {
  const struct runner_check_options* options = &checker->workspace->job.check;
  const element_type type = checker->output_io->type;
  const int64_t channel_count = (int64_t)(options->pixel_bytes / get_element_bytes(type));
  *errors = (struct error_stats){0};
  for (size_t i = 0; i < checker->sample_count; ++i) {
    const int64_t pixel = checker->sample[i];
    compare_values(errors, checker->buffers.output->data + (size_t)pixel * options->pixel_bytes,
                   checker->expected + i * options->pixel_bytes, pixel * channel_count, channel_count, type);
  }
  return get_relative_error(errors) <= options->tolerance;
}

static bool is_output_finite(const struct output_checker* checker, struct error_stats* errors) {
  const float* values = (const float*)checker->buffers.output->data;
  for (size_t i = 0; i < checker->output_bytes / sizeof(float); ++i) {
    if (isfinite(values[i])) continue;
    errors->worst_index = (int64_t)i;
    return false;
  }
  return true;
}

static uint64_t compute_output_digest(const struct output_checker* checker) {
  const size_t block_bytes = checker->workspace->job.check.block_bytes;
  for (size_t block = 0; block < checker->block_count; ++block) {
    const size_t offset = block * block_bytes;
    checker->digests[block] =
        compute_digest(checker->buffers.output->data + offset, min_size(block_bytes, checker->output_bytes - offset));
  }
  return compute_digest(checker->digests, checker->block_count * sizeof(uint64_t));
}

static enum runner_check_status check_program(struct output_checker* checker, int index) {
  struct runner_slot* slot = &checker->workspace->slots[index];
  const element_type type = checker->output_io->type;
  const bool is_all_finite = type == ELEMENT_F32 && checker->workspace->job.check.is_all_finite;
  if (!pack_weights(&checker->buffers, index)) return RUNNER_OUT_OF_BOUNDS_WRITE;

  enum runner_check_status status = run_guarded_program(checker, index, true);
  if (status != RUNNER_PASSED) return status;
  if (!is_sample_correct(checker, &slot->errors)) return RUNNER_MISMATCH;
  if (is_all_finite && !is_output_finite(checker, &slot->errors)) return RUNNER_NOT_FINITE;

  // Any byte value can be correct, so only a second run or a trusted digest proves that no poison byte remains.
  const uint64_t digest = compute_output_digest(checker);
  const bool is_fully_written = is_all_finite || digest == checker->trusted_digest;
  if (!is_fully_written || slot->check_seconds < kLongRunSeconds) {
    status = run_guarded_program(checker, index, false);
    if (status != RUNNER_PASSED) return status;
    if (compute_output_digest(checker) != digest) return RUNNER_NONDETERMINISTIC;
  }
  checker->trusted_digest = digest;
  if (!is_float_element(type)) {
    write_bytes(format_indexed_name("digests", index), checker->digests, checker->block_count * sizeof(uint64_t));
  }
  return RUNNER_PASSED;
}

static struct output_checker make_checker(const struct workspace* workspace) {
  const struct runner_check_options* options = &workspace->job.check;
  struct output_checker checker = {.workspace = workspace,
                                   .output_io = &workspace->ios[workspace->io_count - 1],
                                   .buffers = create_check_buffers(workspace),
                                   .sample = map_shared_file("sample"),
                                   .sample_count = get_file_size("sample") / sizeof(int64_t),
                                   .expected = map_shared_file("expected"),
                                   .trusted_digest = options->trusted_digest};
  checker.output_bytes = round_up(checker.output_io->bytes, options->pixel_stride_bytes) / options->pixel_stride_bytes *
                         options->pixel_bytes;
  checker.block_count = round_up(checker.output_bytes, options->block_bytes) / options->block_bytes;
  checker.digests = allocate_zeroed(checker.block_count, sizeof(uint64_t));
  return checker;
}

void check_programs(const struct workspace* workspace) {
  struct output_checker checker = {0};
  for (int i = 0; i < runner_program_count; ++i) {
    if (workspace->slots[i].check_status != RUNNER_UNCHECKED) continue;
    if (!checker.workspace) checker = make_checker(workspace);
    workspace->slots[i].check_status = check_program(&checker, i);
  }
  free(checker.digests);
  free_check_buffers(&checker.buffers);
}
