// Tests each check of the fake CUDA driver with a caller that violates it.
#include <gmock/gmock.h>

#include <ranges>
#include <sstream>
#include <thread>

#include "aot/toolchain.h"
#include "support/process.h"
#include "tests/cuda/fake_driver_fixture.h"

namespace hone::fake_cuda {
namespace {

using testing::HasSubstr;

constexpr const char* kIncrementPtx = R"(.version 7.1
.target sm_80
.address_size 64
.visible .entry increment(.param .u64 .ptr .align 1 word) .maxntid 64, 1, 1 {
  .reg .b32 %r;
  .reg .b64 %d;
  ld.param.b64 %d, [word];
  ld.global.b32 %r, [%d];
  add.s32 %r, %r, 1;
  st.global.b32 [%d], %r;
})";

void launch_and_destroy_graph(Handle graph, std::initializer_list<Handle> streams) {
  Handle executable = 0;
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  cuGraphDestroy(graph);
  for (const Handle stream : streams) cuGraphLaunch(executable, stream);
  cuGraphExecDestroy(executable);
}

class FakeDriverTest : public FakeDriverFixture {
 protected:
  void SetUp() override {
    ASSERT_EQ(cuInit(0), kSuccess);
    cuDevicePrimaryCtxRetain(&context_, 0);
    cuCtxPushCurrent_v2(context_);
    cuStreamCreate(&stream_a_, kNonBlocking);
    cuStreamCreate(&stream_b_, kNonBlocking);
    cuEventCreate(&event_, 0);
    cuModuleLoadData(&module_, kIncrementPtx);
    cuModuleGetFunction(&function_, module_, "increment");
    cuMemAlloc_v2(&counter_, 4);
    cuMemsetD8_v2(counter_, 0, 4);
    cuCtxSynchronize();
  }

  void TearDown() override {
    cuCtxSynchronize();
    cuMemFree_v2(counter_);
    cuModuleUnload(module_);
    cuEventDestroy_v2(event_);
    cuStreamDestroy_v2(stream_a_);
    cuStreamDestroy_v2(stream_b_);
    cuCtxPopCurrent_v2(nullptr);
    cuDevicePrimaryCtxRelease_v2(0);
    FakeDriverFixture::TearDown();
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard): the driver logs any error.
  CudaResult launch_increment(Handle stream, DeviceAddress address, unsigned block_count = 1, unsigned thread_count = 1,
                              unsigned shared_bytes = 0) const {
    void* parameter = &address;
    return cuLaunchKernel(function_, block_count, 1, 1, thread_count, 1, 1, shared_bytes, stream, &parameter, nullptr);
  }

  [[nodiscard]] int read_counter(Handle stream) const {
    int value = -1;
    cuMemcpyDtoHAsync_v2(&value, counter_, 4, stream);
    EXPECT_EQ(value, -1);
    cuStreamSynchronize(stream);
    return value;
  }

  void expect_error(CudaResult result, CudaResult expected, const char* reason) {
    EXPECT_EQ(result, expected) << reason;
    EXPECT_THAT(take_diagnostics(), HasSubstr(reason));
  }

