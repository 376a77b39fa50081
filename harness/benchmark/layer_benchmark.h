#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "aot/kernel.h"
#include "harness/devices/device.h"

namespace hone::harness {

enum class TrialOutcome : std::uint8_t { ok, compile_failed, crashed, timed_out, wrong };
std::string to_string(TrialOutcome outcome);  // Returns the enumerator's name, which the database stores.

struct Measurement {
  TrialOutcome outcome = TrialOutcome::ok;
  std::string message;          // The cause of a failure.
  std::vector<double> seconds;  // The time of each round. Sample i of every candidate is from the same round.
  double error = 0;             // The largest error divided by the largest expected magnitude.
};

struct BatchResult {
  std::vector<Measurement> candidates;
  double reference_seconds = 0;  // Time of a fixed loop, which measures the clock frequency; 0 on a GPU.
};

struct TimingOptions {
  int thread_count = 1;
  bool cold_weights = false;  // Whether to evict the packed weights from every cache before each sample.
  // Rounds continue until this time per candidate is spent, including eviction, within [min_rounds, max_rounds].
  double seconds_per_candidate = 0.02;
  int min_rounds = 3;
  int max_rounds = 200;
  double timeout_seconds = 20;  // The timeout for one run of one candidate.
};

struct PartialCheckResult {
  TrialOutcome outcome = TrialOutcome::ok;
  std::string message;          // The cause of a failure.
  double error = 0;             // The largest error divided by the largest expected magnitude.
  double checked_fraction = 0;  // Fraction of the layer's output elements that were compared.
};

// The number of multiply-adds that an emulator executes in about one second.
inline constexpr double kPartialCheckMultiplyAdds = 2e8;

// Checks and times candidate kernels for one layer, with the layer's real constants and seeded random inputs.
class LayerBenchmark {
 public:
  LayerBenchmark(const Model& model, std::size_t layer, const Target& target, Device& device);
  ~LayerBenchmark();
  // Checks each kernel that has not passed before, then times the correct ones in interleaved rounds. A kernel that is
  // much slower than the best gets fewer samples. A faulty kernel is reported in the result, not by an exception.
  BatchResult measure_kernels(std::span<const aot::Kernel> kernels, const TimingOptions& options);

  // Checks a kernel on a device too slow to run the whole layer. Runs as many of its first, middle and last tasks as
  // `multiply_adds` allows, at least one of each, and compares every element that they write with the reference.
  PartialCheckResult run_partial_check(const aot::Kernel& kernel, double multiply_adds = kPartialCheckMultiplyAdds);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hone::harness
