#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

namespace hone::db {

// The conditions of a measurement, by which all tuning records are keyed.
struct TuningKey {
  std::string target;
  std::string device;  // The device's key, or "estimated:CORE" if the times are estimates.
  int thread_count = 1;
  std::string code_version;
  auto operator<=>(const TuningKey&) const = default;
};

// Identifies a time series of benchmark runs. The code version is omitted, because it varies along the series.
struct Series {
  std::string model;   // The model's name and the options that change its workload, such as "edsr 1x160x90x3".
  std::string target;  // The --target argument, unexpanded.
  std::string device;  // The user-defined device name, or else the processor's name.
  int thread_count = 1;
  auto operator<=>(const Series&) const = default;
};

enum class RunStatus : std::uint8_t {
  ok,      // The library was verified and timed.
  wrong,   // The output differs from the reference, so the library was not timed.
  failed,  // An error ended the run before it had a result.
};

std::string to_string(RunStatus status);

struct RunLayer {
  std::string name;
  std::string shape;      // A summary of the workload, such as "conv 3x3/2 56x56x128 > 28x28x128 +relu".
  std::string workload;   // The workload's JSON text, by which the layer's trials are keyed.
  std::string algorithm;  // The algorithm's name, or empty for a layer without weights.
  std::string schedule;   // A human-readable summary of the schedule.
  std::string origin;     // The schedule's origin: "measured", "estimated", "borrowed" or "default".
  bool is_quantized = false;
  double seconds = 0;     // The layer's median time.
  double mac_count = 0;   // The multiply-add count of the direct algorithm.
  double byte_count = 0;  // The total size of the layer's inputs, weights and output.
  bool operator==(const RunLayer&) const = default;
};

// Another runtime's time for the same model.
struct BaselineTime {
  std::string name;
  std::string precision;       // The compute type: "f32", "int8" or "bf16".
  bool is_comparable = false;  // Whether the runtime computes at the model's own precision.
  double seconds = 0;          // The median inference time.
  std::string failure{};
  bool operator==(const BaselineTime&) const = default;
};

// One benchmark of one library. A value that was not measured is 0 or empty.
struct BenchmarkRun {
  Series series;
  std::int64_t time_ms = 0;  // The start time, in milliseconds since the Unix epoch.
  std::string revision{};
  std::string machine{};  // The host name, which together with key.device reveals hardware changes.
  RunStatus status = RunStatus::ok;
  std::string failure{};      // The error message, if the status is not ok.
  double tuning_seconds = 0;  // The duration of the tuning that preceded this run.

  // The tuning key and all later members are set only if the status is ok.
  TuningKey key{};
  bool is_estimated = false;      // Whether the times come from the cost model instead of a measurement.
  std::vector<double> samples{};  // One or more whole-model times, in seconds.
  double reference_seconds = 0;   // The time of a fixed reference kernel, which depends only on the machine.
  double peak_float32 = 0;        // The device's multiply-adds per second, on all threads.
  double peak_int8 = 0;
  std::string library_hash{};
  std::int64_t library_bytes = 0;
  std::int64_t memory_bytes = 0;  // The peak resident set size of a program that runs the library.
  std::vector<RunLayer> layers{};
  std::vector<std::string> rewrites{};  // The names of the rewrite rules applied to the graph.
  std::vector<BaselineTime> baselines{};
  bool operator==(const BenchmarkRun&) const = default;
};

std::int64_t get_unix_time_ms();

// A brief run omits its layers and rewrites, so that tens of thousands of runs load quickly.
enum class RunDetail : std::uint8_t { brief, full };

struct TuningPoint {
  double tuning_seconds = 0;  // The cumulative tuning time over all sessions.
  double model_seconds = 0;   // The sum of the layers' best times at that point.
  bool operator==(const TuningPoint&) const = default;
};

}  // namespace hone::db
