#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "generators/common/strict_math.h"
#include "generators/constants.h"
#include "generators/signature.h"
#include "schedules/schedule.h"
#include "targets/target.h"

namespace hone::generators {

// The compile-time parameters of a generator.
struct KernelSpec {
  Workload workload;
  Schedule schedule;
  Target target;
};

using TaskValues = std::vector<std::pair<std::string, Expr>>;
using FlatBuffer = Halide::GeneratorInput<Halide::Buffer<>>;

// Returns the type in which `type` is stored. A float16 is stored as its bits, in a uint16.
Halide::Type to_halide_type(DType type);

// Name prefix of the placeholder call that attach_prefetch emits; the buffer's name follows it. The call is marked pure
// because Halide does not match dot-product patterns in an expression with side effects.
inline constexpr std::string_view kPrefetchCall = "prefetch_from_";

// Returns `value` with a prefetch of `buffer` at `byte_offset` as a side effect. The offset may be out of bounds.
Expr attach_prefetch(const std::string& buffer, const Expr& byte_offset, const Expr& value);

// Name of a placeholder call that is lowered to the address of the load in its argument.
inline constexpr std::string_view kAddressCall = "address_of";

// Base class of all generators. A pipeline computes one task on 1-D buffers; KernelSignature describes its calling
// convention. Halide orders independent stages by name, so renaming a Func can change the generated code.
class KernelGenerator : public Halide::Generator<KernelGenerator> {
 public:
  explicit KernelGenerator(KernelSpec kernel_spec);

  void configure();
  void generate();
  void schedule() { schedule_loops(); }

  // Returns the signature, which is complete except for a CPU's `scratch_bytes` once the pipeline is built.
  [[nodiscard]] const KernelSignature& signature() const { return signature_; }
  // Returns the Halide feature to compile with besides the target's own, or an empty string.
  [[nodiscard]] virtual std::string_view get_halide_feature() const { return {}; }
  // Returns the assembly source of the micro-kernels that the pipeline calls.
  [[nodiscard]] virtual std::string emit_assembly() const { return {}; }

  // Returns a variable that a dynamic CPU kernel sets to `value` at the start of each task. Halide would copy a long
  // `value` into every index that uses it. `value` may depend only on the task and the sizes.
  Expr bind_task_value(const Expr& value);
  // Returns the variables of bind_task_value and their values, in the order of their definitions.
  [[nodiscard]] const TaskValues& task_values() const { return task_values_; }

  // Returns whether a GPU task is computed by a whole thread block rather than by one thread.
  [[nodiscard]] virtual bool is_cooperative() const { return false; }
  [[nodiscard]] virtual int get_block_size() const { return hone::get_block_size(spec.schedule); }

  static std::string get_input_name(std::size_t index) { return "input" + std::to_string(index); }

  // Returns the run-time value of `size`, which is in the workload's symbols, as an int32. A constant is an immediate.
  [[nodiscard]] Expr to_expr(const Size& value) const;

  // These functions load word `index` of the parameter buffer (see `offsets`) as a float or as an int32.
  [[nodiscard]] Expr load_float(const Expr& index) const;
  [[nodiscard]] Expr load_int(const Expr& index) const;
  // Loads the stored value at `element` of Workload::operands[index], which may be a constant. `element` includes the
  // pixel stride.
  [[nodiscard]] Expr load_operand(std::size_t index, const Expr& element) const;

  // Returns `value`, marked so that its store also sets the NaN flag if `is_nan` is true in a stored lane.
  [[nodiscard]] Expr report_nan(const Expr& is_nan, const Expr& value) const;
  // Returns `value`, marked so that a Gather's output store sets the index flag if `is_invalid` is true in a stored
  // lane. The result may be any subexpression of the stored value.
  [[nodiscard]] Expr report_index_error(const Expr& is_invalid, const Expr& value) const;

  const KernelSpec spec;
  const ParameterLayout offsets;
  Input<std::int32_t> task{"task"};
  Input<std::int32_t> task_end{"task_end"};
  Input<Halide::Buffer<std::uint8_t, 1>> scratch{"scratch"};
  std::vector<FlatBuffer*> inputs;  // The input activations, in the order of Layer::inputs.

 protected:
  // Declares the pipeline's buffers. The default declares the layer's inputs and then its output.
  virtual void declare_buffers();
  virtual void define_algorithm() = 0;
  virtual void schedule_loops() = 0;

  FlatBuffer* declare_input(const std::string& name, Halide::Type type, KernelArgument argument);
  // Outputs must be declared after all inputs.
  void declare_output(const std::string& name, Halide::Type type, KernelArgument argument);
  // Returns output `index`, which has no pure definition and is written by update definitions.
  [[nodiscard]] Func get_output(std::size_t index = 0) const { return *outputs_[index].first; }

  // Sets the footprint of the layer's input `index`, or of its output.
  void set_footprint(BufferRole role, int index, const Footprint& footprint);

  KernelSignature signature_;

 private:
  FlatBuffer* parameters_ = nullptr;
  FlatBuffer* error_flags_ = nullptr;
  std::vector<Input<std::int32_t>*> symbols_;
  TaskValues task_values_;
  std::vector<std::pair<Output<Halide::Buffer<>>*, Halide::Type>> outputs_;
};

std::unique_ptr<KernelGenerator> make_cpu_gemm_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_cpu_packing_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_thin_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_thin_packing_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_elementwise_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_attention_generator(const KernelSpec& spec);
// make_reduction_generator covers softmax, normalize, reduce and local_square_sum.
std::unique_ptr<KernelGenerator> make_reduction_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_cumulative_sum_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_top_k_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_gather_generator(const KernelSpec& spec);
// make_resampling_generator covers resample, grid_sample and axis_filter.
std::unique_ptr<KernelGenerator> make_resampling_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_strided_copy_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_depthwise_pool_generator(const KernelSpec& spec);

// Returns the generator of the layer's function on a CPU, or of a layer with independent threads on a GPU.
std::unique_ptr<KernelGenerator> make_layer_generator(const KernelSpec& spec);

// Returns one generator for each launch of a GPU function.
std::vector<std::unique_ptr<KernelGenerator>> make_gpu_generators(const KernelSpec& spec, bool is_packing);

}  // namespace hone::generators
