#include "tests/cuda/ptx/bank_conflicts.h"

#include <algorithm>
#include <set>
#include <span>

namespace hone::ptx {
namespace {

constexpr std::size_t kBankCount = 32;
constexpr std::size_t kWordBytes = 4;

// An aligned access of several words conflicts with another in all of its banks or none, so its first word suffices.
std::size_t count_repeats(std::span<const std::vector<std::uint64_t>> lanes, std::size_t request) {
  std::set<std::uint64_t> words;
  std::array<std::size_t, kBankCount> word_counts{};
  for (const std::vector<std::uint64_t>& addresses : lanes) {
    if (request >= addresses.size()) continue;
    const std::uint64_t word = addresses[request] / kWordBytes;
    if (words.insert(word).second) ++word_counts[word % kBankCount];
  }
  return words.empty() ? 0 : std::ranges::max(word_counts) - 1;
}

}  // namespace

void BankConflictCounter::count_conflicts() {
  for (const auto& [program_counter, accesses] : accesses_) {
    const std::size_t lane_count = kBankCount * kWordBytes / std::max(accesses.size, kWordBytes);
    std::size_t request_count = 0;
    for (const auto& addresses : accesses.addresses) request_count = std::max(request_count, addresses.size());
    for (std::size_t request = 0; request < request_count; ++request) {
      for (std::size_t lane = 0; lane < kWarpSize; lane += lane_count)
        totals_->*accesses.counter += count_repeats(std::span(accesses.addresses).subspan(lane, lane_count), request);
    }
  }
  accesses_.clear();
}

}  // namespace hone::ptx
