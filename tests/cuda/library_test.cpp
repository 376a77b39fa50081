// Tests the API contract of an emitted CUDA library, and the commands that build one, on the fake driver.
#include <gmock/gmock.h>

#include <bit>
#include <thread>

#include "graph/reference/evaluator.h"
#include "harness/verify/verify.h"
#include "support/process.h"
#include "tests/aot/loaded_library.h"
#include "tests/cuda/cuda_client.h"
#include "tests/cuda/fake_driver_fixture.h"

namespace hone::fake_cuda {
namespace {

using testing::HasSubstr;

constexpr const char* kTarget = "host-cuda";

// The stream and the device buffers of one inference.
struct DeviceRun {
  Handle stream;
  void* source;
  void* target;
};

void expect_capture_valid(Handle stream) {
  Handle graph = 0;
  ASSERT_EQ(cuStreamEndCapture(stream, &graph), kSuccess);
  cuGraphDestroy(graph);
}

TEST_F(FakeDriverFixture, RunReportsQuantizationOfNan) { expect_nan_status(kTarget); }

class CudaLibraryTest : public FakeDriverFixture {
 protected:
  explicit CudaLibraryTest(Graph graph = make_quantized_graph()) : graph_(std::move(graph)) {}

  [[nodiscard]] Tensor make_input(unsigned seed) const { return make_random_input(graph_, seed); }
  [[nodiscard]] Tensor allocate_output() const {
    return {graph_.values[graph_.outputs.front().value].type, graph_.outputs.front().shape};
  }
  [[nodiscard]] bool matches_reference(const Tensor& output, unsigned seed) const {
    const double error =
        harness::compare_tensors(output, evaluate_graph(graph_, std::vector{make_input(seed)}).front()).relative_error;
    return error <= (output.type() == DType::f32 ? harness::kModelTolerance : 0);
  }
  [[nodiscard]] Tensor download_output(const DeviceRun& run) const {
    return CudaClient::download_tensor(allocate_output(), run.target, run.stream);
  }
  [[nodiscard]] bool is_run_correct(const LoadedLibrary::Context& context, unsigned seed) const {
    return matches_reference(library_.run_inference(context, make_input(seed)), seed);
  }
  [[nodiscard]] DeviceRun prepare_run(CudaClient& client, Handle stream, unsigned seed = 1) const {
    return {stream, client.upload_tensor(make_input(seed), stream), client.upload_tensor(allocate_output(), stream)};
  }
  int run_device(void* context, const DeviceRun& run) const {
    return library_.run_device(context, std::bit_cast<void*>(run.stream), run.source, run.target);
  }

