// The TopK generators. A CPU keeps each pixel's best keys in a heap, and a GPU merges sorted runs in parallel.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "generators/common/epilogue.h"
#include "generators/gpu/gpu_generator.h"
#include "generators/layers/elementwise_generator.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// The uint64 words of an element's sort key, most significant first. A greater key precedes in TopK's result. The low
// 32 bits are the element's distance from the end of its pixel, so keys are unique and are neither 0 nor all ones.
using SortKey = std::vector<Expr>;

SortKey load_sort_key(const KernelGenerator& kernel, const Expr& pixel, const Expr& index) {
  const Workload& workload = kernel.spec.workload;
  Expr value = load_input(kernel, pixel, index);
  if (workload.type == DType::f32) {
    // Both zeros map to 0, and every NaN maps to the successor of infinity.
    const Expr magnitude = min(get_magnitude_bits(value), kInfinityBits + 1);
    value = select(Halide::reinterpret<std::int32_t>(value) < 0 && magnitude <= kInfinityBits, -magnitude, magnitude);
  }
  const Halide::Type bits = Halide::UInt(value.type().bits());
  const bool is_largest = std::get<TopK>(workload.tensor_op).is_largest;
  const Expr flipped_bits = reinterpret(bits, is_largest ? value.type().min() : value.type().max());
  const Expr ordered = cast<std::uint64_t>(reinterpret(bits, value) ^ flipped_bits);
  const Expr distance = cast<std::uint64_t>(cast<std::uint32_t>(workload.input.channels - index));
  return workload.type == DType::i64 ? SortKey{ordered, distance} : SortKey{(ordered << 32) | distance};
}

Expr is_less(const SortKey& a, const SortKey& b) {
  return a.size() == 1 ? a[0] < b[0] : a[0] < b[0] || (a[0] == b[0] && a[1] < b[1]);
}

SortKey select_key(const Expr& condition, SortKey a, const SortKey& b) {
  for (std::size_t word = 0; word < a.size(); ++word) a[word] = select(condition, a[word], b[word]);
  return a;
}

// Returns get_body(value) with the int32 `value` bound to a variable, which keeps a chain of calls linear in size.
Expr bind_index(const Expr& value, const std::function<Expr(const Expr&)>& get_body) {
  namespace ir = Halide::Internal;
  const std::string name = ir::unique_name('i');
  return ir::Let::make(name, value, get_body(ir::Variable::make(Halide::Int(32), name)));
}

// The heap is a full binary tree in the slots from 1, with its least key at the root. Slots after the first `count_`
// hold the greatest key. The sorted keys follow the tree.
class HeapTopKGenerator : public ElementwiseGenerator {
 public:
  using ElementwiseGenerator::ElementwiseGenerator;

 private:
  // The assignments of one iteration, which are made after all of their operands are loaded.
  struct Assignments {
    std::vector<Expr> words;
    std::vector<Expr> slots;
    std::vector<Expr> values;

    void add_key(const Expr& slot, const SortKey& key) {
      for (std::size_t word = 0; word < key.size(); ++word) {
        words.emplace_back(static_cast<int>(word));
        slots.push_back(slot);
        values.push_back(key[word]);
      }
    }
  };

  [[nodiscard]] SortKey load_slot(const Expr& slot) const {
    SortKey key(word_count_);
    for (int word = 0; word < word_count_; ++word) key[word] = heap_(word, slot, stages_.row);
    return key;
  }

  // Replaces the root with `key` if that is greater. The path through each node's lesser child is sorted and does not
  // depend on `key`, so each of its slots receives the median of its own key, its child's key and `key`.
  [[nodiscard]] Assignments replace_root(const SortKey& key) const {
    Assignments assignments;
    Expr slot = 1;
    for (int level = 1; level <= level_count_; ++level) {
      SortKey median = select_key(is_less(load_slot(slot), key), key, load_slot(slot));
      const Expr child = bind_index(slot, [&](const Expr& parent) {
        return 2 * parent + cast<std::int32_t>(is_less(load_slot(2 * parent + 1), load_slot(2 * parent)));
      });
      if (level < level_count_) median = select_key(is_less(load_slot(child), key), load_slot(child), median);
      assignments.add_key(slot, median);
      slot = child;
    }
    return assignments;
  }

  void add_update(const Assignments& assignments) {
    heap_(Halide::scatter(assignments.words), Halide::scatter(assignments.slots), stages_.row) =
        Halide::gather(assignments.values);
    heap_.update(heap_.num_update_definitions() - 1).unscheduled();
  }

  Expr compute_anchor(const Expr& pixel, const Expr& channel) override {
    const int value_count = spec.workload.input.channels;
    const int first_result = 1 << level_count_;
    const Halide::Type word_type = Halide::UInt(64);
    heap_(stages_.element, stages_.x, stages_.row) = select(stages_.x <= count_, word_type.min(), word_type.max());

    RDom index(0, value_count);
    const SortKey key = load_sort_key(*this, stages_.row, index);
    index.where(is_less(load_slot(1), key));
    add_update(replace_root(key));

    const RDom step(0, count_);
    Assignments extraction = replace_root(SortKey(word_count_, word_type.max()));
    extraction.add_key(first_result + count_ - 1 - step, load_slot(1));
    add_update(extraction);
    return value_count - cast<std::int64_t>(cast<std::uint32_t>(heap_(word_count_ - 1, first_result + channel, pixel)));
  }

