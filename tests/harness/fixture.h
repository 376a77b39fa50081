#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <random>
#include <ranges>
#include <string>
#include <vector>

#include "harness/benchmark/layer_benchmark.h"
#include "harness/benchmark/model_benchmark.h"
#include "harness/run_directory.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "tests/harness/fake_kernels.h"

namespace hone::harness {

using generators::BufferRole;
using testing::AllOf, testing::Each, testing::ElementsAre, testing::Gt, testing::HasSubstr, testing::Not;
using testing::SizeIs, testing::ThrowsMessage;

inline constexpr TimingOptions kQuickTiming{.seconds_per_candidate = 0, .min_rounds = 2, .timeout_seconds = 10};
inline const auto kThrowsMalformed = ThrowsMessage<EnvironmentError>(HasSubstr("returned malformed"));

inline void expect_timed(const Measurement& measurement) {
  EXPECT_EQ(to_string(measurement.outcome), "ok") << measurement.message;
  EXPECT_THAT(measurement.seconds, AllOf(SizeIs(Gt(0)), Each(Gt(0))));
}

// Asserts that `result`, a Measurement or a PartialCheckResult, reports the specified failure.
void expect_failure(const auto& result, const std::string& outcome, const std::string& message_part) {
  EXPECT_EQ(to_string(result.outcome), outcome) << result.message;
  EXPECT_THAT(result.message, HasSubstr(message_part));
  if constexpr (requires { result.seconds; }) {
    EXPECT_TRUE(result.seconds.empty());
  }
}

// Returns a model in which layer 0 copies the input and `conv_count` padded 3x3 convolutions follow.
inline Model make_conv_model(const Shape& shape, int conv_count) {
  std::mt19937 random(7);
  std::uniform_real_distribution<float> distribution(-0.3F, 0.3F);
  Graph graph;
  ValueId value = graph.add_input("input", DType::f32, shape);
  for (int i = 0; i < conv_count; ++i) {
    Tensor weights(DType::f32, {shape[3], 3, 3, shape[3]});
    for (float& weight : weights.values<float>()) weight = distribution(random);
    const WindowAxis axis{.size = 3, .pad_before = 1, .pad_after = 1};
    const std::string name = "conv" + std::to_string(i);
    value = graph.add_node(name, Conv{{axis, axis}}, {value, graph.add_constant(name + ".weight", weights)});
  }
  graph.add_output("output", value);
  return make_model(std::move(graph));
}

inline Model make_copy_model(DType type, const Shape& shape) {
  Graph graph;
  const ValueId input = graph.add_input("input", type, shape);
  graph.add_output("output", graph.add_node("copy", make_identity_copy(shape), {input}));
  return make_model(std::move(graph));
}

// Provides correct and faulty kernels for the last layer of `model`.
class KernelTest : public testing::Test {
 protected:
  KernelTest(const std::string& target_name, Model test_model)
      : target(parse_target(target_name)), model(std::move(test_model)) {}

  [[nodiscard]] aot::Kernel make_kernel(const std::string& statements) const {
    return wrap_kernel(correct_kernel, workload, target, statements);
  }
  [[nodiscard]] aot::Kernel make_faulty_kernel(KernelFault fault) const {
    return inject_fault(correct_kernel, workload, target, fault);
  }

  const Target target;
  const Model model;
  const Workload workload = make_workload(model.graph, model.layers.back());
  aot::Kernel correct_kernel = make_naive_kernel(model.graph, model.layers.back(), target);
};

class LocalDeviceTest : public testing::Test {
 protected:
  const Target target = parse_target("host");
  const std::unique_ptr<Device> device = open_device(std::nullopt, target);
};

// Runs a small convolution on an emulator, a fake phone or an ssh host.
class RemoteDeviceTest : public KernelTest {
 protected:
  explicit RemoteDeviceTest(const std::string& target_name)
      : KernelTest(target_name, make_conv_model({1, 7, 13, 5}, 1)) {}

  std::vector<Measurement> measure_kernels(Device& device, const std::vector<aot::Kernel>& kernels,
                                           const TimingOptions& options = kQuickTiming) const {
    return LayerBenchmark(model, 1, target, device).measure_kernels(kernels, options).candidates;
  }

  void expect_faults_classified(Device& device) const {
    const TimingOptions options{
        .cold_weights = true, .seconds_per_candidate = 0, .min_rounds = 2, .timeout_seconds = 1};
    aot::Kernel with_weights = correct_kernel;
    with_weights.run.signature.packed_bytes = 256;
    const auto results = measure_kernels(
        device,
        {make_faulty_kernel(KernelFault::crashes), with_weights, make_kernel("int pause(void); pause();"),
         make_faulty_kernel(KernelFault::wrong_border_pixel), make_kernel("run(); output[outputs] = 0;")},
        options);
    const auto outcomes = std::views::transform(results, [](const auto& result) { return to_string(result.outcome); });
    EXPECT_THAT(std::ranges::to<std::vector>(outcomes), ElementsAre("crashed", "ok", "timed_out", "wrong", "crashed"));
    EXPECT_THAT(results[1].seconds, testing::SizeIs(2));
  }

  // Runs a C program whose main function consists of `statements`.
  ProcessResult run_c_program(Device& device, const std::string& statements, const Command& command) const {
    RunDirectory directory(target, device);
    const std::string prefix = "#include <stdio.h>\n#include <unistd.h>\nint main(int count, char** words) {";
    directory.link_program({}, {aot::compile_c_source(prefix + statements + "}", target)});
    return directory.run_program({.command = command});
  }

  void expect_process_io_preserved(Device& device) const {
    const ProcessResult result = run_c_program(
        device, R"(for (int i = 1; i < count; ++i) printf("[%s]", words[i]); fputs("a\nb\r\n", stderr); return 139;)",
        {{"two  words", "it's", "\"$HOME\"", "`id`; *\\", "", "-n", "hone-status 0 0 0 0 end\n"}});
    EXPECT_EQ(result.out, "[two  words][it's][\"$HOME\"][`id`; *\\][][-n][hone-status 0 0 0 0 end\n]");
    EXPECT_EQ(result.err, "a\nb\r\n");
    EXPECT_EQ(result.exit_code, 139);
    EXPECT_EQ(result.signal, 0);
  }

  // Runs a program that writes its pid to `pid_file` and sends SIGINT to this process. Use only in a death test.
  [[noreturn]] void run_until_interrupted(const std::function<std::unique_ptr<Device>()>& open,
                                          const std::string& pid_file) const {
    install_interrupt_handlers();
    try {
      const char* statements = R"(int kill(int, int), atoi(const char*); FILE* file = fopen(words[1], "w");
          fprintf(file, "%d", getpid()); fclose(file); kill(atoi(words[2]), 2); pause();)";
      run_c_program(*open(), statements, {{pid_file, std::to_string(getpid())}});
    } catch (const Interrupted&) {
      std::_Exit(130);
    }
    std::_Exit(0);
  }
};

}  // namespace hone::harness
