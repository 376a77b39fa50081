// Tests of an emitted library's run-time guarantees, through its C API.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <ranges>
#include <sstream>
#include <thread>
#include <utility>

#include "aot/toolchain.h"
#include "graph/reference/evaluator.h"
#include "support/arithmetic.h"
#include "support/process.h"
#include "tests/aot/loaded_library.h"
#include "tests/generators/layer_cases.h"
#include "tests/support/polling.h"

namespace hone::aot {
namespace {

using namespace std::chrono_literals;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr std::int64_t kWeightKilobytes = 8192;

// A memory mapping with an inaccessible guard page at each end.
class GuardedPages {
 public:
  explicit GuardedPages(std::size_t bytes)
      : size_(round_up(bytes, page_size_)),
        mapping_(
            static_cast<char*>(mmap(nullptr, size_ + 2 * page_size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    set_protection(PROT_READ | PROT_WRITE);
  }
  ~GuardedPages() { munmap(mapping_, size_ + 2 * page_size_); }
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;

  void set_protection(int access) const { mprotect(begin(), size_, access); }
  [[nodiscard]] char* begin() const { return mapping_ + page_size_; }
  [[nodiscard]] char* end() const { return begin() + size_; }

 private:
  std::size_t page_size_ = getpagesize();
  std::size_t size_;
  char* mapping_;
};

std::string read_proc_field(const fs::path& file, const std::string& field) {
  const std::string text = read_file(file);
  std::string value;
  std::istringstream(text.substr(text.find(field) + field.size())) >> value;
  return value;
}

std::int64_t read_status_kilobytes(const std::string& field) {
  return std::stoll(read_proc_field("/proc/self/status", field));
}

std::int64_t get_resident_kilobytes(const fs::path& file) {
  std::istringstream lines(read_file("/proc/self/smaps"));
  std::int64_t total = 0;
  bool in_file = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with(file.filename().string())) in_file = true;
    if (line.starts_with("Rss:") && std::exchange(in_file, false)) total += std::stoll(line.substr(4));
  }
  return total;
}

std::vector<fs::path> list_other_threads() {
  std::vector<fs::path> threads;
  for (const fs::path& thread : fs::directory_iterator("/proc/self/task")) {
    if (thread.filename() != std::to_string(gettid())) threads.push_back(thread);
  }
  return threads;
}

// Calls `function(caller)` for each caller index below `caller_count`, each on its own thread, and joins the threads.
void run_concurrent_callers(std::size_t caller_count, const auto& function) {
  std::vector<std::jthread> threads(caller_count);
  for (std::size_t caller = 0; caller < caller_count; ++caller) threads[caller] = std::jthread(function, caller);
}

int pin_to_current_core() {
  cpu_set_t mask{};
  CPU_SET(sched_getcpu(), &mask);
  return sched_setaffinity(0, sizeof mask, &mask);
}

class LibraryApiTest : public testing::Test {
 protected:
  Graph graph = make_float_graph();
  LoadedLibrary library{graph};
  Tensor input = make_random_input(graph);

