// Graphs are built node by node, because any application thread that synchronizes the device would invalidate a stream
// capture. Each node depends on the earlier nodes that it conflicts with, except those that it already follows.
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/cuda.h"
#include "runtime/gpu/cuda_source.h"
#include "runtime/status.h"

typedef struct {
  CUgraphNode handle;
  CUevent event;  // The event that the node records, or NULL for a kernel node.
  CUDA_KERNEL_NODE_PARAMS_v1 launch;
  const hone_argument* arguments;
  CUdeviceptr* pointers;  // The values that the arguments have in the executable graph.
  int argument_count;
  int* dependencies;
  int dependency_count;
  bool is_ancestor;  // Temporary state of find_dependencies.
} graph_node;

struct hone_gpu_graph {
  hone_gpu* gpu;
  CUgraph handle;
  CUgraphExec executable;
  graph_node* nodes;
  int node_count;
};

int hone_gpu_create_graph(hone_gpu* gpu, hone_gpu_graph** result) {
  hone_gpu_graph* graph = *result = calloc(1, sizeof *graph);
  if (!graph) return HONE_OUT_OF_MEMORY;
  graph->gpu = gpu;
  const int status = hone_cuda_check_result(gpu, hone_cuda.cuGraphCreate(&graph->handle, 0));
  if (status != HONE_OK) {
    free(graph);
    *result = NULL;
  }
  return status;
}

void hone_gpu_destroy_graph(hone_gpu_graph* graph) {
  if (!graph) return;
  if (graph->executable) CALL_RELAXED(cuGraphExecDestroy, graph->executable);
  hone_cuda.cuGraphDestroy(graph->handle);
  for (int i = 0; i < graph->node_count; ++i) {
    const graph_node* node = &graph->nodes[i];
    if (node->event) hone_cuda.cuEventDestroy_v2(node->event);
    free(node->pointers);
    free(node->dependencies);
  }
  free(graph->nodes);
  free(graph);
}

// Returns a new node of zeros, or NULL if out of memory.
static graph_node* append_node(hone_gpu_graph* graph) {
  graph_node* nodes = realloc(graph->nodes, ((size_t)graph->node_count + 1) * sizeof *nodes);
  if (!nodes) return NULL;
  graph->nodes = nodes;
  nodes[graph->node_count] = (graph_node){0};
  return &nodes[graph->node_count++];
}

static bool is_hazard(const hone_argument* a, const hone_argument* b) {
  if (a->region != b->region || !(a->is_written || b->is_written)) return false;
  return a->region != HONE_ARENA || (a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes);
}

static bool has_conflict(const graph_node* a, const graph_node* b) {
  if (a->event || b->event) return true;
  for (int i = 0; i < a->argument_count; ++i) {
    for (int j = 0; j < b->argument_count; ++j) {
      if (is_hazard(&a->arguments[i], &b->arguments[j])) return true;
    }
  }
  return false;
}

// Fills the dependencies of `node`, which is the graph's last. Returns a hone_status.
static int find_dependencies(const hone_gpu_graph* graph, graph_node* node) {
  for (int i = 0; i < graph->node_count; ++i) graph->nodes[i].is_ancestor = false;
  for (int i = graph->node_count - 2; i >= 0; --i) {
    const graph_node* earlier = &graph->nodes[i];
    if (!earlier->is_ancestor) {
      if (!has_conflict(earlier, node)) continue;
      int* dependencies = realloc(node->dependencies, ((size_t)node->dependency_count + 1) * sizeof(int));
      if (!dependencies) return HONE_OUT_OF_MEMORY;
      node->dependencies = dependencies;
      dependencies[node->dependency_count++] = i;
    }
    for (int j = 0; j < earlier->dependency_count; ++j) graph->nodes[earlier->dependencies[j]].is_ancestor = true;
  }
  return HONE_OK;
}

// Returns the launch of `node` with `pointers` as its arguments. `parameters` must have an element for each.
static CUDA_KERNEL_NODE_PARAMS_v1 make_launch(const graph_node* node, CUdeviceptr* pointers, void** parameters) {
  for (int i = 0; i < node->argument_count; ++i) parameters[i] = &pointers[i];
  CUDA_KERNEL_NODE_PARAMS_v1 launch = node->launch;
  launch.kernelParams = parameters;
  return launch;
}

// Adds `node`, which is the graph's last, to the driver's graph. A kernel that executes griddepcontrol.wait may start
// early if it depends on one other kernel alone.
static int insert_node(const hone_gpu_graph* graph, graph_node* node, bool has_dependency_wait) {
  const int status = find_dependencies(graph, node);
  if (status != HONE_OK) return status;
  CUgraphNode handles[node->dependency_count + 1];
  for (int i = 0; i < node->dependency_count; ++i) handles[i] = graph->nodes[node->dependencies[i]].handle;
  const bool is_programmatic =
      has_dependency_wait && node->dependency_count == 1 && !graph->nodes[node->dependencies[0]].event;
  const size_t count = is_programmatic ? 0 : (size_t)node->dependency_count;
  const CUgraphNode* dependencies = count > 0 ? handles : NULL;

  void* parameters[node->argument_count + 1];
  const CUDA_KERNEL_NODE_PARAMS_v1 launch = make_launch(node, node->pointers, parameters);
  CUresult result =
      node->event ? hone_cuda.cuGraphAddEventRecordNode(&node->handle, graph->handle, dependencies, count, node->event)
                  : hone_cuda.cuGraphAddKernelNode(&node->handle, graph->handle, dependencies, count, &launch);
  if (result == CUDA_SUCCESS && is_programmatic) {
    const CUgraphEdgeData edge = {.from_port = HONE_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                  .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    result = hone_cuda.cuGraphAddDependencies_v2(graph->handle, handles, &node->handle, &edge, 1);
  }
  return hone_cuda_check_result(graph->gpu, result);
}

// Register usage can limit a kernel to fewer threads per block than the device's maximum.
static int prepare_kernel(hone_gpu* gpu, const hone_gpu_module* module, const hone_launch* launch, CUfunction* kernel) {
  int max_threads = 0;
  int static_bytes = 0;
  CUresult result = CALL_RELAXED(cuModuleGetFunction, kernel, module->handle, launch->entry);
  if (result == CUDA_SUCCESS)
    result = hone_cuda.cuFuncGetAttribute(&max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, *kernel);
  if (result == CUDA_SUCCESS)
    result = hone_cuda.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *kernel);
  if (result != CUDA_SUCCESS) return hone_cuda_check_result(gpu, result);
  const size_t shared_bytes = (size_t)static_bytes + (size_t)launch->shared_bytes;
  if (launch->thread_count > max_threads || shared_bytes > gpu->properties.max_shared_bytes)
    return HONE_KERNEL_EXCEEDS_LIMITS;
  if (shared_bytes <= gpu->properties.shared_bytes) return HONE_OK;
  return hone_cuda_check_result(
      gpu,
      CALL_RELAXED(cuFuncSetAttribute, *kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch->shared_bytes));
}

