#pragma once

#include <random>
#include <vector>

#include "graph/ir/graph.h"

namespace hone {

// Returns a generator seeded with HONE_TEST_SEED (default 0) and `case_id`.
std::mt19937 make_test_random(std::vector<int> case_id);

class RandomSampler {
 public:
  explicit RandomSampler(std::mt19937& random) : random_(random) {}

 protected:
  int sample_index(std::size_t count) { return static_cast<int>(random_() % count); }
  template <class T>
  T sample_choice(std::initializer_list<T> choices) {
    return choices.begin()[sample_index(choices.size())];
  }

  std::mt19937& random_;
};

// Returns a small random graph that can contain every operator kind, with irregular sizes and concat and slice views.
Graph make_random_graph(DType type, std::mt19937& random, bool is_dynamic = false);

}  // namespace hone