  void schedule_loops() override {
    ElementwiseGenerator::schedule_loops();
    heap_.compute_at(stages_.output, stages_.store[3]);
  }

  int count_ = spec.workload.output.channels;
  int level_count_ = std::bit_width(static_cast<unsigned>(count_));
  int word_count_ = spec.workload.type == DType::i64 ? 2 : 1;
  Func heap_{"heap"};  // The words of the keys, indexed by (word, slot, pixel).
};

constexpr int kMergeFanIn = 16;

// One launch, which merges each kMergeFanIn consecutive runs. A run holds the sorted indices of the best elements among
// `span` channels, and is stored at the offset of the first of those. Each thread finds the rank of one element by a
// binary search in every run. The launches alternate between each pixel's two scratch arrays, and the last one stores
// the result.
class MergeTopKGenerator : public KernelGenerator {
 public:
  MergeTopKGenerator(const KernelSpec& kernel_spec, int pass, int span)
      : KernelGenerator(kernel_spec), pass_(pass), span_(span) {}

 private:
  [[nodiscard]] bool is_last_pass() const { return run_count_ <= kMergeFanIn; }

  // The two scratch arguments differ only in their indices.
  void declare_buffers() override {
    if (pass_ > 0) {
      const Size pixel_count = spec.workload.input.get_sizes().get_pixel_count();
      signature_.scratch_bytes = round_up(pixel_count * size_ * array_count_ * sizeof(std::int32_t), 64);
      runs_ = declare_input("runs", Halide::Int(32), {BufferRole::scratch, (pass_ - 1) % 2});
    }
    if (is_last_pass()) {
      KernelGenerator::declare_buffers();
    } else {
      inputs.push_back(declare_input(get_input_name(0), to_halide_type(spec.workload.type), {BufferRole::input}));
      declare_output("merged", Halide::Int(32), {BufferRole::scratch, pass_ % 2});
    }
  }

  // Returns the index in the scratch buffer of the array that `pass` writes for `pixel`.
  [[nodiscard]] Expr get_array(const Expr& pixel, int pass) const { return (pixel * array_count_ + pass % 2) * size_; }

  [[nodiscard]] Expr get_run_length(const Expr& run) const { return clamp(size_ - run * span_, 0, max_run_length_); }

  [[nodiscard]] Expr load_index(const Expr& pixel, const Expr& run, const Expr& position) const {
    const Expr offset = clamp(run * span_ + position, 0, size_ - 1);
    return pass_ == 0 ? offset : clamp((*runs_)(get_array(pixel, pass_ - 1) + offset), 0, size_ - 1);
  }

  [[nodiscard]] Expr count_greater_keys(const Expr& pixel, const Expr& run, const SortKey& key) const {
    Expr count = 0;
    for (auto step = static_cast<int>(std::bit_floor<unsigned>(max_run_length_)); step > 0; step /= 2) {
      count = bind_index(count, [&](const Expr& known_count) {
        const Expr position = known_count + (step - 1);
        const Expr index = load_index(pixel, run, min(position, max_run_length_ - 1));
        const Expr is_greater = position < get_run_length(run) && is_less(key, load_sort_key(*this, pixel, index));
        return known_count + select(is_greater, step, 0);
      });
    }
    return count;
  }

  void define_algorithm() override {
    TaskGrid tasks(*this);
    const Expr position = tasks.add_axis(max_run_length_);
    const Expr run = tasks.add_axis(run_count_);
    const Expr pixel = tasks.add_axis(spec.workload.input.get_sizes().get_pixel_count());
    signature_.task_count = tasks.count();

    const Expr index = load_index(pixel, run, position);
    const Expr first_run = run / kMergeFanIn * kMergeFanIn;
    const RDom sibling(0, std::min(kMergeFanIn, run_count_));
    rank_() = 0;
    rank_() += count_greater_keys(pixel, first_run + sibling, load_sort_key(*this, pixel, index));

    RDom store(0, 1);
    store.where(position < get_run_length(run) && rank_() < count_);
    const Expr channel = clamp(rank_(), 0, count_ - 1) + store;
    Func output = get_output();
    if (is_last_pass()) {
      store_result(*this, output, cast<std::int64_t>(index), pixel, channel);
    } else {
      output(get_array(pixel, pass_) + first_run * span_ + channel) = index;
    }
  }

  void schedule_loops() override { rank_.compute_root().store_in(Halide::MemoryType::Register); }

  int pass_;
  int span_;
  int size_ = spec.workload.input.channels;
  int count_ = spec.workload.output.channels;
  int array_count_ = size_ > kMergeFanIn* kMergeFanIn ? 2 : 1;
  int run_count_ = ceil_div(size_, span_);
  int max_run_length_ = std::min(span_, count_);
  FlatBuffer* runs_ = nullptr;
  Func rank_{"rank"};
};

}  // namespace

std::unique_ptr<KernelGenerator> make_top_k_generator(const KernelSpec& spec) {
  return std::make_unique<HeapTopKGenerator>(spec);
}

std::vector<std::unique_ptr<KernelGenerator>> make_gpu_top_k_generators(const KernelSpec& spec) {
  std::vector<std::unique_ptr<KernelGenerator>> launches;
  for (std::int64_t span = 1; launches.empty() || span < spec.workload.input.channels; span *= kMergeFanIn) {
    launches.push_back(
        std::make_unique<MergeTopKGenerator>(spec, static_cast<int>(launches.size()), static_cast<int>(span)));
  }
  return launches;
}

}  // namespace hone::generators
