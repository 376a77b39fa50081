// The launches that derive the fp16 weights from the ordinary packed weights. TensorCoreLayout describes both.
#include "generators/common/integer_math.h"
#include "generators/tensor_cores/fp16_scaling.h"
#include "generators/tensor_cores/generators.h"

namespace hone::generators {
namespace {

// Base class for a launch in which each thread writes one word of the packed buffer.
class Fp16PackingGenerator : public TensorCoreGenerator {
 public:
  using TensorCoreGenerator::TensorCoreGenerator;

 protected:
  // Declares the packed buffer as an input, and its part from word `output_offset` as the output.
  void declare_packed_buffers(std::int64_t output_offset, Halide::Type output_type) {
    packed_ = declare_input("packed", Halide::Float(32), {BufferRole::packed});
    declare_output("words", output_type, {BufferRole::packed, 0, static_cast<std::size_t>(4 * output_offset)});
  }

  [[nodiscard]] int get_column_count() const { return gemm.vector_count * kGpuLanes; }
  [[nodiscard]] Expr load_weight(const Expr& matrix, const Expr& depth, const Expr& column) const {
    return (*packed_)((matrix * gemm.depth + depth) * get_column_count() + column);
  }

  void store_word(const TaskGrid& tasks, const Expr& word) {
    signature_.task_count = tasks.count();
    signature_.scratch_bytes = 0;
    stages_.store = make_rdom({1});
    stages_.output = get_output();
    stages_.output(task + stages_.store[0]) = word;
  }

  void schedule_loops() override { apply_schedule(1, stages_); }

  FlatBuffer* packed_ = nullptr;

 private:
  GpuAuxiliaryStages stages_;
};

class ColumnFactorGenerator : public Fp16PackingGenerator {
 public:
  using Fp16PackingGenerator::Fp16PackingGenerator;

 private:
  void declare_buffers() override { declare_packed_buffers(layout_.get_column_factor_offset(), Halide::Int(32)); }

  void define_algorithm() override {
    TaskGrid tasks(*this);
    const Expr column = tasks.add_axis(get_column_count());
    const Expr matrix = tasks.add_axis(gemm.matrix_count);
    const Expr max_magnitude = Halide::maximum(get_magnitude_bits(load_weight(matrix, RDom(0, gemm.depth), column)));
    const Expr factor =
        max((max_magnitude & kFloatExponentMask) - kScaledMaxExponent * kFloatExponentStep, kFloatExponentStep);
    store_word(tasks, select(max_magnitude == 0, 0, factor));
  }
};

class ScaledWeightGenerator : public Fp16PackingGenerator {
 public:
  using Fp16PackingGenerator::Fp16PackingGenerator;

 private:
  void declare_buffers() override { declare_packed_buffers(layout_.get_rhs_offset(), Halide::UInt(32)); }

  void define_algorithm() override {
    TaskGrid tasks(*this);
    const Expr column = tasks.add_axis(get_column_count());
    const Expr word = tasks.add_axis(layout_.get_rhs_depth());
    const Expr matrix = tasks.add_axis(gemm.matrix_count);
    const Expr factor =
        (*packed_)(static_cast<int>(layout_.get_column_factor_offset()) + matrix * get_column_count() + column);
    const Expr scale = Halide::reinterpret<float>(kReciprocalBitsSum - Halide::reinterpret<std::int32_t>(factor));
    const auto encode_weight = [&](const Expr& depth) {
      const Expr scaled = multiply_strictly(load_weight(matrix, min(depth, gemm.depth - 1), column), scale);
      return select(depth < gemm.depth, cast<std::uint32_t>(encode_float16(scaled)), Expr(0U));
    };
    const Expr depth = word / kGpuLanes * (2 * kGpuLanes) + word % kGpuLanes;
    store_word(tasks, encode_weight(depth) | (encode_weight(depth + kGpuLanes) << 16));
  }
};

}  // namespace

std::vector<std::unique_ptr<KernelGenerator>> make_tensor_core_packing_generators(const KernelSpec& spec) {
  std::vector<std::unique_ptr<KernelGenerator>> launches = make_gpu_generators(make_ordinary_spec(spec), true);
  if (get_algorithm(spec.schedule).is_16_bit) {
    launches.push_back(std::make_unique<ColumnFactorGenerator>(spec));
    launches.push_back(std::make_unique<ScaledWeightGenerator>(spec));
  }
  return launches;
}

}  // namespace hone::generators
