#pragma once

#include <cstdint>

namespace hone {

// The SplitMix64 generator. Synthetic weights are derived from its sequence, which must therefore never change.
class SplitMix64 {
 public:
  explicit constexpr SplitMix64(std::uint64_t seed) : seed_(seed) {}

  // Returns the value at `index` in the sequence of `seed`, in constant time.
  static constexpr std::uint64_t get_at(std::uint64_t seed, std::uint64_t index) {
    std::uint64_t bits = seed + ((index + 1) * 0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // The members below satisfy std::uniform_random_bit_generator.
  using result_type = std::uint64_t;
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return UINT64_MAX; }
  constexpr result_type operator()() { return get_at(seed_, index_++); }

 private:
  std::uint64_t seed_;
  std::uint64_t index_ = 0;
};

}  // namespace hone