  [[nodiscard]] std::string compute_output(int thread_count) const {
    return library.compute_bytes(library.create_context(thread_count), input);
  }
};

void expect_near_reference(const Graph& graph, const Tensor& input, const Tensor& output) {
  const Tensor expected = evaluate_graph(graph, {&input, 1}).front();
  float max_magnitude = 0;
  for (const float value : expected.values<float>()) max_magnitude = std::max(max_magnitude, std::abs(value));
  const std::vector<float> values(std::from_range, output.values<float>());
  EXPECT_THAT(values, Pointwise(FloatNear(1e-4F * max_magnitude), expected.values<float>()));
}

TEST_F(LibraryApiTest, OutputMatchesReference) {
  expect_near_reference(graph, input, library.run_inference(library.create_context(2), input));
}

TEST_F(LibraryApiTest, OutputIsIndependentOfThreadCountAndPreviousRun) {
  const std::string expected = compute_output(1);
  const Tensor other_input = make_random_input(graph, 2);
  for (const int thread_count : {0, 1, 2, 3, 7, 64}) {
    const auto context = library.create_context(thread_count);
    EXPECT_TRUE(library.compute_bytes(context, other_input) != expected);
    EXPECT_TRUE(library.compute_bytes(context, input) == expected) << thread_count << " threads";
  }
}

TEST_F(LibraryApiTest, RunIgnoresAndPreservesCallerRoundingMode) {
  std::fesetround(FE_UPWARD);
  const std::string serial_output = compute_output(1);
  const std::string parallel_output = compute_output(3);
  const volatile float tiny = 1e-20F;
  const volatile float sum = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(sum, 1);
  EXPECT_TRUE(serial_output == compute_output(1));
  EXPECT_TRUE(parallel_output == serial_output);
}

TEST_F(LibraryApiTest, SeparateContextsRunConcurrently) {
  std::vector<std::vector<std::string>> outputs(4, std::vector<std::string>(20));
  run_concurrent_callers(outputs.size(), [&](std::size_t caller) {
    const auto context = library.create_context(2);
    const Tensor caller_input = make_random_input(graph, caller + 1);
    for (std::string& output : outputs[caller]) output = library.compute_bytes(context, caller_input);
  });
  for (std::size_t caller = 0; caller < outputs.size(); ++caller) {
    const std::string expected = library.compute_bytes(library.create_context(1), make_random_input(graph, caller + 1));
    EXPECT_EQ(std::ranges::count(outputs[caller], expected), 20);
  }
}

TEST_F(LibraryApiTest, RejectsConcurrentRunOnOneContext) {
  const auto context = library.create_context(2);
  std::atomic<int> error_status = 0;
  run_concurrent_callers(2, [&](std::size_t) {
    Tensor output(DType::f32, graph.outputs.front().shape);
    while (error_status == 0) {
      if (const int status = library.run(context.get(), input.bytes().data(), output.bytes().data()))
        error_status = status;
    }
  });
  EXPECT_THAT(library.get_error_message(error_status), HasSubstr("already running"));
  EXPECT_TRUE(library.compute_bytes(context, input) == compute_output(1));
}

TEST_F(LibraryApiTest, IdleWorkersSleepWithSignalsBlocked) {
  const auto context = library.create_context(4);
  const std::string expected = library.compute_bytes(context, input);
  const std::vector<fs::path> workers = list_other_threads();
  ASSERT_EQ(workers.size(), 3);
  for (const fs::path& worker : workers) {
    const auto read_status = [&](const std::string& field) { return read_proc_field(worker / "status", field); };
    for (int attempt = 0; attempt < 1000 && read_status("State:") != "S"; ++attempt) std::this_thread::sleep_for(10ms);
    const std::string switch_count = read_status("voluntary_ctxt_switches:");
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(read_status("State:"), "S");
    EXPECT_EQ(read_status("voluntary_ctxt_switches:"), switch_count);
    EXPECT_NE(std::stoull(read_status("SigBlk:"), nullptr, 16) & (1U << (SIGINT - 1)), 0);
  }
  EXPECT_EQ(std::stoull(read_proc_field("/proc/self/status", "SigBlk:"), nullptr, 16) & (1U << (SIGINT - 1)), 0);
  EXPECT_TRUE(library.compute_bytes(context, input) == expected);
}

TEST_F(LibraryApiTest, DefaultThreadCountFollowsAffinityMask) {
  cpu_set_t original_mask;
  ASSERT_EQ(sched_getaffinity(0, sizeof original_mask, &original_mask), 0);
  ASSERT_EQ(pin_to_current_core(), 0);
  const auto pinned_context = library.create_context(0);
  EXPECT_EQ(list_other_threads().size(), 0);
  ASSERT_EQ(sched_setaffinity(0, sizeof original_mask, &original_mask), 0);
  const auto unpinned_context = library.create_context(0);
  EXPECT_EQ(list_other_threads().size(), count_usable_cores() - 1);
}

TEST_F(LibraryApiTest, ContextCreatedFromPinnedThreadUsesProcessCores) {
  const std::string process_cores = read_proc_field("/proc/self/status", "Cpus_allowed_list:");
  LoadedLibrary::Context context(nullptr, nullptr);
  fs::path creator;
  std::thread([&] {
    creator = std::to_string(gettid());
    ASSERT_EQ(pin_to_current_core(), 0);
    context = library.create_context(0);
    EXPECT_EQ(read_proc_field("/proc/thread-self/status", "Cpus_allowed_list:"), std::to_string(sched_getcpu()));
  }).join();
  std::vector<fs::path> workers = list_other_threads();
  std::erase(workers, "/proc/self/task" / creator);  // A joined thread can stay listed briefly.
  EXPECT_EQ(workers.size(), count_usable_cores() - 1);
  for (const fs::path& worker : workers) {
    EXPECT_TRUE(poll_until([&] { return read_proc_field(worker / "status", "Cpus_allowed_list:") == process_cores; }));
  }
}

TEST_F(LibraryApiTest, InheritedContextRunsInForkedChild) {
  const auto context = library.create_context(3);
  const std::string expected = library.compute_bytes(context, input);
  const pid_t child = fork();
  if (child == 0) _exit(library.compute_bytes(context, input) == expected ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(LibraryApiTest, InvalidArgumentsReturnDescriptiveStatus) {
  EXPECT_THAT(library.get_error_message(library.create(1, nullptr)), HasSubstr("NULL"));
  for (const int thread_count : {-1, INT_MIN, 1025, INT_MAX}) {
    void* context = this;
    EXPECT_THAT(library.get_error_message(library.create(thread_count, &context)), HasSubstr("from 1 to 1024"));
    EXPECT_EQ(context, nullptr);
  }
  const auto context = library.create_context(1);
  void* data = input.bytes().data();
  EXPECT_THAT(library.get_error_message(library.run(nullptr, data, data)), HasSubstr("NULL"));
  EXPECT_THAT(library.get_error_message(library.run(context.get(), nullptr, data)), HasSubstr("NULL"));
  EXPECT_THAT(library.get_error_message(library.run(context.get(), data, nullptr)), HasSubstr("NULL"));
  library.destroy(nullptr);
  EXPECT_EQ(library.get_error_message(0), "success");
  for (const int status : {-1, INT_MIN, 1000, INT_MAX}) EXPECT_EQ(library.get_error_message(status), "unknown status");
}

TEST(NanStatus, IsReturnedOnlyByRunsThatQuantizeNan) {
  for (const char* target : {"host", "host-opencl"}) {
    SCOPED_TRACE(target);
    expect_nan_status(target);
  }
}

TEST(Buffers, QuantizedOutputIsExact) {
  const Graph graph = make_quantized_graph();
  const LoadedLibrary library(graph);
  const Tensor input = make_random_input(graph);
  EXPECT_TRUE(library.compute_bytes(library.create_context(2), input) == compute_reference_bytes(graph, input));
}

TEST(Buffers, NoOutOfBoundsAccessAtAnyAlignment) {
  for (const Graph& graph : {make_float_graph(), make_quantized_graph()}) {
    const LoadedLibrary library(graph);
    const auto context = library.create_context(2);
    const Tensor tensor = make_random_input(graph);
    const std::string input = to_byte_string(tensor);
    const std::string expected = library.compute_bytes(context, tensor);
    const GuardedPages input_pages(input.size() + 64);
    const GuardedPages output_pages(expected.size() + 64);
    const auto check_run_at_addresses = [&](char* input_start, char* output_start) {
      input_pages.set_protection(PROT_READ | PROT_WRITE);
      input.copy(input_start, input.size());
      input_pages.set_protection(PROT_READ);
      std::string expected_pages(output_pages.end() - output_pages.begin(), 'x');
      expected_pages.copy(output_pages.begin(), expected_pages.size());
      expected_pages.replace(output_start - output_pages.begin(), expected.size(), expected);
      EXPECT_EQ(library.run(context.get(), input_start, output_start), 0);
      EXPECT_EQ(std::memcmp(output_pages.begin(), expected_pages.data(), expected_pages.size()), 0);
    };
    for (std::size_t offset = 0; offset < 64; offset += get_element_size(tensor.type())) {
      SCOPED_TRACE(offset);
      check_run_at_addresses(input_pages.begin() + offset, output_pages.begin() + offset);
      check_run_at_addresses(input_pages.end() - input.size() - offset, output_pages.end() - expected.size() - offset);
    }
  }
}

TEST(Memory, WeightsAreResidentOnceAndFreedOnUnloading) {
  const Graph graph = make_large_dense_graph();
  const Tensor input = make_random_input(graph);
  std::int64_t loaded_kilobytes = 0;
  {
    const LoadedLibrary library(graph);
    EXPECT_LT(fs::file_size(library.get_path()) / 1024, kWeightKilobytes + 256);
    const std::string expected = library.compute_bytes(library.create_context(1), input);
    EXPECT_LT(get_resident_kilobytes(library.get_path()), kWeightKilobytes / 2);

    loaded_kilobytes = read_status_kilobytes("VmData:");
    const auto second = library.create_context(1);
    EXPECT_TRUE(library.compute_bytes(second, input) == expected);
    EXPECT_LT(read_status_kilobytes("VmData:") - loaded_kilobytes, kWeightKilobytes / 2);
    EXPECT_LT(get_resident_kilobytes(library.get_path()), kWeightKilobytes / 2);
  }
  EXPECT_GE(loaded_kilobytes - read_status_kilobytes("VmData:"), kWeightKilobytes * 3 / 4);
}

class LargeLayer : public testing::TestWithParam<CpuGemmSchedule> {};

TEST_P(LargeLayer, IsResidentOnceDuringCreate) {
  constexpr std::int64_t kDepth = 8200;
  constexpr std::int64_t kColumnCount = 2048;
  Tensor weights(DType::f32, {kColumnCount, 1, 1, kDepth});
  for (std::int64_t column = 0; column < kColumnCount; ++column)
    weights.values<float>()[(column * kDepth) + (4 * column) + 11] = 1;
  Graph graph;
  const ValueId x = graph.add_input("input", DType::f32, {1, 1, 1, kDepth});
  graph.add_output("output", graph.add_node("dense", Dense{}, {x, graph.add_constant("weights", weights)}));
  const Model model = make_model(graph);
  const Target target = parse_target("host");
  Plan plan = make_default_plan(model, target);
  const std::size_t layer = find_tested_layer(model);
  plan[layer] = compile_plan({{make_workload(model.graph, model.layers[layer]), GetParam()}}, target).front();
  plan[layer].schedule = GetParam();
  const LoadedLibrary library(model, {target, plan});
  std::ofstream("/proc/self/clear_refs") << "5";  // This value resets VmHWM.
  const std::int64_t initial_kilobytes = read_status_kilobytes("VmHWM:");
  const LoadedLibrary::Context context = library.create_context(2);
  EXPECT_LT(read_status_kilobytes("VmHWM:") - initial_kilobytes, std::ssize(weights.bytes()) / 1024 * 3 / 2);

  const Tensor input = make_random_input(graph);
  const Tensor output = library.run_inference(context, input);
  for (std::int64_t column = 0; column < kColumnCount; ++column)
    ASSERT_NEAR(output.values<float>()[column], input.values<float>()[(4 * column) + 11], 1e-4) << column;
}

INSTANTIATE_TEST_SUITE_P(Memory, LargeLayer,
                         testing::Values(CpuGemmSchedule{.tile_vectors = 4},
                                         CpuGemmSchedule{.tile_vectors = 2, .paired_rows = 1, .k_block_count = 16}));

TEST(Memory, RunDoesNotAllocateAndFailedCreateDoesNotLeak) {
  const TemporaryDirectory directory;
  std::vector<std::string> arguments{get_source_path("tests/aot/programs/allocations.c")};
  for (const char* name : {"calloc", "posix_memalign", "free", "mmap", "munmap", "pthread_create", "pthread_join"}) {
    arguments.push_back(std::string("-Wl,--wrap=") + name);
  }
  const EmittedLibrary library = emit_test_library(make_float_graph(), "net", directory.path());
  EXPECT_EQ(run_tool({{build_program({library}, arguments, directory.path() / "program")}}),
            "failed: out of memory; 0 live\n"
            "failed: out of memory; 0 live\n"
            "failed: cannot create a thread; use a smaller thread count; 0 live\n"
            "failed: cannot create a thread; use a smaller thread count; 0 live\n"
            "failed: out of memory; 0 live\n"
            "failed: out of memory; 0 live\n"
            "failed: out of memory; 0 live\n"
            "run: success; 0 requests\n"
            "second context: 0 more live\n");
}

TEST(OpenClLibrary, ForkedChildGetsStatusInsteadOfHanging) {
  const Graph graph = make_quantized_graph();
  expect_gpu_rejected_after_fork(LoadedLibrary(graph, "host-opencl"), make_random_input(graph));
}

// Each thread creates and destroys its own context, and destroying the last one frees the weights.
TEST(OpenClLibrary, ConcurrentAndRecreatedContextsMatchReference) {
  const Graph graph = make_float_graph();
  const LoadedLibrary library(graph, "host-opencl");
  std::vector<Tensor> outputs(3);
  run_concurrent_callers(outputs.size(), [&](std::size_t caller) {
    const auto context = library.create_context(0);
    for (int run = 5; run >= 0; --run)
      outputs[caller] = library.run_inference(context, make_random_input(graph, caller + run + 1));
  });
  const auto context = library.create_context(0);
  for (std::size_t caller = 0; caller < outputs.size(); ++caller) {
    const Tensor input = make_random_input(graph, caller + 1);
    expect_near_reference(graph, input, outputs[caller]);
    EXPECT_TRUE(library.compute_bytes(context, input) == to_byte_string(outputs[caller]));
  }
  EXPECT_THAT(library.get_error_message(library.run(context.get(), nullptr, outputs[0].bytes().data())),
              HasSubstr("NULL"));
}

// Each argument is a platform, with a letter for each device: G is a usable GPU, U an unavailable GPU, N a GPU
// without a compiler, and C a usable CPU. The program's own dlopen and dlsym replace the C library's.
constexpr std::string_view kFakeOpenClProgram = R"(#include <stdio.h>
#include <string.h>
#include "runtime/gpu/driver.h"
#include "runtime/status.h"
static char** platforms;

static int get_platforms(unsigned, char** result, unsigned* count) {
  for (*count = 0; platforms[*count]; ++*count) result[*count] = platforms[*count];
  return 0;
}
static int get_devices(char* platform, uint64_t types, unsigned, char** result, unsigned* count) {
  *count = 0;
  for (char* device = platform; *device; ++device)  if (types & (*device == 'C' ? 2 : 4)) result[(*count)++] = device;
  return *count > 0 ? 0 : -1;
}
static int get_device_info(const char* device, unsigned property, size_t, unsigned* value, size_t*) {
  *value = property == 0x1027 ? *device != 'U' : property == 0x1028 && *device != 'N';
  return 0;
}
void* dlopen(const char*, int) { return &platforms; }
void* dlsym(void* handle, const char* name) {
  if (strcmp(name, "clGetPlatformIDs") == 0) return get_platforms;
  if (strcmp(name, "clGetDeviceIDs") == 0) return get_devices;
  return strcmp(name, "clGetDeviceInfo") == 0 ? get_device_info : handle;
}

// Prints the chosen device and those after it on its platform.
int main(int, char** arguments) {
  platforms = arguments + 1;
  intptr_t device = 0;
  const int status = hone_gpu_select_device(&device);
  fputs(status == HONE_OK ? (const char*)device : hone_describe_status(status), stdout);
})";

TEST(OpenClDeviceSelection, SkipsDevicesThatAreUnavailableOrLackCompiler) {
  const TemporaryDirectory directory;
  const fs::path program = directory.path() / "program";
  const Target target = parse_target("host-opencl");
  std::vector<fs::path> objects = compile_runtime(target);
  objects.push_back(compile_c_source(kFakeOpenClProgram, target));
  link_executable(objects, target, program);

  EXPECT_EQ(run_tool({{program, "CUNGG"}}), "GG");
  EXPECT_EQ(run_tool({{program, "UC", "NG"}}), "G");
  EXPECT_EQ(run_tool({{program, "U", "NC"}}), "C");
  EXPECT_EQ(run_tool({{program, "UN"}}), "the driver finds no GPU that this process may use");
}

}  // namespace
}  // namespace hone::aot
