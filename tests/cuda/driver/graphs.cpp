// The entry points for stream capture and graphs. Only a graph node's dependencies constrain its execution order.
#include <algorithm>
#include <span>
#include <utility>

#include "tests/cuda/driver/driver.h"

namespace hone::fake_cuda {
namespace {

bool is_thread_restricted(const StreamCapture& capture, const HostThread& thread) {
  if (thread.capture_mode == kRelaxed) return false;
  if (capture.thread_id == thread.id) return capture.mode != kRelaxed;
  return capture.mode == kGlobal && thread.capture_mode == kGlobal;
}

struct GraphNode {
  Handle handle = 0;
  std::vector<std::size_t> dependencies;
  StreamCommand command;
  bool is_kernel = false;
  std::vector<std::size_t> programmatic_dependencies{};  // A subset of `dependencies`.
};

GraphStatistics last_statistics;

struct CudaGraph : DriverObject {
  std::vector<GraphNode> nodes;
};

struct ExecutableGraph : DriverObject {
  std::vector<GraphNode> nodes;
  Handle source_graph = 0;
  VectorClock last_launch;
};

Handle add_node(Handle graph, std::span<const Handle> dependencies, StreamCommand command, bool is_kernel = false) {
  std::vector<GraphNode>& nodes = find_object<CudaGraph>(graph, kInvalidValue)->nodes;
  GraphNode node{++get_driver().last_handle, {}, std::move(command), is_kernel};
  check_argument(dependencies.empty() || dependencies.data() != nullptr, "the dependency list is null");
  for (const Handle handle : dependencies) {
    node.dependencies.push_back(std::ranges::find(nodes, handle, &GraphNode::handle) - nodes.begin());
    check_argument(node.dependencies.back() < nodes.size() && std::ranges::count(dependencies, handle) == 1,
                   "a dependency is repeated, or is not in the graph");
  }
  return nodes.emplace_back(std::move(node)).handle;
}

void add_edge(std::vector<GraphNode>& nodes, Handle from, Handle to, const GraphEdgeData& edge) {
  const auto source = std::ranges::find(nodes, from, &GraphNode::handle);
  const auto target = std::ranges::find(nodes, to, &GraphNode::handle);
  check_argument(source != nodes.end() && target != nodes.end(), "a node is not in the graph");
  check_condition(source < target, kNotSupported, "the fake driver supports only edges to a later node");
  const std::size_t index = source - nodes.begin();
  check_argument(!std::ranges::contains(target->dependencies, index), "the dependency exists already");
  if (edge != GraphEdgeData{}) {
    check_argument(edge == kProgrammaticEdge, "the edge data is invalid, or the fake driver does not support it");
    check_argument(source->is_kernel && target->is_kernel, "a programmatic edge must join two kernel nodes");
    check_condition(get_compute_capability() >= 90, kNotSupported, "a programmatic edge needs compute capability 9.0");
    target->programmatic_dependencies.push_back(index);
  }
  target->dependencies.push_back(index);
}

GraphStatistics compute_statistics(const std::vector<GraphNode>& nodes) {
  GraphStatistics statistics{.node_count = static_cast<int>(nodes.size())};
  std::vector<int> depths;
  for (const GraphNode& node : nodes) {
    int depth = 1;
    for (const std::size_t dependency : node.dependencies) depth = std::max(depth, depths[dependency] + 1);
    statistics.longest_path_node_count = std::max(statistics.longest_path_node_count, depths.emplace_back(depth));
    statistics.programmatic_edge_count += static_cast<int>(node.programmatic_dependencies.size());
  }
  return statistics;
}

// A node may start as soon as its programmatic dependencies have started.
// A node that does not depend on its predecessor starts a new timeline, so a missing edge is detected as a race.
void launch_graph(const std::vector<GraphNode>& nodes, Stream& stream) {
  submit_command(stream, {get_driver().call_name, [] { return std::vector<ptx::AccessRange>{}; }});
  const VectorClock start = stream.timeline.clock;
  Timeline timeline = stream.timeline;
  std::vector<VectorClock> clocks;
  std::vector<VectorClock> start_clocks;
  for (const GraphNode& node : nodes) {
    if (!clocks.empty() && std::ranges::count(node.dependencies, clocks.size() - 1) == 0) timeline = Timeline();
    merge_clock(timeline.clock, start);
    VectorClock start_clock = start;
    for (const std::size_t dependency : node.dependencies) {
      merge_clock(timeline.clock, clocks[dependency]);
      const bool is_programmatic = std::ranges::contains(node.programmatic_dependencies, dependency);
      merge_clock(start_clock, (is_programmatic ? start_clocks : clocks)[dependency]);
    }
    StreamCommand command = node.command;
    command.start_clock = start_clocks.emplace_back(std::move(start_clock));
    stream.context->queue.push_command(timeline, std::move(command));
    merge_clock(stream.timeline.clock, clocks.emplace_back(timeline.clock));
  }
}

// Creates a linear graph, in which each of `commands` depends on the previous one.
Handle add_graph(const std::vector<StreamCommand>& commands) {
  const Handle graph = register_object(std::make_shared<CudaGraph>());
  std::vector<Handle> last;
  for (const StreamCommand& command : commands) last = {add_node(graph, last, command)};
  return graph;
}

}  // namespace

void reject_if_capturing(Stream& stream, CudaResult error) {
  if (!stream.capture) return;
  stream.capture->is_invalidated = true;
  throw DriverError(error, "not allowed during a capture");
}

void reject_unsafe_call() {
  for (const auto& [handle, context] : get_driver().contexts) {
    for (const auto& stream : context.streams) {
      if (stream->capture && is_thread_restricted(*stream->capture, get_host_thread()))
        reject_if_capturing(*stream, kCaptureUnsupported);
    }
  }
}

CudaResult cuStreamBeginCapture_v2(Handle stream, CaptureMode mode) {
  return run_call(__func__, [&] {
    check_argument(mode >= kGlobal && mode <= kRelaxed, "the capture mode is unknown");
    check_condition(stream > kLegacyStream, kCaptureUnsupported, "the legacy stream cannot capture");
    Stream& target = get_stream(stream);
    check_condition(!target.capture, kIllegalState, "the stream is capturing already");
    target.capture = {mode, get_host_thread().id};
  });
}

CudaResult cuStreamEndCapture(Handle stream, Handle* graph) {
  return run_cleanup_call(__func__, [&] {
    get_pointee(graph) = 0;
    const std::optional<StreamCapture> capture = std::exchange(get_stream(stream).capture, std::nullopt);
    if (!capture) throw DriverError(kIllegalState, "the stream is not capturing");
    check_condition(capture->mode == kRelaxed || capture->thread_id == get_host_thread().id, kCaptureWrongThread,
                    "another thread began the capture");
    check_condition(!capture->is_invalidated, kCaptureInvalidated, "the capture has been invalidated");
    if (!get_driver().has_injected_error) *graph = add_graph(capture->commands);
  });
}

CudaResult cuStreamIsCapturing(Handle stream, int* status) {
  return run_call(__func__, [&] {
    const std::optional<StreamCapture>& capture = get_stream(stream).capture;
    get_pointee(status) = !capture ? 0 : capture->is_invalidated ? 2 : 1;
    for (const auto& other : get_current_context().streams) {
      check_condition(stream > kLegacyStream || !other->is_blocking || !other->capture, kCaptureImplicit,
                      "a blocking stream is capturing");
    }
  });
}

CudaResult cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return run_call(__func__, [&] {
    check_argument(get_pointee(mode) >= kGlobal && *mode <= kRelaxed, "the capture mode is unknown");
    std::swap(*mode, get_host_thread().capture_mode);
  });
}

