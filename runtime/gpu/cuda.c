// All work runs in the device's primary context, which the CUDA runtime and frameworks also use.
#include "runtime/gpu/cuda.h"

#include <stdlib.h>

#include "runtime/gpu/cuda_source.h"
#include "runtime/status.h"

enum { MIN_COMPUTE_CAPABILITY = 61 };  // Every library has kernels for sm_61.

hone_cuda_functions hone_cuda;
static const char* const symbol_names[] = {HONE_CUDA_FUNCTIONS(HONE_DRIVER_NAME)
                                               HONE_CUDA_OPTIONAL_FUNCTIONS(HONE_DRIVER_NAME) NULL};
static hone_driver driver = {
    "libcuda.so.1", HONE_NO_CUDA_DRIVER, symbol_names, &hone_cuda,
    .optional_count = (sizeof hone_cuda - offsetof(hone_cuda_functions, cuGraphAddDependencies_v2)) / sizeof(void*)};

static int to_status(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS:
      return HONE_OK;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return HONE_OUT_OF_GPU_MEMORY;
    case CUDA_ERROR_STUB_LIBRARY:
      return HONE_NO_CUDA_DRIVER;
    case CUDA_ERROR_NO_DEVICE:
      return HONE_NO_GPU;
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return HONE_GPU_UNAVAILABLE;
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_SYSTEM_NOT_READY:
      return HONE_DRIVER_NOT_READY;
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return HONE_DRIVER_MISMATCH;
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
      return HONE_NO_JIT_COMPILER;
    case CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return HONE_DRIVER_TOO_OLD;
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_INVALID_PTX:
      return HONE_KERNEL_REJECTED;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
      return HONE_KERNEL_EXCEEDS_LIMITS;
    case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
      return HONE_STREAM_IS_CAPTURED;
    default:
      return HONE_GPU_FAILED;
  }
}

int hone_cuda_check_result(hone_gpu* gpu, CUresult result) {
  if (result != CUDA_SUCCESS) gpu->last_error = result;
  return to_status(result);
}

static void* to_pointer(uintptr_t bits) { return (void*)bits; }  // NOLINT(performance-no-int-to-ptr)

int hone_gpu_select_device(intptr_t* id) {
  const int status = hone_load_driver(&driver);
  if (status != HONE_OK) return status;
  CUcontext current = NULL;
  CUdevice device = 0;
  CUresult result = hone_cuda.cuInit(0);
  if (result == CUDA_SUCCESS) result = hone_cuda.cuCtxGetCurrent(&current);
  if (result == CUDA_SUCCESS) result = current ? hone_cuda.cuCtxGetDevice(&device) : hone_cuda.cuDeviceGet(&device, 0);
  *id = device;
  return to_status(result);
}

static int get_attribute(hone_gpu* gpu, int attribute) {
  int value = 0;
  hone_cuda_check_result(gpu, hone_cuda.cuDeviceGetAttribute(&value, attribute, gpu->device));
  return value;
}

