#pragma once

#include "schedules/tensor_cores/layout.h"
#include "tests/cuda/fake_driver_fixture.h"
#include "tests/generators/layer_cases.h"

namespace hone {

// The largest relative errors of one layer in each float mode.
inline constexpr double kTf32Tolerance = 2e-6;
inline constexpr double kFp16Tolerance = 2e-3;

inline double get_tolerance(const Schedule& schedule) {
  return get_algorithm(schedule).is_16_bit ? kFp16Tolerance : kTf32Tolerance;
}

// Returns the largest error of each row along the last axis, relative to that row's largest finite value. It is
// infinite unless the non-finite values are equal.
std::vector<double> compute_row_errors(const Tensor& actual, const Tensor& expected);

class TensorCoreFixture : public FakeDriverFixture {
 protected:
  // Compiles `model`, with `schedule` adapted to each GEMM or attention layer. Throws if that is illegal.
  [[nodiscard]] aot::Plan compile_model(const Model& model, const TensorCoreSchedule& schedule) const;
  [[nodiscard]] Tensor run_model(const Model& model, const aot::Plan& plan, const std::vector<Tensor>& inputs) const;
  // These functions check the output of `model` on random inputs, and its tested layer's memory accesses and bank
  // conflicts.
  void check_model(const Model& model, const TensorCoreSchedule& schedule) const {
    check_plan(model, compile_model(model, schedule));
  }
  void check_plan(const Model& model, const aot::Plan& plan) const;

  const Target& target_ = get_gpu_target(GpuApi::cuda);
};

}  // namespace hone
