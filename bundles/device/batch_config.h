#pragma once

#include "harness/runner/protocol.h"

// The files that the host writes for the batch driver, in the driver's directory:
//   contents          one line for each other file: its compute_digest in hexadecimal, and its path
//   manifest          one line that the driver copies to the results
//   kBatchConfigFile  one batch_config
//   variants          an array of batch_variant, the most capable first
//   kBatchTasksFile   an array of batch_task, in execution order
//   probe             the program that identifies the device
//   runner-N          the runner, linked with all programs of variant N
//   layer-N/          kIosFile, sample, expected and kConstantsSpecFile for distinct layer N
//   model/            kIosFile and kConstantsSpecFile for the model; if checkable, also kDumpRangesFile and expected
//
// The lines of results.txt:
//   hone-results 1
//   manifest LINE
//   probe LINE                  for each line that the probe printed
//   setting VARIANT THREAD_COUNT IS_EMULATED
//   race LAYER SECONDS          for each completed batch_task, followed by the next three kinds of line
//   entrant OUTCOME CHECK_STATUS SIGNAL EXIT_CODE ERROR_STATS LAST_ERROR_LINE   for each candidate
//   reference SECONDS
//   sample CANDIDATE SECONDS... for each sample that the runner printed
//   end DIGEST                  the digest of all preceding lines
// ERROR_STATS is the seven fields of error_stats.

// NOLINTBEGIN(performance-enum-size,modernize-avoid-c-arrays): this header is C.

static const char* const kResultsHeader = "hone-results 1";
static const char* const kBatchDriverFile = "batch_driver";
static const char* const kBatchConfigFile = "agenda";  // The file name also identifies earlier releases' bundles.
static const char* const kBatchTasksFile = "tasks";
static const char* const kConstantsSpecFile = "constants_spec";

enum { kMaxCandidates = 64, kWholeModel = -1 };

struct batch_config {
  double model_seconds;   // Time limit for the whole-model task.
  double budget_seconds;  // Time limit for all layer tasks together.
  uint64_t core_mask;     // Affinity mask, or 0 for the cores that a library would select.
  int32_t thread_count;   // Thread count, or 0 for a library's default.
};

struct batch_variant {
  char features[256];  // Space-separated CPU features that the variant requires.
  int32_t program_count;
};

// A range of programs in a variant's runner that are checked and timed against each other.
struct batch_task {
  int32_t variant;
  int32_t layer;  // Index of the distinct layer, or kWholeModel.
  int32_t first_program;
  int32_t candidate_count;
  struct runner_job job;
  uint64_t overread_bytes[kMaxCandidates];
};

enum candidate_outcome {
  CANDIDATE_CHECKED,          // The slot's `check_status` is the result.
  CANDIDATE_TERMINATED,       // The runner terminated while running this candidate.
  CANDIDATE_MINORITY_DIGEST,  // The output digest differs from that of the majority of candidates.
};

// NOLINTEND(performance-enum-size,modernize-avoid-c-arrays)