static int query_properties(hone_gpu* gpu) {
  hone_gpu_properties* properties = &gpu->properties;
  hone_cuda_check_result(gpu, hone_cuda.cuDeviceGetName(properties->name, sizeof properties->name - 1, gpu->device));
  properties->multiprocessor_count = get_attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties->max_block_threads = (size_t)get_attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  properties->shared_bytes = (size_t)get_attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  properties->cache_bytes = (size_t)get_attribute(gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  properties->clock_hertz = 1e3 * get_attribute(gpu, CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  properties->has_exact_division = true;
  properties->max_shared_bytes = (size_t)get_attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  if (properties->max_shared_bytes < properties->shared_bytes) properties->max_shared_bytes = properties->shared_bytes;
  properties->compute_capability = 10 * get_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                   get_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (gpu->last_error != CUDA_SUCCESS) return to_status(gpu->last_error);
  return properties->compute_capability >= MIN_COMPUTE_CAPABILITY ? HONE_OK : HONE_GPU_TOO_OLD;
}

int hone_gpu_open_device(intptr_t id, hone_gpu** result) {
  *result = NULL;
  hone_gpu* gpu = calloc(1, sizeof *gpu);
  if (!gpu) return HONE_OUT_OF_MEMORY;
  gpu->device = (CUdevice)id;
  int status = query_properties(gpu);
  if (status == HONE_OK)
    status = hone_cuda_check_result(gpu, CALL_RELAXED(cuDevicePrimaryCtxRetain, &gpu->context, gpu->device));
  if (status == HONE_OK) {
    *result = gpu;
  } else {
    free(gpu);
  }
  return status;
}

void hone_gpu_close_device(hone_gpu* gpu) {
  if (gpu) CALL_RELAXED(cuDevicePrimaryCtxRelease_v2, gpu->device);
  free(gpu);
}

const hone_gpu_properties* hone_gpu_get_properties(const hone_gpu* gpu) { return &gpu->properties; }

int hone_gpu_get_last_error(const hone_gpu* gpu) { return gpu->last_error; }

bool hone_gpu_is_inherited(void) { return hone_is_driver_inherited(&driver); }

int hone_gpu_push_context(hone_gpu* gpu) {
  return hone_gpu_is_inherited() ? HONE_DRIVER_INHERITED
                                 : hone_cuda_check_result(gpu, hone_cuda.cuCtxPushCurrent_v2(gpu->context));
}

void hone_gpu_pop_context(hone_gpu* gpu) {
  CUcontext popped_context = NULL;
  hone_cuda_check_result(gpu, hone_cuda.cuCtxPopCurrent_v2(&popped_context));
}

int hone_gpu_allocate_buffer(hone_gpu* gpu, size_t bytes, hone_gpu_address* result) {
  CUdeviceptr start = 0;
  const int status = hone_cuda_check_result(gpu, CALL_RELAXED(cuMemAlloc_v2, &start, bytes ? bytes : 1));
  *result = (hone_gpu_address){status == HONE_OK ? to_pointer(start) : NULL};
  return status;
}

void hone_gpu_free_buffer(hone_gpu* gpu, hone_gpu_address address) {
  if (address.buffer) hone_cuda_check_result(gpu, CALL_RELAXED(cuMemFree_v2, (uintptr_t)address.buffer));
}

// Memory from a pool or from the virtual memory API has no context, and may be inaccessible to this one's kernels.
bool hone_gpu_can_bind_pointer(hone_gpu* gpu, const void* pointer) {
  int attributes[] = {CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
  CUcontext context = NULL;
  unsigned memory_type = 0;
  void* values[] = {(void*)&context, &memory_type};
  return (uintptr_t)pointer % HONE_GPU_MIN_ALIGNMENT == 0 &&
         hone_cuda.cuPointerGetAttributes(2, attributes, values, (uintptr_t)pointer) == CUDA_SUCCESS &&
         context == gpu->context && memory_type == CU_MEMORYTYPE_DEVICE;
}

int hone_gpu_compile_module(hone_gpu* gpu, const char* source_text, char* log, hone_gpu_module** result) {
  int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, to_pointer(HONE_GPU_LOG_BYTES)};
  const bool can_launch_early = gpu->properties.compute_capability >= 90 && hone_cuda.cuGraphAddDependencies_v2 &&
                                hone_has_dependency_wait(source_text, NULL);
  char* patched_text = can_launch_early ? hone_enable_dependency_waits(source_text) : NULL;
  hone_gpu_module* module = calloc(1, sizeof *module);
  int status = HONE_OUT_OF_MEMORY;
  if (module && (patched_text || !can_launch_early)) {
    module->source_with_waits = can_launch_early ? source_text : NULL;
    status = hone_cuda_check_result(
        gpu, CALL_RELAXED(cuModuleLoadDataEx, &module->handle, patched_text ? patched_text : source_text, log ? 2 : 0,
                          options, values));
  }
  free(patched_text);
  if (status != HONE_OK) free(module);
  *result = status == HONE_OK ? module : NULL;
  return status;
}

void hone_gpu_unload_module(hone_gpu* gpu, hone_gpu_module* module) {
  if (module) hone_cuda_check_result(gpu, CALL_RELAXED(cuModuleUnload, module->handle));
  free(module);
}

int hone_gpu_create_queue(hone_gpu* gpu, [[maybe_unused]] bool is_timed, hone_gpu_queue** result) {
  hone_gpu_queue* queue = *result = calloc(1, sizeof *queue);
  if (!queue) return HONE_OUT_OF_MEMORY;
  queue->gpu = gpu;
  int status = hone_cuda_check_result(gpu, hone_cuda.cuStreamCreate(&queue->own_stream, CU_STREAM_NON_BLOCKING));
  if (status == HONE_OK)
    status = hone_cuda_check_result(gpu, hone_cuda.cuEventCreate(&queue->external_work_done, CU_EVENT_DISABLE_TIMING));
  queue->stream = queue->own_stream;
  if (status != HONE_OK) {
    hone_gpu_destroy_queue(queue);
    *result = NULL;
  }
  return status;
}

void hone_gpu_destroy_queue(hone_gpu_queue* queue) {
  if (!queue) return;
  if (queue->own_stream) {
    CALL_RELAXED(cuStreamSynchronize, queue->own_stream);
    hone_cuda.cuStreamDestroy_v2(queue->own_stream);
  }
  if (queue->external_work_done) hone_cuda.cuEventDestroy_v2(queue->external_work_done);
  free(queue);
}

// With unified addressing, the driver infers whether the caller's pointer refers to host or device memory.
static int copy_memory(hone_gpu_queue* queue, CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
  if (bytes == 0) return HONE_OK;
  return hone_cuda_check_result(queue->gpu, CALL_RELAXED(cuMemcpyAsync, destination, source, bytes, queue->stream));
}

int hone_gpu_copy_to_device(hone_gpu_queue* queue, hone_gpu_address destination, const void* source, size_t bytes) {
  return copy_memory(queue, to_device_pointer(destination), (uintptr_t)source, bytes);
}

int hone_gpu_copy_to_host(hone_gpu_queue* queue, void* destination, hone_gpu_address source, size_t bytes) {
  return copy_memory(queue, (uintptr_t)destination, to_device_pointer(source), bytes);
}

int hone_gpu_fill_buffer(hone_gpu_queue* queue, hone_gpu_address destination, unsigned char value, size_t bytes) {
  if (bytes == 0) return HONE_OK;
  return hone_cuda_check_result(queue->gpu,
                                hone_cuda.cuMemsetD8Async(to_device_pointer(destination), value, bytes, queue->stream));
}

int hone_gpu_synchronize_queue(hone_gpu_queue* queue) {
  return hone_cuda_check_result(queue->gpu, CALL_RELAXED(cuStreamSynchronize, queue->own_stream));
}

// `own_stream` is idle except for its own wait on `external_work_done`, so that event is the only dependency.
int hone_cuda_attach_stream(hone_gpu_queue* queue, void* stream) {
  int capture = CU_STREAM_CAPTURE_STATUS_NONE;
  int status = hone_cuda_check_result(queue->gpu, hone_cuda.cuStreamIsCapturing(stream, &capture));
  if (status == HONE_OK && capture != CU_STREAM_CAPTURE_STATUS_NONE) status = HONE_STREAM_IS_CAPTURED;
  if (status == HONE_OK)
    status = hone_cuda_check_result(queue->gpu, hone_cuda.cuStreamWaitEvent(stream, queue->external_work_done, 0));
  if (status == HONE_OK) queue->stream = stream;
  return status;
}

int hone_cuda_detach_stream(hone_gpu_queue* queue) {
  int status = hone_cuda_check_result(queue->gpu, hone_cuda.cuEventRecord(queue->external_work_done, queue->stream));
  if (status == HONE_OK)
    status = hone_cuda_check_result(queue->gpu,
                                    hone_cuda.cuStreamWaitEvent(queue->own_stream, queue->external_work_done, 0));
  // Without the event, only synchronizing orders the next run and any deallocation after this run.
  if (status != HONE_OK) CALL_RELAXED(cuStreamSynchronize, queue->stream);
  queue->stream = queue->own_stream;
  return status;
}