static void resolve_pointers(const graph_node* node, const hone_gpu_address* regions, CUdeviceptr* pointers) {
  for (int i = 0; i < node->argument_count; ++i)
    pointers[i] = to_device_pointer(hone_gpu_resolve_argument(&node->arguments[i], regions));
}

int hone_gpu_add_launch(hone_gpu_graph* graph, hone_gpu_module* module, const hone_step* step, int launch_index,
                        const hone_gpu_address* regions) {
  graph_node* node = append_node(graph);
  if (!node) return HONE_OUT_OF_MEMORY;
  node->pointers = calloc((size_t)step->argument_count, sizeof *node->pointers);
  if (!node->pointers) return HONE_OUT_OF_MEMORY;
  node->arguments = step->arguments;
  node->argument_count = step->argument_count;
  resolve_pointers(node, regions, node->pointers);
  const hone_launch* launch = &step->gpu_function->launches[launch_index];
  node->launch = (CUDA_KERNEL_NODE_PARAMS_v1){
      NULL, step->block_counts[launch_index], 1, 1, launch->thread_count, 1, 1, launch->shared_bytes};
  const int status = prepare_kernel(graph->gpu, module, launch, &node->launch.func);
  if (status != HONE_OK) return status;
  return insert_node(graph, node,
                     module->source_with_waits && hone_has_dependency_wait(module->source_with_waits, launch->entry));
}

// Events are graph nodes, so the intervals between them exclude the host's launch overhead.
int hone_gpu_add_event(hone_gpu_graph* graph) {
  graph_node* node = append_node(graph);
  if (!node) return HONE_OUT_OF_MEMORY;
  CUevent event = NULL;
  const int status = hone_cuda_check_result(graph->gpu, hone_cuda.cuEventCreate(&event, CU_EVENT_DEFAULT));
  if (status != HONE_OK) return status;
  node->event = event;
  return insert_node(graph, node, false);
}

int hone_gpu_instantiate_graph(hone_gpu_graph* graph) {
  return hone_cuda_check_result(graph->gpu,
                                CALL_RELAXED(cuGraphInstantiateWithFlags, &graph->executable, graph->handle, 0));
}

// Updating a node does not affect the launches that are already enqueued.
static int bind_node(const hone_gpu_graph* graph, const graph_node* node, const hone_gpu_address* regions) {
  CUdeviceptr pointers[node->argument_count];
  resolve_pointers(node, regions, pointers);
  if (memcmp(pointers, node->pointers, sizeof pointers) == 0) return HONE_OK;
  void* parameters[node->argument_count];
  const CUDA_KERNEL_NODE_PARAMS_v1 launch = make_launch(node, pointers, parameters);
  const CUresult result = CALL_RELAXED(cuGraphExecKernelNodeSetParams, graph->executable, node->handle, &launch);
  // After a failure the node's arguments are unknown, so the next call must update it.
  for (int i = 0; i < node->argument_count; ++i) node->pointers[i] = result == CUDA_SUCCESS ? pointers[i] : 0;
  return hone_cuda_check_result(graph->gpu, result);
}

int hone_gpu_bind_regions(hone_gpu_graph* graph, const hone_gpu_address* regions) {
  int status = HONE_OK;
  for (int i = 0; status == HONE_OK && i < graph->node_count; ++i) {
    if (!graph->nodes[i].event) status = bind_node(graph, &graph->nodes[i], regions);
  }
  return status;
}

int hone_gpu_launch_graph(hone_gpu_queue* queue, const hone_gpu_graph* graph) {
  return hone_cuda_check_result(queue->gpu, hone_cuda.cuGraphLaunch(graph->executable, queue->stream));
}

int hone_gpu_time_graph(hone_gpu_queue* queue, const hone_gpu_graph* graph, void (*on_wait)(bool is_running),
                        double* interval_seconds) {
  if (on_wait) on_wait(true);
  int status = hone_gpu_launch_graph(queue, graph);
  if (status == HONE_OK) status = hone_gpu_synchronize_queue(queue);
  CUevent start = NULL;
  for (int i = 0; status == HONE_OK && i < graph->node_count; ++i) {
    CUevent end = graph->nodes[i].event;
    if (!end) continue;
    if (start) {
      float milliseconds = 0;
      status = hone_cuda_check_result(queue->gpu, hone_cuda.cuEventElapsedTime(&milliseconds, start, end));
      *interval_seconds++ = milliseconds * 1e-3;
    }
    start = end;
  }
  return status;
}