  Graph graph_;
  LoadedLibrary library_{graph_, kTarget};
};

class CudaDataTypeTest : public CudaLibraryTest, public testing::WithParamInterface<Graph (*)()> {
 protected:
  CudaDataTypeTest() : CudaLibraryTest(GetParam()()) {}
};

TEST_P(CudaDataTypeTest, MatchesReferenceWithHostAndDeviceBuffers) {
  const auto context = library_.create_context(0);
  const Tensor from_host = library_.run_inference(context, make_input(1));
  EXPECT_TRUE(matches_reference(from_host, 1));

  CudaClient client;
  const DeviceRun run = prepare_run(client, client.streams[0]);
  ASSERT_EQ(run_device(context.get(), run), 0);
  EXPECT_TRUE(to_byte_string(download_output(run)) == to_byte_string(from_host));
}

INSTANTIATE_TEST_SUITE_P(FloatAndQuantized, CudaDataTypeTest, testing::Values(make_float_graph, make_quantized_graph));

TEST_F(CudaLibraryTest, OrdersRunsOfOneContextAcrossStreams) {
  CudaClient client;
  std::vector<DeviceRun> runs;
  auto context = library_.create_context(0);
  for (const Handle stream : {client.streams[0], Handle{0}, kPerThreadStream, client.streams[1]}) {
    runs.push_back(prepare_run(client, stream, runs.size() + 1));
    ASSERT_EQ(run_device(context.get(), runs.back()), 0);
    EXPECT_TRUE(stream != kPerThreadStream || is_run_correct(context, 9));
  }
  context.reset();  // Destroying the context must wait for the last run.
  for (std::size_t i = runs.size(); i-- > 0;) EXPECT_TRUE(matches_reference(download_output(runs[i]), i + 1)) << i;
}

TEST_F(CudaLibraryTest, SupportsConcurrentCreateRunAndDestroy) {
  std::vector<std::jthread> threads;
  for (unsigned seed = 1; seed <= 4; ++seed) {
    threads.emplace_back([this, seed] {
      for (int round = 0; round < 5; ++round) {
        const auto context = library_.create_context(0);
        std::thread([&] { EXPECT_TRUE(is_run_correct(context, seed)); }).join();
      }
    });
  }
}

TEST_F(CudaLibraryTest, PreservesCurrentContext) {
  Handle caller_context = 0;
  cuInit(0);
  cuCtxCreate_v2(&caller_context, 0, 0);
  EXPECT_TRUE(is_run_correct(library_.create_context(0), 1));
  Handle current = 0;
  cuCtxGetCurrent(&current);
  EXPECT_EQ(current, caller_context);
  cuCtxDestroy_v2(caller_context);
}

TEST_F(CudaLibraryTest, RejectsCapturingStreamWithoutInvalidatingCapture) {
  CudaClient client;
  const auto context = library_.create_context(0);
  const DeviceRun run = prepare_run(client, client.streams[0]);
  cuStreamBeginCapture_v2(run.stream, kGlobal);
  EXPECT_THAT(library_.get_error_message(run_device(context.get(), run)), HasSubstr("captured"));
  expect_capture_valid(run.stream);
  EXPECT_TRUE(is_run_correct(context, 1));
}

TEST_F(CudaLibraryTest, WorksWhileAnotherThreadCapturesInGlobalMode) {
  const CudaClient client;
  const Handle stream = client.streams[0];
  ASSERT_EQ(cuStreamBeginCapture_v2(stream, kGlobal), kSuccess);
  std::thread([&] {
    EXPECT_NO_THROW(EXPECT_TRUE(is_run_correct(library_.create_context(0), 1)));
    CaptureMode mode = kGlobal;
    cuThreadExchangeStreamCaptureMode(&mode);
    EXPECT_EQ(mode, kGlobal) << "the thread's capture mode must be restored";
  }).join();
  expect_capture_valid(stream);
}

TEST_F(CudaLibraryTest, InitializationErrorsHaveSpecificMessages) {
  const auto get_message = [&](int error) -> std::string {
    fake_cuda_inject_error(0, static_cast<CudaResult>(error));
    void* context = nullptr;
    return library_.get_error_message(library_.create(0, &context));
  };
  EXPECT_THAT(get_message(3), HasSubstr("not ready"));
  EXPECT_THAT(get_message(36), HasSubstr("too old"));
  EXPECT_THAT(get_message(46), HasSubstr("compute mode"));
  EXPECT_THAT(get_message(221), HasSubstr("no usable compiler"));
  EXPECT_THAT(get_message(223), HasSubstr("CUDA_DISABLE_PTX_JIT"));
  EXPECT_THAT(get_message(802), HasSubstr("daemons"));
  EXPECT_THAT(get_message(803), HasSubstr("does not match"));
  EXPECT_THAT(get_message(804), HasSubstr("cuda-compat"));
}

TEST_F(CudaLibraryTest, ForkedChildGetsStatusWithoutCallingDriver) {
  expect_gpu_rejected_after_fork(library_, make_input(1));
}

// The parameter is the injected error: a transient one or a sticky one.
class CudaFaultInjectionTest : public CudaLibraryTest, public testing::WithParamInterface<CudaResult> {
 protected:
  // Repeats `trial`, failing the first driver call within run_with_injected_error, then the second, and so on.
  void for_each_failure(const std::function<void()>& trial) {
    for (failing_call_index_ = 0, has_failed_ = true; has_failed_ && !HasFailure(); ++failing_call_index_) {
      SCOPED_TRACE("after " + std::to_string(failing_call_index_) + " calls");
      trial();
      EXPECT_EQ(take_diagnostics_and_leaks(), "");
    }
    EXPECT_GT(reported_error_count_, 3);
  }

  // Returns whether `action` succeeded. The library may ignore an error from releasing a resource.
  bool run_with_injected_error(const std::function<int()>& action) {
    fake_cuda_inject_error(failing_call_index_, GetParam());
    const int status = action();
    has_failed_ = fake_cuda_inject_error(-1, kSuccess) < 0;
    EXPECT_TRUE(status == 0 || has_failed_) << library_.get_error_message(status);
    if (status != 0) {
      EXPECT_THAT(library_.get_error_message(status), HasSubstr(GetParam() == kOutOfMemory ? "out of memory" : "GPU"));
      ++reported_error_count_;
    }
    return status == 0;
  }

  [[nodiscard]] bool is_gpu_usable() const { return !has_failed_ || GetParam() == kOutOfMemory; }

  void check_context_usable(const LoadedLibrary::Context& context) const {
    EXPECT_TRUE(!is_gpu_usable() || is_run_correct(context, 2));
  }

