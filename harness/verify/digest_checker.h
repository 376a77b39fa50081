#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/verify/comparison.h"
#include "harness/verify/sampling.h"
#include "support/arithmetic.h"

namespace hone::harness {

// Checks that all kernels of a quantized layer produce the same output, which is too expensive to compute in full with
// the reference. Outputs are compared by one digest per block of pixels, and the reference decides a differing block.
class DigestChecker {
 public:
  // `model` is a single layer with random inputs, and must outlive the checker.
  explicit DigestChecker(const Model& model)
      : model_(model),
        output_(model.graph.values[model.layers.front().output]),
        pixels_per_block_(ceil_div(count_pixels(output_), kMaxBlockCount)) {}

  [[nodiscard]] std::uint64_t get_block_bytes() const { return pixels_per_block_ * get_pixel_bytes(output_); }
  // Returns the digest of the accepted output's block digests, or 0 if no output is accepted.
  [[nodiscard]] std::uint64_t get_accepted_digest() const {
    const std::span digests(accepted_digests_);
    return digests.empty() ? 0 : compute_digest(digests.data(), digests.size_bytes());
  }

  struct MismatchReport {
    std::optional<std::string> candidate_error{};  // The error, if the new output is incorrect.
    std::optional<std::string> accepted_error{};   // The error, if the previously accepted output is incorrect.
  };
  MismatchReport check_digests(std::vector<std::uint64_t> digests) {
    if (accepted_digests_.empty()) accepted_digests_ = digests;
    if (digests == accepted_digests_) return {};

    const std::int64_t block = std::ranges::mismatch(digests, accepted_digests_).in1 - digests.begin();
    const std::int64_t first = block * pixels_per_block_;
    const std::int64_t end = std::min(first + pixels_per_block_, count_pixels(output_));
    const Tensor expected = evaluate_on_random_inputs(model_, make_pixel_range(first, end));
    const std::uint64_t expected_digest = compute_digest(expected.bytes().data(), expected.bytes().size());
    const std::int64_t channel_count = output_.shape.back();
    const std::string message = fmt::format("an element from {} to {} differs from the reference",
                                            format_element_index(first * channel_count, output_.shape),
                                            format_element_index((end * channel_count) - 1, output_.shape));

    MismatchReport report;
    if (digests[block] != expected_digest) report.candidate_error = message;
    if (accepted_digests_[block] != expected_digest) {
      report.accepted_error = message;
      accepted_digests_ = report.candidate_error ? std::vector<std::uint64_t>() : std::move(digests);
    }
    return report;
  }

 private:
  static constexpr std::int64_t kMaxBlockCount = 4096;

  const Model& model_;
  const Value& output_;
  std::int64_t pixels_per_block_;
  std::vector<std::uint64_t> accepted_digests_;
};

}  // namespace hone::harness
