#pragma once

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <stdexcept>

#include "support/files.h"
#include "tests/aot/fixtures.h"

namespace hone {

// Emits a library for a graph with one input and one output, links it as a shared library, and loads it with dlopen.
class LoadedLibrary {
 public:
  using Context = std::unique_ptr<void, void (*)(void*)>;

  explicit LoadedLibrary(const Graph& graph, std::string_view target = "host")
      : handle_(link_and_load(emit_test_library(graph, "net", directory_.path(), target)), dlclose),
        output_type_(graph.values[graph.outputs.front().value].type),
        output_shape_(graph.outputs.front().shape) {}

  LoadedLibrary(const Model& model, const aot::LibraryVariant& variant)
      : handle_(link_and_load(aot::emit_library(model, {&variant, 1}, {"net"}, directory_.path())), dlclose),
        output_type_(model.graph.values[model.graph.outputs.front().value].type),
        output_shape_(model.graph.outputs.front().shape) {}

  [[nodiscard]] fs::path get_path() const { return directory_.path() / "libnet.so"; }

  int create(int thread_count, void** context) const {
    return find_symbol<int(int, void**)>("net_create")(thread_count, context);
  }
  int run(void* context, const void* input, void* output) const {
    return find_symbol<int(void*, const void*, void*)>("net_run")(context, input, output);
  }
  int run_device(void* context, void* stream, const void* input, void* output) const {
    return find_symbol<int(void*, void*, const void*, void*)>("net_run_device")(context, stream, input, output);
  }
  int set_input_shape(void* context, const std::int64_t* shape) const {
    return find_symbol<int(void*, const std::int64_t*)>("net_set_input_shapes")(context, shape);
  }
  int get_output_shape(void* context, int output_index, std::int64_t* shape) const {
    return find_symbol<int(void*, int, std::int64_t*)>("net_get_output_shape")(context, output_index, shape);
  }
  void destroy(void* context) const { find_symbol<void(void*)>("net_destroy")(context); }
  [[nodiscard]] std::string get_error_message(int status) const {
    return find_symbol<const char*(int)>("net_error_message")(status);
  }

  // create_context and run_inference throw if the library returns an error status.
  [[nodiscard]] Context create_context(int thread_count) const {
    void* context = nullptr;
    check_status(create(thread_count, &context));
    return {context, find_symbol<void(void*)>("net_destroy")};
  }
  [[nodiscard]] Tensor run_inference(const Context& context, const Tensor& input) const {
    Tensor output(output_type_, output_shape_);
    check_status(run(context.get(), input.bytes().data(), output.bytes().data()));
    return output;
  }
  [[nodiscard]] std::string compute_bytes(const Context& context, const Tensor& input) const {
    return to_byte_string(run_inference(context, input));
  }

 private:
  template <class Signature>
  [[nodiscard]] Signature* find_symbol(const char* symbol) const {
    void* address = handle_ ? dlsym(handle_.get(), symbol) : nullptr;
    if (address == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Signature*>(address);
  }

  [[nodiscard]] void* link_and_load(const aot::EmittedLibrary& library) const {
    build_program({library}, {"-shared", "-Wl,-z,defs,-z,text,-u,net_run"}, get_path());
    return dlopen(get_path().c_str(), RTLD_NOW);
  }

  void check_status(int status) const {
    if (status != 0) throw std::runtime_error(get_error_message(status));
  }

  TemporaryDirectory directory_;
  std::unique_ptr<void, int (*)(void*)> handle_;
  DType output_type_;
  Shape output_shape_;
};

// Checks that in a forked child a GPU library's `run` and `create` fail with a status that names fork, that `destroy`
// returns, and that the parent's context is unaffected.
inline void expect_gpu_rejected_after_fork(const LoadedLibrary& library, const Tensor& input) {
  constexpr unsigned kHangTimeoutSeconds = 120;
  const LoadedLibrary::Context context = library.create_context(0);
  Tensor output = library.run_inference(context, input);
  const pid_t child = fork();
  if (child == 0) {
    alarm(kHangTimeoutSeconds);
    void* second_context = nullptr;
    const int run_status = library.run(context.get(), input.bytes().data(), output.bytes().data());
    const int create_status = library.create(0, &second_context);
    library.destroy(context.get());
    const bool has_fork_message = library.get_error_message(run_status).contains("initialized before fork");
    _exit(run_status == create_status && has_fork_message ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(library.compute_bytes(context, input) == to_byte_string(output));
}

// Checks the status of a library that quantizes x / x, for NaN in the input and for NaN that arises inside the model.
inline void expect_nan_status(std::string_view target) {
  const Shape shape{1, 5, 3, 21};
  Graph graph;
  const ValueId x = graph.add_input("input", DType::f32, shape);
  graph.add_output("output", graph.add_node("quotient", Elementwise{ElementwiseOp::div}, {x, x}, {0.5F, 3}, DType::u8));
  const LoadedLibrary library(graph, target);
  const LoadedLibrary::Context context = library.create_context(2);

  Tensor input(DType::f32, shape);
  Tensor output(DType::u8, shape);
  const std::span<float> values = input.values<float>();
  std::ranges::fill(values, 7);
  for (const float value : {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity(), 0.0F}) {
    for (const std::size_t index : {0UZ, 100UZ, values.size() - 1}) {
      values[index] = value;
      const int status = library.run(context.get(), values.data(), output.bytes().data());
      EXPECT_THAT(library.get_error_message(status), testing::HasSubstr("NaN")) << value << " at " << index;
      values[index] = 7;
      const Tensor result = library.run_inference(context, input);
      EXPECT_EQ(std::ranges::count(result.values<std::uint8_t>(), 5), std::ssize(values));
    }
  }
}

}  // namespace hone