  Handle context_ = 0, stream_a_ = 0, stream_b_ = 0, event_ = 0, module_ = 0, function_ = 0;
  DeviceAddress counter_ = 0;
};

TEST_F(FakeDriverTest, RejectsInvalidLaunchesPointersAndHandles) {
  expect_error(launch_increment(stream_a_, counter_, 0), kInvalidValue, "grid");
  expect_error(launch_increment(stream_a_, counter_, 1, 65), kInvalidValue, "more threads");
  expect_error(launch_increment(stream_a_, counter_, 1, 1, 49'153), kInvalidValue, "shared memory");
  expect_error(launch_increment(stream_a_, counter_ + 8), kInvalidValue, "outside every allocation");
  expect_error(cuLaunchKernel(function_, 1, 1, 1, 1, 1, 1, 0, stream_a_, nullptr, nullptr), kInvalidValue, "fewer");
  expect_error(launch_increment(event_, counter_), kInvalidHandle, "wrong type");
  expect_error(cuMemsetD8Async(counter_, 0, 5, stream_a_), kInvalidValue, "not inside");
  expect_error(cuMemFree_v2(counter_ + 1), kInvalidValue, "not live");
  Handle handle = 0;
  expect_error(cuModuleLoadData(&handle, "kernel void k() {}"), kInvalidPtx, "line 1");
  float milliseconds = 0;
  expect_error(cuEventElapsedTime(&milliseconds, event_, event_), kInvalidHandle, "no timestamp");
  cuEventRecord(event_, stream_a_);
  expect_error(cuEventElapsedTime(&milliseconds, event_, event_), kNotReady, "not completed");
}

TEST_F(FakeDriverTest, RequiresOwningContextAndInitializingProcess) {
  std::thread([&] { expect_error(launch_increment(stream_a_, counter_), kInvalidContext, "no context"); }).join();
  Handle other = 0;
  cuCtxCreate_v2(&other, 0, 0);
  expect_error(launch_increment(stream_a_, counter_), kInvalidHandle, "not current");
  cuCtxDestroy_v2(other);
  EXPECT_EXIT(_exit(cuInit(0)), testing::ExitedWithCode(kNotInitialized), "");
  EXPECT_THAT(take_diagnostics(), HasSubstr("forked"));
}

TEST_F(FakeDriverTest, OrdersStreamsOnlyByEvents) {
  launch_increment(stream_a_, counter_);
  cuEventRecord(event_, stream_a_);
  cuStreamWaitEvent(stream_b_, event_, 0);
  EXPECT_EQ(read_counter(stream_b_), 1);
  EXPECT_EQ(take_diagnostics(), "");

  const int seven = 7;
  cuMemcpyHtoD_v2(counter_, &seven, 4);
  EXPECT_EQ(read_counter(stream_b_), 1);
  cuCtxSynchronize();
  EXPECT_THAT(take_diagnostics(), HasSubstr("cuMemcpyHtoD_v2 races with cuMemcpyDtoHAsync_v2"));
}

TEST_F(FakeDriverTest, OrdersGraphNodesOnlyByDependencies) {
  for (const std::size_t edge_count : {1, 0}) {
    void* parameter = &counter_;
    const KernelNodeParams launch{function_, {1, 1, 1}, {1, 1, 1}, 0, &parameter};
    Handle graph = 0, node = 0;
    cuGraphCreate(&graph, 0);
    cuGraphAddKernelNode(&node, graph, nullptr, 0, &launch);
    cuGraphAddKernelNode(&node, graph, &node, edge_count, &launch);
    launch_and_destroy_graph(graph, {stream_a_});
    EXPECT_EQ(read_counter(stream_a_), edge_count == 1 ? 2 : 4);
    EXPECT_EQ(take_diagnostics().contains("races"), edge_count == 0);
  }
}

TEST_F(FakeDriverTest, LargeSharedMemoryRequiresOptIn) {
  constexpr int kMaxDynamicSharedBytes = 8;
  expect_error(cuFuncSetAttribute(function_, kMaxDynamicSharedBytes, 100 << 10), kInvalidValue, "opt-in limit");
  EXPECT_EQ(cuFuncSetAttribute(function_, kMaxDynamicSharedBytes, 64 << 10), kSuccess);
  EXPECT_EQ(launch_increment(stream_a_, counter_, 1, 1, 64 << 10), kSuccess);
  expect_error(launch_increment(stream_a_, counter_, 1, 1, 65 << 10), kInvalidValue, "shared memory");
}

TEST_F(FakeDriverTest, ProgrammaticEdgeOrdersOnlyAccessesAfterWait) {
  for (const std::string_view successor : {"ld.global", "add.s32"}) {
    std::string text = kIncrementPtx;
    text.replace(0, text.find(".address_size"), ".version 7.8\n.target sm_90\n");
    text.insert(text.find(successor), "griddepcontrol.wait; ");
    Handle module = 0, graph = 0, first = 0, second = 0;
    expect_error(cuModuleLoadData(&module, text.c_str()), kInvalidPtx, "compute capability");
    setenv("FAKE_CUDA_COMPUTE_CAPABILITY", "90", 1);
    ASSERT_EQ(cuModuleLoadData(&module, text.c_str()), kSuccess);
    void* parameter = &counter_;
    KernelNodeParams launch{0, {1, 1, 1}, {1, 1, 1}, 0, &parameter};
    cuModuleGetFunction(&launch.function, module, "increment");
    cuGraphCreate(&graph, 0);
    for (Handle* node : {&first, &second}) cuGraphAddKernelNode(node, graph, nullptr, 0, &launch);
    EXPECT_EQ(cuGraphAddDependencies_v2(graph, &first, &second, &kProgrammaticEdge, 1), kSuccess);
    expect_error(cuGraphAddDependencies_v2(graph, &first, &second, nullptr, 1), kInvalidValue, "exists already");
    launch_and_destroy_graph(graph, {stream_a_});
    cuStreamSynchronize(stream_a_);
    EXPECT_EQ(take_diagnostics().contains("before griddepcontrol.wait"), successor == "add.s32");
    cuModuleUnload(module);
    unsetenv("FAKE_CUDA_COMPUTE_CAPABILITY");
  }
}

TEST_F(FakeDriverTest, RunsCapturedCommandsOnlyOnGraphLaunch) {
  Handle graph = 0;
  cuStreamBeginCapture_v2(stream_a_, kGlobal);
  launch_increment(stream_a_, counter_);
  cuStreamEndCapture(stream_a_, &graph);
  EXPECT_EQ(read_counter(stream_a_), 0);
  launch_and_destroy_graph(graph, {stream_a_, stream_b_});
  EXPECT_EQ(read_counter(stream_b_), 2);
}

TEST_F(FakeDriverTest, EnforcesCaptureRules) {
  const auto run_on_thread = [&](const std::function<CudaResult()>& action) {
    CudaResult result = kUnknown;
    std::thread([&] {
      cuCtxSetCurrent(context_);
      result = action();
    }).join();
    return result;
  };
  Handle graph = 0;
  expect_error(cuStreamBeginCapture_v2(0, kGlobal), kCaptureUnsupported, "legacy");
  expect_error(cuStreamEndCapture(stream_a_, &graph), kIllegalState, "not capturing");

  cuStreamBeginCapture_v2(stream_a_, kGlobal);
  expect_error(cuStreamBeginCapture_v2(stream_a_, kGlobal), kIllegalState, "already");
  expect_error(run_on_thread([&] { return cuStreamSynchronize(stream_b_); }), kCaptureUnsupported, "during a capture");
  expect_error(cuStreamEndCapture(stream_a_, &graph), kCaptureInvalidated, "invalidated");

  cuStreamBeginCapture_v2(stream_a_, kThreadLocal);
  EXPECT_EQ(run_on_thread([&] { return cuStreamSynchronize(stream_b_); }), kSuccess);
  expect_error(cuMemAlloc_v2(&counter_, 4), kCaptureUnsupported, "during a capture");
  expect_error(run_on_thread([&] { return cuStreamEndCapture(stream_a_, &graph); }), kCaptureWrongThread,
               "another thread");
}

TEST_F(FakeDriverTest, KernelFaultIsSticky) {
  EXPECT_EQ(launch_increment(stream_a_, counter_), kSuccess);
  cuMemFree_v2(counter_);
  expect_error(cuStreamSynchronize(stream_a_), kIllegalAddress, "increment, line 8, block 0, thread 0");
  EXPECT_EQ(cuMemAlloc_v2(&counter_, 4), kIllegalAddress);
}

TEST_F(FakeDriverTest, InjectsErrorAtRequestedCall) {
  fake_cuda_inject_error(1, kOutOfMemory);
  for (const CudaResult result : {kSuccess, kOutOfMemory, kSuccess})
    EXPECT_EQ(launch_increment(stream_a_, counter_), result);
  EXPECT_EQ(read_counter(stream_a_), 2);
}

TEST_F(FakeDriverTest, ReportsLeaks) {
  EXPECT_THAT(take_diagnostics_and_leaks(),
              testing::AllOf(HasSubstr("leak from cuMemAlloc"), HasSubstr("leak from cuStreamCreate"),
                             HasSubstr("leak of a context"), HasSubstr("not popped")));
}

// The runtime and the fake driver could share an incorrect declaration, so the runtime's are compared with cuda.h.
TEST(CudaDeclarations, MatchToolkitHeader) {
  const fs::path toolkit = "/usr/local/cuda/include";
  if (!exists(toolkit / "cuda.h")) GTEST_SKIP() << "the CUDA toolkit is not installed";
  const fs::path source = HONE_SOURCE_DIR;
  std::string text = read_file(source / "tests/cuda/declarations.cpp.in");
  std::istringstream lines(read_file(source / "runtime/gpu/cuda_api.h"));
  for (std::string name, token; lines >> token; name = token) {
    if (token == "=") text += "CHECK_CONSTANT(" + name + ")\n";
  }
  ASSERT_THAT(text, HasSubstr("CHECK_CONSTANT(CUDA_SUCCESS)"));
  const TemporaryDirectory directory;
  write_file(directory.path() / "check.cpp", text);
  const ProcessResult result = run_process(
      {{"c++", "-std=c++23", "-fsyntax-only", "-I", source, "-isystem", toolkit, "check.cpp"}, directory.path()});
  EXPECT_TRUE(result.is_success()) << result.err;
}

TEST(FakeDriverSymbols, ExistInRealDriver) {
  const char* stub = "/usr/local/cuda/lib64/stubs/libcuda.so";
  if (!fs::exists(stub)) GTEST_SKIP() << "the CUDA toolkit is not installed";
  const auto list_symbols = [](const char* library) {
    std::istringstream names(
        run_tool({.arguments = {find_llvm_tool("llvm-nm"), "-D", "-j", "--defined-only", library}}));
    const auto is_entry_point = [](const std::string& name) { return name.starts_with("cu"); };
    return std::views::istream<std::string>(names) | std::views::filter(is_entry_point) |
           std::ranges::to<std::vector>();
  };
  EXPECT_THAT(list_symbols(HONE_FAKE_CUDA_LIBRARY),
              testing::AllOf(testing::Contains("cuInit"), testing::IsSubsetOf(list_symbols(stub))));
}

}  // namespace
}  // namespace hone::fake_cuda