 private:
  int failing_call_index_ = 0;
  int reported_error_count_ = 0;
  bool has_failed_ = false;
};

TEST_P(CudaFaultInjectionTest, CreateReturnsValidContextOrNull) {
  for (const bool is_first : {true, false}) {
    for_each_failure([&] {
      const auto other = is_first ? LoadedLibrary::Context(nullptr, nullptr) : library_.create_context(0);
      void* context = this;
      const bool is_created = run_with_injected_error([&] { return library_.create(0, &context); });
      EXPECT_EQ(context != nullptr, is_created);
      if (is_created && is_gpu_usable()) {
        Tensor output = allocate_output();
        EXPECT_EQ(library_.run(context, make_input(1).bytes().data(), output.bytes().data()), 0);
        EXPECT_TRUE(matches_reference(output, 1));
      }
      library_.destroy(context);
      if (other) check_context_usable(other);
    });
  }
}

TEST_P(CudaFaultInjectionTest, RunIsCorrectOrReturnsError) {
  for_each_failure([&] {
    const auto context = library_.create_context(0);
    const Tensor source = make_input(1);
    Tensor output = allocate_output();
    const auto run = [&] { return library_.run(context.get(), source.bytes().data(), output.bytes().data()); };
    EXPECT_TRUE(!run_with_injected_error(run) || matches_reference(output, 1));
    const std::string output_at_return = to_byte_string(output);
    check_context_usable(context);
    EXPECT_TRUE(to_byte_string(output) == output_at_return) << "the output was written after the call";
  });
}

TEST_P(CudaFaultInjectionTest, DeviceRunIsCorrectOrReturnsError) {
  for_each_failure([&] {
    CudaClient client;
    const auto context = library_.create_context(0);
    const DeviceRun run = prepare_run(client, client.streams[0]);
    const bool is_queued = run_with_injected_error([&] { return run_device(context.get(), run); });
    check_context_usable(context);
    EXPECT_TRUE(!is_queued || !is_gpu_usable() || matches_reference(download_output(run), 1));
  });
}

INSTANTIATE_TEST_SUITE_P(AtEachCall, CudaFaultInjectionTest, testing::Values(kOutOfMemory, kIllegalAddress));

class CudaProgramTest : public FakeDriverFixture {
 protected:
  // Shadows libcuda.so.1 with an empty file, so that the dynamic loader cannot find a real driver.
  void remove_driver() const {
    write_file(directory_.path() / "no-driver/libcuda.so.1", "");
    setenv("LD_LIBRARY_PATH", (directory_.path() / "no-driver").c_str(), 1);
  }

  // Runs `tune` with `arguments`, and returns its stdout. Throws if it fails.
  std::string run_tune(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), HONE_PROGRAM);
    arguments.insert(arguments.end(), {"--model", "edsr", "--shape", "1x3x2x3", "--target", kTarget});
    return run_tool({arguments, directory_.path()});
  }
};

TEST_F(CudaProgramTest, ReportsMissingGpuOrDriver) {
  const aot::EmittedLibrary library = emit_test_library(make_quantized_graph(), "net", directory_.path(), kTarget);
  const Command example{{build_program({library}, {library.directory / "example.c"}, library.directory / "example")}};
  EXPECT_THAT(run_tool(example), testing::StartsWith("output[0] = "));
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_THAT(run_process(example).err, HasSubstr("finds no GPU"));
  remove_driver();
  const ProcessResult result = run_process(example);
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, HasSubstr("no CUDA driver"));
}

TEST_F(CudaProgramTest, LinksCudaAndCpuLibrariesTogether) {
  const auto run_with_target = [&](const std::string& target) {
    const fs::path directory = directory_.path() / target;
    const std::vector libraries{emit_test_library(make_float_graph(), "first", directory / "first"),
                                emit_test_library(make_quantized_graph(), "second", directory / "second", target)};
    return run_tool(
        {{build_program(libraries, {get_source_path("tests/aot/programs/two_libraries.c")}, directory / "both")}});
  };
  EXPECT_TRUE(run_with_target(kTarget) == run_with_target("host"));
}

TEST_F(CudaProgramTest, TunesAndVerifiesOnDevice) {
  EXPECT_THAT(run_tune({"--trials", "4", "--out", "lib"}),
              testing::AllOf(HasSubstr("Fake GPU"), HasSubstr("4 trials")));
  EXPECT_TRUE(fs::exists(directory_.path() / "lib/libedsr.a"));
  EXPECT_THAT(run_tune({"verify"}), HasSubstr("match"));
}

TEST_F(CudaProgramTest, TuningWithoutDriverReportsEstimates) {
  remove_driver();
  EXPECT_THAT(run_tune({"--budget", "0", "--out", "lib"}), HasSubstr("estimated"));
  EXPECT_TRUE(fs::exists(directory_.path() / "lib/libedsr.a"));
}

}  // namespace
}  // namespace hone::fake_cuda