CudaResult cuGraphCreate(Handle* graph, unsigned flags) {
  return run_call(__func__, [&] {
    check_argument(flags == 0, "the flags must be 0");
    get_pointee(graph) = add_graph({});
  });
}

CudaResult cuGraphAddKernelNode(Handle* node, Handle graph, const Handle* dependencies, std::size_t count,
                                const KernelNodeParams* launch) {
  return run_call(__func__, [&] {
    get_pointee(node) = add_node(graph, {dependencies, count}, make_launch_command(get_pointee(launch)), true);
  });
}

CudaResult cuGraphAddEventRecordNode(Handle* node, Handle graph, const Handle* dependencies, std::size_t count,
                                     Handle event) {
  return run_call(__func__,
                  [&] { get_pointee(node) = add_node(graph, {dependencies, count}, make_record_command(event)); });
}

CudaResult cuGraphAddDependencies_v2(Handle graph, const Handle* from, const Handle* to, const GraphEdgeData* edges,
                                     std::size_t count) {
  return run_call(__func__, [&] {
    std::vector<GraphNode>& nodes = find_object<CudaGraph>(graph, kInvalidValue)->nodes;
    for (std::size_t i = 0; i < count; ++i)
      add_edge(nodes, from[i], to[i], edges != nullptr ? edges[i] : GraphEdgeData{});
  });
}

GraphStatistics fake_cuda_get_graph_statistics() { return last_statistics; }

CudaResult cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long flags) {
  return run_call(__func__, [&] {
    check_condition(flags == 0, kNotSupported, "the fake driver supports no flags");
    const auto instance = std::make_shared<ExecutableGraph>();
    instance->nodes = find_object<CudaGraph>(graph, kInvalidValue)->nodes;
    instance->source_graph = graph;
    get_pointee(executable) = register_object(instance);
    last_statistics = compute_statistics(instance->nodes);
  });
}

// Launches that are already enqueued keep their parameters.
CudaResult cuGraphExecKernelNodeSetParams(Handle executable, Handle node, const KernelNodeParams* launch) {
  return run_call(__func__, [&] {
    const auto instance = find_object<ExecutableGraph>(executable, kInvalidValue);
    find_object<CudaGraph>(instance->source_graph, kInvalidValue);
    const auto target = std::ranges::find(instance->nodes, node, &GraphNode::handle);
    check_argument(target != instance->nodes.end() && target->is_kernel, "the node is not a kernel node of the graph");
    target->command = make_launch_command(get_pointee(launch));
  });
}

// A launch is ordered after the previous launch of the same executable graph, on any stream.
CudaResult cuGraphLaunch(Handle executable, Handle stream) {
  return run_call(__func__, [&] {
    const auto instance = find_object<ExecutableGraph>(executable, kInvalidValue);
    Stream& target = get_stream(stream);
    reject_if_capturing(target, kCaptureUnsupported);
    merge_clock(target.timeline.clock, instance->last_launch);
    launch_graph(instance->nodes, target);
    instance->last_launch = target.timeline.clock;
  });
}

CudaResult cuGraphDestroy(Handle graph) {
  return run_cleanup_call(__func__, [&] { destroy_object<CudaGraph>(graph, kInvalidValue); });
}

CudaResult cuGraphExecDestroy(Handle executable) {
  return run_cleanup_call(__func__, [&] { destroy_object<ExecutableGraph>(executable, kInvalidValue); });
}

}  // namespace hone::fake_cuda
